#include "schedules/lowering/Nibbles.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

constexpr int64_t kCodesPerWord = 8;

/// The op's operands if it applies `fn`, converts aside; else nulls.
std::array<Value, 2> operandsOf(Value value, ScalarFn fn) {
  auto apply = value ? value.getDefiningOp<kernel::ApplyOp>() : nullptr;
  if (apply && apply.getOperand(0).getType() == value.getType() &&
      llvm::is_contained({ScalarFn::Convert, ScalarFn::Cast}, apply.getFn()))
    return operandsOf(apply.getOperand(0), fn);
  if (!apply || apply.getFn() != fn)
    return {};
  return {apply.getInputs().front(), apply.getInputs().back()};
}

struct Parts {
  /// The code is (byte >> 4 * half) & 15.
  Tile bytes, halves, zeros, scales;
};

std::optional<Parts> match(Scope &scope, Value weight) {
  auto [centred, scale] = operandsOf(weight, ScalarFn::Mul);
  auto [widened, zero] = operandsOf(centred, ScalarFn::Sub);
  auto [shifted, mask] = operandsOf(operandsOf(widened, ScalarFn::Cast)[0], ScalarFn::And);
  auto [byte, shift] = operandsOf(shifted, ScalarFn::Shr);
  auto [half, bits] = operandsOf(operandsOf(shift, ScalarFn::Cast)[0], ScalarFn::Mul);
  if (!Kernel::isInteger(mask, 15) || !Kernel::isInteger(bits, 4) ||
      !byte.getType().isUnsignedInteger(8))
    return std::nullopt;
  Evaluator &values = scope.values;
  return Parts{values.evaluate(byte), values.evaluate(half), values.evaluate(zero),
               values.evaluate(scale)};
}

bool isWholeWords(const Parts &parts) {
  if (parts.halves.dims.size() != 1)
    return false;
  const Dim &lane = parts.halves.dims.front();
  auto varies = [&](const Tile &tile) {
    return without(tile.dims, {lane}).size() != tile.dims.size();
  };
  if (lane.extent % kCodesPerWord != 0 || varies(parts.zeros) || varies(parts.scales))
    return false;
  return llvm::all_of(pointsOf(unite(parts.bytes.dims, {lane})), [&](const Point &point) {
    Point even = point;
    even.set(lane, point[lane] / 2 * 2);
    return Kernel::isInteger(parts.halves.at(point), point[lane] % 2) &&
           parts.bytes.at(point) == parts.bytes.at(even);
  });
}

} // namespace

bool accumulateNibbles(Scope &scope, kernel::DotOp dot, const Tile &factors, Tile &totals) {
  // Only factors that fit f16 are known to be small enough.
  std::optional<Parts> parts =
      dot.getFactors() == Factors::F16 ? match(scope, dot.getRhs()) : std::nullopt;
  Dims reduced = scope.dimsAlong(scope.schedule.axes().loopedBy(dot));
  if (!parts || !isWholeWords(*parts) || !without(parts->halves.dims, reduced).empty())
    return false;
  Scalars &scalars = scope.builder.scalars;
  auto call = [&](StringRef callee, ValueRange operands) {
    return scope.builder
        .create<loop::IntrinsicOp>(dot.getType(), "Nibbles.cuh", callee, operands, 0)
        .getResult(0);
  };
  const Dim &lane = parts->halves.dims.front();
  for (const Point &origin : pointsOf(without(reduced, {lane}))) {
    for (auto [total, start] : llvm::zip_equal(totals.values, pointsOf(totals.dims, origin))) {
      std::vector<Point> points = pointsOf({lane}, start);
      auto xs = llvm::map_to_vector(points, [&](const Point &point) { return factors.at(point); });
      Value products = scalars.zero(dot.getType());
      for (size_t first = 0; first < points.size(); first += kCodesPerWord) {
        SmallVector<Value> operands = {products};
        for (size_t code = first; code < first + kCodesPerWord; code += 2)
          operands.push_back(parts->bytes.at(points[code]));
        llvm::append_range(operands, ArrayRef(xs).slice(first, kCodesPerWord));
        products = call("addNibbleProducts", operands);
      }
      Value offset = scalars.apply(ScalarFn::Mul,
                                   {parts->zeros.at(start), scalars.combineAll(Combiner::Add, xs)});
      Value centred =
          scalars.apply(ScalarFn::Sub, {call("finishNibbleProducts", products), offset});
      total = scalars.addProduct(total, centred, parts->scales.at(start));
    }
  }
  return true;
}

} // namespace onnxc::schedules
