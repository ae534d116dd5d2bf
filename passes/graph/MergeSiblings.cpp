// x * a + p, x * b + q  ->  slices of x * concat(a, b) + concat(p, q)
//
// One wide matmul fills the GPU better than Q, K and V apart, and is one launch. A weight with
// other users stays, as it would be stored twice. So do a gate and an up projection: a
// generated kernel takes both, and combines their results without storing them.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/Stacking.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Slices that start at a multiple of this can be read with the widest loads.
static constexpr int64_t kAlignedColumns = 8;

/// A quantized weight as [columns, terms], or null.
static Value packedWeight(MatmulOp op) {
  auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
  return transpose && !unpackingOps(transpose).empty() ? transpose.getInput() : Value();
}

static bool hasOwnWeight(MatmulOp op) {
  return typeOf(op).getRank() == 2 && op.getRhs().hasOneUse() &&
         (constantOf(op.getRhs()) || packedWeight(op));
}

static bool canMerge(MatmulOp a, MatmulOp b) {
  auto isAligned = [](MatmulOp op) { return (typeOf(op).getDim(1) % kAlignedColumns).is(0); };
  Value first = packedWeight(a), second = packedWeight(b);
  return isAligned(a) == isAligned(b) &&
         (first && second ? canStackRows({first, second}) : first == second);
}

/// What is computed from the result, position by position, within an activation's length.
static llvm::SetVector<Operation *> elementwiseUsers(Operation *op) {
  constexpr size_t kMaxOps = 32;
  llvm::SetVector<Operation *> reached;
  reached.insert(op);
  for (size_t next = 0; next < std::min(reached.size(), kMaxOps); ++next)
    for (Operation *user : reached[next]->getUsers())
      if (isa<ElementwiseOp, ReshapeOp>(user))
        reached.insert(user);
  return reached;
}

static bool meetElementwise(MatmulOp a, MatmulOp b) {
  if (a == b || a.getType() != b.getType())
    return false;
  llvm::SetVector<Operation *> fromA = elementwiseUsers(a);
  return llvm::any_of(elementwiseUsers(b), [&](Operation *op) { return fromA.contains(op); });
}

/// In the function's order.
static SmallVector<MatmulOp> findSiblings(MatmulOp op, const Rewriter &r) {
  SmallVector<MatmulOp> siblings;
  for (Operation *user : op.getLhs().getUsers()) {
    auto other = dyn_cast<MatmulOp>(user);
    if (other && other.getLhs() == op.getLhs() && other->getBlock() == op->getBlock() &&
        hasOwnWeight(other) && canMerge(op, other))
      siblings.push_back(other);
  }
  llvm::sort(siblings, [](MatmulOp a, MatmulOp b) { return a->isBeforeInBlock(b); });
  // One block cannot hold the tiles of more than two.
  if (siblings.size() > 2 && !r.facts().canProve(typeOf(op).getDim(0) <= kMaxGemvRows))
    return siblings;
  return llvm::filter_to_vector(siblings, [&](MatmulOp a) {
    return llvm::none_of(siblings, [&](MatmulOp b) { return meetElementwise(a, b); });
  });
}

static bool mergeSiblings(MatmulOp op, Rewriter &r) {
  if (!hasOwnWeight(op))
    return false;
  SmallVector<MatmulOp> siblings = findSiblings(op, r);
  auto packed = llvm::map_to_vector(siblings, packedWeight);
  if (siblings.size() < 2 || siblings.front() != op || (packed.front() && !canStackRows(packed)))
    return false;

  SmallVector<Biased> layers;
  SmallVector<Operation *> folded;
  for (MatmulOp sibling : siblings) {
    Biased layer = withConstantBias(sibling, r);
    layers.push_back(layer.bias && constantOf(layer.bias) ? layer : Biased{sibling});
    folded.append({sibling, layers.back().add});
  }

  // The constants are made anew, as the later siblings' may be defined after this point.
  graph::Builder &b = r.at(op, folded);
  Type element = typeOf(op).getElementType();
  auto widthOf = [](const Biased &layer) {
    return typeOf(layer.contraction->getResult(0)).getDim(1);
  };
  SmallVector<Tensor> weights, biases;
  for (const Biased &layer : layers) {
    if (!packed.front())
      weights.push_back(b.constant(*constantOf(layer.contraction->getOperand(1))));
    Tensor bias = layer.bias ? b.constant(*constantOf(layer.bias)) : zeros(b, element, {});
    biases.push_back(asVector(bias, widthOf(layer)));
  }
  Tensor merged =
      b.matmul(b.tensor(op.getLhs()),
               packed.front() ? b.swapAxes(stackRows(packed, b), 0, 1) : b.concat(weights, 1));
  if (llvm::any_of(layers, [](const Biased &layer) { return layer.add; }))
    merged = merged + b.concat(biases, 0);

  sym::Expr start = 0;
  for (const Biased &layer : layers) {
    Operation *last = layer.result().getDefiningOp();
    r.replace(last, r.at(last).slice(merged, 1, start, widthOf(layer)));
    start = start + widthOf(layer);
  }
  return true;
}

std::unique_ptr<Pass> createMergeSiblingsPass() {
  return createRulesPass<mergeSiblings>("merge-siblings",
                                        "Merge matmuls of one operand by constant weights");
}

} // namespace onnxc
