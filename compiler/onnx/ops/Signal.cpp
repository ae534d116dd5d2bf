// Fourier transforms, and mel filters.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Matmul.h"
#include "compiler/onnx/ops/Routines.h"

#include <numbers>

namespace onnxc::importer {
namespace {

/// As a product with the transform's matrix.
Tensor transformShort(Tensor x, const Expr &length, const Expr &bins, bool isInverse) {
  Builder &b = x.builder();
  int64_t axis = x.rank() - 2;
  // The axes are [sample, its part, bin, its part]. Whole turns go first, to keep the angle exact.
  Tensor turns =
      asFloat64(b.binary(ScalarFn::Mod, b.positions(x.dim(axis), 0, 4) * b.positions(bins, 2, 4),
                         length)) /
      length;
  Tensor angle = turns * ((isInverse ? 2 : -2) * std::numbers::pi),
         order = asFloat64(b.positions(2, 3, 4) - b.positions(x.dim(-1), 1, 4));
  Tensor matrix = b.select(b.equal(order, 0), b.apply(ScalarFn::Cos, angle),
                           b.apply(ScalarFn::Sin, angle) * order);
  Expr terms = x.dim(-2) * x.dim(-1);
  matrix =
      b.reshape(b.cast(isInverse ? matrix / length : matrix, x.elementType()), {terms, bins * 2});
  return b.regroup(multiplyMatrices(b.regroup(x, axis, axis + 2, terms), matrix), axis, axis + 1,
                   {bins, 2});
}

/// `x` is [..., samples, 1 or 2], and the result [..., bins, 2]. Samples past `length` do not
/// count.
Tensor transform(Tensor x, const Expr &length, const Expr &bins, bool isInverse) {
  Builder &b = x.builder();
  int64_t axis = x.rank() - 2;
  if (!x.dim(-1).is(1) && !x.dim(-1).is(2))
    fail("the last axis of its input must have the size 1 or 2, but has {}", x.dim(-1));
  // Models divide the parts of a bin to get its phase, and a short sum in f32 often cancels to 0 /
  // 0.
  constexpr int64_t kShortFrame = 64;
  mlir::Type element = x.elementType();
  if (b.facts().canProve(length <= kShortFrame))
    return b.cast(transformShort(b.slice(asFloat64(x), axis, 0, min(x.dim(axis), length)), length,
                                 bins, isInverse),
                  element);
  Shape shape(x.shape().drop_back(2));
  Tensor rows = b.reshape(b.atLeastF32(x), {sym::product(shape), x.dim(axis), x.dim(-1)});
  rows = b.padWithZeros(rows, {0, 0, 0}, {0, length - x.dim(axis), 0});
  shape.append({bins, 2});
  Tensor y = b.reshape(fourierTransform(rows, bins, isInverse), shape);
  return b.convert(isInverse ? y / length : y, element);
}

Tensor lowerDft(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 2);
  Ints given = node.version() < 20 ? Ints{node.intAttr("axis", 1)}
               : node.hasInput(2)  ? node.intsInput(2)
                                   : Ints{-2};
  checkLength("axis", given.size(), 1);
  int64_t axis = normalizeAxis(given[0], x.rank()), place = x.rank() - 2;
  if (axis > place)
    fail("it cannot transform the last axis, which holds the real and imaginary parts");
  bool isInverse = node.boolAttr("inverse", false), isHalf = node.boolAttr("onesided", false);
  Expr length = node.hasInput(1)      ? node.sizeInput(1)
                : isInverse && isHalf ? 2 * (x.dim(axis) - 1)
                                      : x.dim(axis);
  b.require(length >= 1, [] { return "its length must be positive"; });
  x = moveAxis(x, axis, place);
  if (!isInverse || !isHalf)
    return moveAxis(transform(x, length, isHalf ? length / 2 + 1 : length, isInverse), place, axis);
  // The bins that are left out mirror these, so each counts twice in a real signal.
  Tensor twice = b.positions(x.dim(place), 0, 2) * 2;
  Tensor uses = asInt64(twice <= length) + asInt64((twice > 0) & (twice < length));
  return moveAxis(b.slice(transform(x * b.cast(uses, x.elementType()), length, length, isInverse),
                          place + 1, 0, 1),
                  place, axis);
}

Tensor lowerStft(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 2, 3),
         window = node.hasInput(2) ? node.inputOfRank(2, 1, 1) : Tensor();
  x = x.rank() == 2 ? b.unsqueeze(x, {2}) : x;
  Expr step = node.sizeInput(1), length = window             ? window.dim(0)
                                          : node.hasInput(3) ? node.sizeInput(3)
                                                             : x.dim(1);
  b.require(step >= 1 && length >= 1 && length <= x.dim(1),
            [] { return "its step must be positive, and a frame must fit in the signal"; });
  Tensor frames =
      b.take(x, b.positions((x.dim(1) - length) / step + 1, 0, 2) * step + b.iota(length), 1);
  return transform(window ? frames * b.unsqueeze(window, {1}) : frames, length,
                   node.boolAttr("onesided", true) ? length / 2 + 1 : length, /*isInverse=*/false);
}

Tensor lowerMelWeightMatrix(Node &node, Builder &b) {
  Expr filters = node.sizeInput(0), length = node.sizeInput(1);
  auto number = [&](size_t index) { return asFloat64(b.reshape(node.input(index), {})); };
  // Equal steps in mel are equal steps in log(1 + hertz / 700).
  Tensor low = b.log(number(3) / 700 + 1),
         step = (b.log(number(4) / 700 + 1) - low) / (filters + 2);
  auto edge = [&](int64_t offset) {
    return b.floor((b.exp(asFloat64(b.iota(filters) + offset) * step + low) - 1) * 700 *
                   (length + 1) / number(2));
  };
  Tensor left = edge(0), centre = edge(1), right = edge(2),
         bin = asFloat64(b.positions(length / 2 + 1, 0, 2));
  Tensor slope =
      b.select(bin < centre, (bin - left) / (centre - left), (right - bin) / (right - centre));
  return b.cast(b.select(b.equal(bin, centre), 1, b.max(slope, 0)),
                node.typeAttr("output_datatype", b.ops().getF32Type()));
}

} // namespace

llvm::ArrayRef<OpLowering> signalOps() {
  static const OpLowering rows[] = {
      {"DFT", {17, 20}, lowerDft},
      {"MelWeightMatrix", {17}, lowerMelWeightMatrix},
      {"STFT", {17}, lowerStft},
  };
  return rows;
}

} // namespace onnxc::importer
