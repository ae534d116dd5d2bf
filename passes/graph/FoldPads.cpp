// conv(pad(x)) -> conv(x) with larger pads, and likewise for pooling.
//
// Only a constant fill that the op would supply itself folds, and only amounts proved not to be
// negative. A transposed convolution's pads crop its result, so nothing folds into it.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

/// The fill of a pad that only adds elements, all of one known value.
static std::optional<double> constantFill(PadOp pad, const Rewriter &r) {
  auto adds = [&](const sym::Expr &amount) { return r.facts().canProve(amount >= 0); };
  if (!pad || pad.getMode() != PadMode::Constant || !llvm::all_of(pad.getLow(), adds) ||
      !llvm::all_of(pad.getHigh(), adds))
    return std::nullopt;
  return splatValue(pad.getFill());
}

static bool foldIntoConv(ConvOp conv, Rewriter &r) {
  auto pad = conv.getInput().getDefiningOp<PadOp>();
  if (conv.getTransposed() || constantFill(pad, r) != 0)
    return false;
  constexpr size_t kFirstSpatial = 2;
  for (size_t axis = 0; axis < kFirstSpatial; ++axis)
    if (!r.equal(pad.getLow()[axis] + pad.getHigh()[axis], 0))
      return false;
  ConvGeometry geometry = geometryOf(conv);
  for (size_t axis = 0; axis < geometry.low.size(); ++axis) {
    geometry.low[axis] = geometry.low[axis] + pad.getLow()[kFirstSpatial + axis];
    geometry.high[axis] = geometry.high[axis] + pad.getHigh()[kFirstSpatial + axis];
  }
  graph::Builder &b = r.at(conv, {pad});
  return r.replace(conv, b.conv(b.tensor(pad.getInput()), b.tensor(conv.getWeight()), geometry));
}

static bool isRectified(Value value) {
  ElementwiseOp max = definedBy(value, ScalarFn::Max);
  return max && llvm::any_of(max.getInputs(), [](Value v) { return splatValue(v) >= 0.0; });
}

/// With `low` in place of the pool's own, on `input`.
static bool everyWindowMeets(Value input, PoolOp pool, ArrayRef<sym::Expr> low, const Rewriter &r) {
  for (auto [size, outputs, before, window, stride, dilation] :
       llvm::zip(typeOf(input).getShape(), typeOf(pool).getShape(), low, pool.getWindow(),
                 pool.getStrides(), pool.getDilations())) {
    sym::Cond meets = before < window && (outputs - 1) * stride - before < size;
    if (dilation != 1 || !r.facts().canProve(meets && (size > 0 || sym::eq(outputs, 0))))
      return false;
  }
  return true;
}

// A pool skips what is out of bounds, so the fill must be unable to change any window's result.
static bool foldIntoPool(PoolOp pool, Rewriter &r) {
  auto pad = pool.getInput().getDefiningOp<PadOp>();
  std::optional<double> fill = constantFill(pad, r);
  if (!fill)
    return false;
  Shape low;
  for (auto [own, padded] : llvm::zip(pool.getLow(), pad.getLow()))
    low.push_back(own + padded);
  Combiner combiner = pool.getCombiner();
  bool isIdentity =
      (combiner == Combiner::Add && fill == 0) || (combiner == Combiner::Max && fill == -INFINITY);
  bool neverWins = combiner == Combiner::Max && fill <= 0 && isRectified(pad.getInput()) &&
                   everyWindowMeets(pad.getInput(), pool, low, r);
  if (!isIdentity && !neverWins)
    return false;
  r.at(pool, {pad});
  return r.replace(pool,
                   r.create<PoolOp>(pool.getType(), combiner, pad.getInput(), pool.getWindow(),
                                    pool.getStrides(), pool.getDilations(), low));
}

std::unique_ptr<Pass> createFoldPadsPass() {
  return createRulesPass<foldIntoConv, foldIntoPool>("fold-pads",
                                                     "Fold pads into convolutions and pooling");
}

} // namespace onnxc
