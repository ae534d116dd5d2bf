// Takes into an attention op what exporters spell out around it: scales on the query and key, key
// and value heads repeated for each head of their group, and a bias of zeros. Pads heads to a size
// that tensor cores take.
#include "ir/graph/Weights.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

static bool absorbScale(AttentionOp op, Rewriter &r) {
  for (Value value : {op.getQuery(), op.getKey()}) {
    while (value.hasOneUse() &&
           isa_and_present<ReshapeOp, TransposeOp, BroadcastOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    auto scaling = value.getDefiningOp<ElementwiseOp>();
    if (!scaling || !value.hasOneUse())
      continue;
    for (Value unscaled : scaling.getInputs()) {
      auto scale = static_cast<float>(scaleOf(scaling, unscaled).value_or(0) *
                                      op.getScale().convertToFloat());
      if (!std::isnormal(scale))
        continue;
      op.setScale(llvm::APFloat(scale));
      addNodes(op, scaling.getLoc());
      value.replaceAllUsesWith(unscaled);
      r.discard(scaling);
      return true;
    }
  }
  return false;
}

/// How many consecutive heads of `value` a broadcast makes equal, or 1.
static int64_t repeatsOfEachHead(Value value, BroadcastOp broadcast, const Rewriter &r) {
  if (!broadcast)
    return 1;
  ArrayRef<sym::Expr> heads = typeOf(value).getShape();
  ArrayRef<sym::Expr> from = typeOf(broadcast.getInput()).getShape();
  ArrayRef<sym::Expr> to = typeOf(broadcast).getShape();
  for (size_t axis : llvm::seq(to.size())) {
    std::optional<int64_t> repeats = to[axis].constant();
    if (from[axis].is(1) && repeats > 1 && r.equal(heads[1] % *repeats, 0) &&
        r.equal(from.take_front(axis), to.take_front(axis)) &&
        r.equal(from.drop_front(axis + 1), to.drop_front(axis + 1)) &&
        r.equal(sym::product(to.drop_front(axis + 1)), heads[2] * heads[3]))
      return *repeats;
  }
  return 1;
}

static BroadcastOp broadcastBehind(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return (reshape ? reshape.getInput() : value).getDefiningOp<BroadcastOp>();
}

static bool groupHeads(AttentionOp op, Rewriter &r) {
  BroadcastOp keys = broadcastBehind(op.getKey()), values = broadcastBehind(op.getValue());
  int64_t repeats = repeatsOfEachHead(op.getKey(), keys, r);
  if (repeats == 1 || repeats != repeatsOfEachHead(op.getValue(), values, r))
    return false;
  graph::Builder &b =
      r.at(op, {keys, op.getKey().getDefiningOp(), values, op.getValue().getDefiningOp()});
  auto once = [&](Value repeated, BroadcastOp broadcast) {
    Shape shape(typeOf(repeated).getShape());
    shape[1] = shape[1] / repeats;
    return b.reshape(b.tensor(broadcast.getInput()), shape);
  };
  Tensor key = once(op.getKey(), keys);
  Tensor value = once(op.getValue(), values);
  return r.replace(op, b.attention(b.tensor(op.getQuery()), key, value, scoringOf(op)));
}

static bool padHeads(AttentionOp op, Rewriter &r) {
  auto missing = [](Value x) { return -typeOf(x).getDim(3) % kChannelMultiple; };
  if (llvm::all_of(op.getOperands().take_front(3),
                   [&](Value x) { return missing(x).constant().value_or(0) == 0; }) ||
      !missing(op.getKey()).constant() || !missing(op.getValue()).constant())
    return false;
  graph::Builder &b = r.at(op);
  auto padded = [&](Value x) {
    return b.padWithZeros(b.tensor(x), {0, 0, 0, 0}, {0, 0, 0, missing(x)});
  };
  Tensor query = padded(op.getQuery()), key = padded(op.getKey()), value = padded(op.getValue());
  return r.replace(
      op, b.slice(b.attention(query, key, value, scoringOf(op)), 3, 0, op.getType().getDim(3)));
}

static bool isAllZero(Value value) {
  if (std::optional<double> splat = splatValue(value))
    return *splat == 0;
  std::optional<Constant> constant = constantOf(beforeBroadcast(value));
  if (!constant || isOpaque(*constant))
    return false;
  bool zero = true;
  untraced(*constant).read([&](Constant::Bytes bytes) {
    zero = zero && llvm::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
  });
  if (zero)
    assume(*constant, {Assumption::Kind::Unchanged});
  return zero;
}

static bool dropFullMask(AttentionOp op, Rewriter &) {
  if (!op.getMask() || splatValue(op.getMask()).value_or(0) == 0)
    return false;
  op.getMaskMutable().clear();
  return true;
}

static bool dropZeroBias(AttentionOp op, Rewriter &r) {
  if (!op.getBias() || op.getMask() || !isAllZero(op.getBias()))
    return false;
  op.getBiasMutable().clear();
  return true;
}

std::unique_ptr<Pass> createSimplifyAttentionPass() {
  return createRulesPass<absorbScale, groupHeads, padHeads, dropFullMask, dropZeroBias>(
      "simplify-attention", "Take scales, repeated heads and empty masks into attention");
}

} // namespace onnxc
