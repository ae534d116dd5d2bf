// A convolution before a pixel shuffle gets its output channels in the order of the shuffled image.
//
// PyTorch's shuffle takes a pixel's channels from far apart, so a channels-last result would be
// stored an element at a time. With the subpixels outermost, each is a run of whole channels.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Whether it is elementwise work on convolutions and constants.
static bool canReorder(Value value, int depth = 0) {
  constexpr int kMaxDepth = 6;
  if (isConstant(value))
    return depth > 0;
  if (auto conv = value.getDefiningOp<ConvOp>())
    return conv.getGroups() == 1 && !conv.getTransposed() && isConstant(conv.getWeight());
  auto op = value.getDefiningOp<ElementwiseOp>();
  return op && depth < kMaxDepth &&
         llvm::all_of(op.getInputs(), [&](Value input) { return canReorder(input, depth + 1); });
}

namespace {

class Reordering {
public:
  Reordering(ReshapeOp split, int64_t channels, Rewriter &r) : r(r), channels(channels) {
    users.insert(split);
    collect(split.getInput());
  }

  /// Otherwise the convolution would run twice.
  bool hasNoOtherUsers() const {
    return llvm::all_of(ops, [&](Operation *op) {
      return llvm::all_of(op->getUsers(), [&](Operation *user) { return users.contains(user); });
    });
  }

  Value rebuild() {
    for (Operation *op : ops) {
      graph::Builder &b = r.at(op);
      if (auto conv = dyn_cast<ConvOp>(op)) {
        made[conv] = b.conv(b.tensor(conv.getInput()), reorder(b.tensor(conv.getWeight()), 0),
                            geometryOf(conv), codesOf(conv));
        continue;
      }
      auto inputs = llvm::map_to_vector(op->getOperands(), [&](Value input) -> Value {
        if (Value known = made.lookup(input))
          return known;
        return b.broadcast(reorder(b.tensor(beforeBroadcast(input)), 1), typeOf(input).getShape());
      });
      auto old = cast<ElementwiseOp>(op);
      made[old] = r.create<ElementwiseOp>(old.getType(), old.getFn(), inputs);
    }
    return made.at(ops.back()->getResult(0));
  }

private:
  void collect(Value value) {
    Operation *op = value.getDefiningOp();
    if (isConstant(value) || !users.insert(op).second)
      return;
    if (isa<ElementwiseOp>(op))
      llvm::for_each(op->getOperands(), [&](Value input) { collect(input); });
    ops.push_back(op);
  }

  Tensor reorder(Tensor x, int64_t axis) const {
    if (x.dim(axis).is(1))
      return x;
    graph::Builder &b = x.builder();
    Tensor apart = b.regroup(x, axis, axis + 1, {channels, x.dim(axis) / channels});
    return b.reshape(b.swapAxes(apart, axis, axis + 1), x.shape());
  }

  Rewriter &r;
  int64_t channels;
  /// Each after its operands.
  SmallVector<Operation *> ops;
  DenseSet<Operation *> users;
  DenseMap<Value, Value> made;
};

} // namespace

// [n, c * s, pixels] -> reshape [n, c, s, pixels] -> a transpose that moves only s among the pixels
static bool orderSubpixels(TransposeOp shuffle, Rewriter &r) {
  auto split = shuffle.getInput().getDefiningOp<ReshapeOp>();
  if (!split || !split->hasOneUse() || !canReorder(split.getInput()))
    return false;
  ArrayRef<sym::Expr> from = typeOf(split.getInput()).getShape(), to = split.getType().getShape();
  ArrayRef<int64_t> perm = shuffle.getPerm();
  int64_t subpixelAxes = std::ssize(to) - std::ssize(from);
  if (subpixelAxes < 1 || !r.equal(from[0], to[0]) ||
      !r.equal(from.drop_front(2), to.drop_front(2 + subpixelAxes)) || perm[1] != 1 ||
      perm[2] < 2 + subpixelAxes)
    return false;
  // Fewer channels are an image, which a model gives out plane by plane.
  int64_t channels = to[1].constant().value_or(0);
  if (channels < kChannelMultiple || from[1].is(channels))
    return false;
  Reordering reordering(split, channels, r);
  if (!reordering.hasNoOtherUsers())
    return false;
  Value reordered = reordering.rebuild();

  auto order = llvm::to_vector(llvm::seq(std::ssize(to)));
  std::rotate(order.begin() + 1, order.begin() + 2, order.begin() + 2 + subpixelAxes);
  graph::Builder &b = r.at(shuffle, {split});
  Tensor apart = b.reshape(b.tensor(reordered), applyPermutation(to, order));
  return r.replace(shuffle,
                   b.transpose(apart, applyPermutation(invertPermutationVector(order), perm)));
}

std::unique_ptr<Pass> createOrderSubpixelsPass() {
  return createRulesPass<orderSubpixels>(
      "order-subpixels", "Order a convolution's channels as the pixel shuffle after it needs them");
}

} // namespace onnxc
