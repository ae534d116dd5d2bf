// A convolution of a nearest upsampling -> a transposed convolution of the small image.
//
// Taps that read copies of one pixel become one tap with the sum of their weights. After a
// doubling, each result of a 3x3 convolution then takes 2x2 taps, and the large image is never
// stored.
#include "ir/interpreter/KnownValues.h"
#include "passes/graph/MaskValues.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

struct Repetition {
  int64_t axis, count;
};

} // namespace

/// Whether the gather's index at position i of `axis` is i / count.
static bool dividesPosition(GatherOp gather, Repetition repetition, const Rewriter &r) {
  auto [axis, count] = repetition;
  Value index = gather.getIndices().front();
  ArrayRef<sym::Expr> shape = typeOf(gather).getShape();
  if (std::optional<Constant> table = constantOf(beforeBroadcast(index)))
    return shape[axis].is(table->size()) && table->shape()[axis] == table->size() &&
           llvm::all_of(llvm::enumerate(table->ints()), [count](const auto &entry) {
             return entry.value() == static_cast<int64_t>(entry.index()) / count;
           });
  sym::Analyzer facts = r.facts();
  Shape at;
  for (auto [number, size] : llvm::enumerate(shape)) {
    at.push_back(sym::Expr::symbol("$at" + std::to_string(number)));
    facts.assumeIndex(at.back(), size);
  }
  MaskValues::Scalar value = MaskValues().evaluate(index, at, facts);
  const auto *formula = std::get_if<sym::Expr>(&value);
  return formula && facts.canProveEqual(*formula, at[axis] / count);
}

/// If all that the gather does is to repeat each element along one spatial axis.
static std::optional<Repetition> repetitionOf(GatherOp gather, const Rewriter &r) {
  constexpr int64_t kMostCopies = 4;
  ArrayRef<int64_t> axes = gather.getAxes();
  int64_t axis = llvm::find(axes, -1) - axes.begin();
  ArrayRef<sym::Expr> from = typeOf(gather.getInput()).getShape(), to = typeOf(gather).getShape();
  if (gather.getIndices().size() != 1 || axis < 2 || from.size() != to.size())
    return std::nullopt;
  for (int64_t other : llvm::seq(std::ssize(axes)))
    if (other != axis && (axes[other] != other || from[other] != to[other]))
      return std::nullopt;
  for (int64_t count = 2; count <= kMostCopies; ++count)
    if (r.facts().canProveEqual(to[axis], from[axis] * count) &&
        dividesPosition(gather, {axis, count}, r))
      return Repetition{axis, count};
  return std::nullopt;
}

/// Tap s of the result is the sum of the flipped weight's taps from s - count + 1 to s.
static Tensor spreadOverCopies(Tensor weight, int64_t axis, int64_t count) {
  graph::Builder &b = weight.builder();
  Tensor taps = b.iota(weight.dim(axis)), sum;
  Tensor flipped = b.take(weight, taps * -1 + (weight.dim(axis) - 1), axis);
  for (int64_t copy = 0; copy < count; ++copy) {
    Shape low(weight.rank(), 0), high = low;
    low[axis] = copy, high[axis] = count - 1 - copy;
    Tensor shifted = b.padWithZeros(flipped, low, high);
    sum = sum ? sum + shifted : shifted;
  }
  return sum;
}

static bool foldUpsampling(ConvOp conv, Rewriter &r) {
  auto isOne = [](int64_t number) { return number == 1; };
  Type element = typeOf(conv).getElementType();
  // In float32, the order of the model's own sums is kept.
  if (!isNarrowFloat(element) || conv.getGroups() != 1 || conv.getTransposed() ||
      !isConstant(conv.getWeight()) || !llvm::all_of(conv.getStrides(), isOne) ||
      !llvm::all_of(conv.getDilations(), isOne))
    return false;
  ConvGeometry geometry = geometryOf(conv);
  Value input = conv.getInput();
  while (auto gather = input.getDefiningOp<GatherOp>()) {
    std::optional<Repetition> repetition = repetitionOf(gather, r);
    if (!repetition || geometry.strides[repetition->axis - 2] != 1)
      break;
    geometry.strides[repetition->axis - 2] = repetition->count;
    input = gather.getInput();
  }
  if (input == conv.getInput())
    return false;
  ArrayRef<sym::Expr> taps = typeOf(conv.getWeight()).getShape().drop_front(2);
  for (auto [size, stride, low, high] :
       llvm::zip_equal(taps, geometry.strides, geometry.low, geometry.high)) {
    low = size - 1 - low, high = size - 1 - high;
    // Otherwise some of the results would have fewer taps than others.
    if (!r.facts().canProve(low >= 0 && high >= 0 && eq((size - 1) % stride, 0)))
      return false;
  }

  graph::Builder &b = r.at(conv);
  Tensor weight = b.atLeastF32(b.swapAxes(b.tensor(conv.getWeight()), 0, 1));
  for (auto [index, count] : llvm::enumerate(geometry.strides))
    weight = spreadOverCopies(weight, static_cast<int64_t>(index) + 2, count);
  geometry.transposed = true;
  std::optional<Constant> folded = KnownValues().wholeOf(b.convert(weight, element));
  return folded && r.replace(conv, b.conv(b.tensor(input), b.constant(*folded), geometry));
}

std::unique_ptr<Pass> createFoldUpsamplingPass() {
  return createRulesPass<foldUpsampling>("fold-upsampling",
                                         "Fold a nearest upsampling into the convolution after it");
}

} // namespace onnxc
