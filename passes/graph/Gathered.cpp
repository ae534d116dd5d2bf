#include "passes/graph/Gathered.h"

#include "passes/graph/Match.h"
#include "passes/graph/WeightOps.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Smaller matrices are as quickly copied.
static constexpr int64_t kLeastMatrix = 1 << 12;
/// Their slots take little room, and all layers share them.
static constexpr int64_t kFewTokens = 64;
static constexpr size_t kMaxOps = 64;

static bool isCheap(Operation *op) {
  return isa_and_present<ElementwiseOp, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, IotaOp>(op);
}

/// Whether the indices are the same throughout the last `count` axes.
static bool takesWhole(GatherOp gather, int64_t count) {
  return gather.getType().getRank() > count &&
         llvm::all_of(gather.getIndices(), [&](Value indices) {
           return sym::product(typeOf(beforeBroadcast(indices)).getShape().take_back(count)).is(1);
         });
}

/// What is as large as the indices themselves, as a slot for each key of each token is.
static void addIndexOps(Value indices, llvm::SetVector<Operation *> &ops) {
  sym::Expr size = typeOf(beforeBroadcast(indices)).getNumElements();
  for (SmallVector<Value> pending = {indices}; !pending.empty();) {
    Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if ((isCheap(op) || isa_and_present<GatherOp>(op)) &&
        typeOf(beforeBroadcast(value)).getNumElements() == size && ops.insert(op))
      llvm::append_range(pending, op->getOperands().drop_front(isa<GatherOp>(op)));
  }
}

std::optional<GatheredOperand> GatheredOperand::of(OpOperand &operand) {
  unsigned number = operand.getOperandNumber();
  auto attention = dyn_cast<AttentionOp>(operand.getOwner());
  bool isPaged = attention && attention.getLengths() && (number == 1 || number == 2);
  if (!isPaged &&
      (!isa<MatmulOp>(operand.getOwner()) || number != 1 ||
       sym::product(typeOf(operand.get()).getShape().take_back(2)).constant().value_or(0) <
           kLeastMatrix))
    return std::nullopt;

  GatheredOperand found;
  for (SmallVector<Value> pending = {operand.get()}; !pending.empty();) {
    Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    auto gather = dyn_cast_if_present<GatherOp>(op);
    // A cache's scales are few.
    if (constantOf(value) || (isPaged && typeOf(value).getRank() < 4 && !gather))
      continue;
    if (found.ops.size() > kMaxOps ||
        (gather ? !takesWhole(gather, isPaged ? 1 : 2) : !isCheap(op)))
      return std::nullopt;
    if (!found.ops.insert(op))
      continue;
    if (gather)
      found.gathers.push_back(gather);
    else
      llvm::append_range(pending, op->getOperands());
  }
  for (GatherOp gather : found.gathers) {
    found.ops.insert_range(WeightOps::of(gather.getInput()).ops);
    if (isPaged && attention.getType().getDim(0).constant().value_or(INT64_MAX) > kFewTokens)
      for (Value indices : gather.getIndices())
        addIndexOps(indices, found.ops);
  }
  return found.gathers.empty() ? std::nullopt : std::optional(std::move(found));
}

} // namespace onnxc
