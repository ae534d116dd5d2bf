#include "passes/fusion/Lineage.h"

#include "ir/graph/ScalarFns.h"
#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/fusion/Rows.h"
#include "passes/graph/Match.h"
#include "passes/layout/Marks.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc::fusion {
using namespace graph;

/// A load with its address, in scalar operations.
static constexpr double kLoadWork = 2;
/// Shared operands count once for each use, which would otherwise grow without bound.
static constexpr double kMaxWork = 1000, kMaxReadsPerElement = 64;
static constexpr size_t kMaxDominatedOps = 64;
/// Each may double the size of the index at which an epilogue stores.
static constexpr int kMaxShuffles = 4;

bool isAnchor(Operation *op) { return isa<ConvOp, MatmulOp, PoolOp, AttentionOp>(op); }

static bool isHeavy(Operation *op) {
  return isAnchor(op) || isa<ReduceOp, ScatterOp, library::LibraryCall>(op) ||
         routine::isRoutine(op) || isa<plugin::CallOp, plugin::ResultOp>(op);
}

static double workOf(Operation *op) {
  constexpr double kSlowFunction = 8;
  if (isa<PadOp, ConcatOp, GatherOp>(op))
    return kLoadWork * op->getNumOperands();
  auto elementwise = dyn_cast<ElementwiseOp>(op);
  if (!elementwise)
    return 0;
  ScalarFn fn = elementwise.getFn();
  bool isSlow = graph::isSpecialFunction(fn) || (fn >= ScalarFn::Div && fn <= ScalarFn::Pow);
  return isSlow ? kSlowFunction : 1;
}

Lineage::Lineage(func::FuncOp function, const Estimates &estimates) : estimates(estimates) {
  for (Value argument : function.getArguments())
    ancestries[argument] = {};
  for (Operation &op : function.front().without_terminator()) {
    positions[&op] = ops.size();
    ops.push_back(&op);
    Ancestry ancestry = derive(&op);
    estimateCost(&op, ancestry);
    ancestries[op.getResult(0)] = ancestry;
  }

  DenseMap<Operation *, std::pair<size_t, bool>> ranks;
  ranks[function.front().getTerminator()] = {ops.size() + 1, true};
  for (Operation *op : llvm::reverse(ops)) {
    const Ancestry &ancestry = of(op->getResult(0));
    std::pair rank(ancestry.latest ? positionOf(ancestry.latest) + 1 : 0, !ancestry.isEpilogue);
    // A weight is widened just before its use, or all of them would be in memory at once.
    if (!ancestry.latest && !op->use_empty() && !unpackingOps(op->getResult(0)).empty())
      rank = std::ranges::min(
          llvm::map_to_vector(op->getUsers(), [&](Operation *user) { return ranks.at(user); }));
    ranks[op] = rank;
  }
  llvm::stable_sort(ops, [&](Operation *a, Operation *b) { return ranks.at(a) < ranks.at(b); });
  for (auto [position, op] : llvm::enumerate(ops))
    positions[op] = position;
}

double Lineage::bytesOf(Value value) const {
  return static_cast<double>(estimates.elements(value)) *
         static_cast<double>(byteWidth(typeOf(value).getElementType()));
}

Ancestry Lineage::derive(Operation *op) const {
  if (op->hasAttr(layout::kPoolsPatchAttr))
    return {.latest = of(op->getOperand(0)).latest,
            .isEpilogue = true,
            .postDominates = true,
            .lastView = op};
  if (isHeavy(op))
    return {.latest = op,
            .isEpilogue = isAnchor(op),
            .postDominates = isAnchor(op),
            .lastView = op,
            .followsReduction = isa<ReduceOp>(op)};

  Ancestry result;
  for (Value operand : op->getOperands())
    if (Operation *latest = of(operand).latest)
      if (!result.latest || positionOf(latest) > positionOf(result.latest))
        result.latest = latest;
  result.isEpilogue = result.latest && isa<ElementwiseOp, CheckOp, ReshapeOp, TransposeOp>(op);
  for (Value operand : op->getOperands()) {
    const Ancestry &before = of(operand);
    if (!before.latest || before.latest != result.latest)
      continue;
    result.isEpilogue &=
        before.isEpilogue && llvm::is_contained({before.lastView, {}}, result.lastView);
    result.lastView = before.lastView;
    result.shuffles =
        before.shuffles + (isa<ReshapeOp>(op) && isa_and_present<TransposeOp>(before.lastView));
    result.isEpilogue &= result.shuffles <= kMaxShuffles;
    result.followsReduction |=
        before.followsReduction && !operand.getDefiningOp()->hasAttr(layout::kStoredAttr);
  }
  if (!isa<ElementwiseOp, CheckOp>(op))
    result.lastView = op;
  // Otherwise the statistics are stored, and what they are spread over is ordinary work.
  if (result.followsReduction && isa<BroadcastOp>(op)) {
    auto reduce = cast<ReduceOp>(result.latest);
    int64_t elements = estimates.elements(op->getResult(0));
    result.followsReduction =
        elements <= estimates.elements(reduce) ||
        (elements <= estimates.elements(reduce.getInput()) && canShareRows(reduce, estimates));
  }
  result.postDominates = result.isEpilogue && postDominates(op, result.latest);
  return result;
}

bool Lineage::postDominates(Operation *op, Operation *anchor) const {
  llvm::SetVector<Operation *> between;
  between.insert(op);
  for (size_t next = 0; next < between.size(); ++next) {
    if (between.size() > kMaxDominatedOps)
      return false;
    if (next > 0 && of(between[next]->getResult(0)).postDominates)
      continue;
    for (Value operand : between[next]->getOperands())
      if (of(operand).latest == anchor)
        between.insert(operand.getDefiningOp());
  }
  return llvm::all_of(llvm::drop_begin(between), [&](Operation *member) {
    return llvm::all_of(member->getUsers(),
                        [&](Operation *user) { return between.contains(user); });
  });
}

/// A check, or the comparisons that lead to it. They share their loads with the use that they
/// guard, and a thread does them once for a row, so they are never worth a kernel of their own.
static bool isPartOfCheck(Operation *op) {
  constexpr int kMaxDepth = 4;
  for (int depth = 0; depth < kMaxDepth && isa<ElementwiseOp>(op) && op->hasOneUse() &&
                      typeOf(op->getResult(0)).getElementType().isInteger(1);
       ++depth)
    op = *op->user_begin();
  return isa<CheckOp>(op);
}

void Lineage::estimateCost(Operation *op, Ancestry &ancestry) const {
  if (isHeavy(op) || isPartOfCheck(op))
    return;
  ancestry.work = workOf(op);
  for (Value operand : op->getOperands()) {
    Operation *producer = operand.getDefiningOp();
    const Ancestry &before = of(operand);
    if (splatOf(operand))
      continue;
    bool isLoaded = !producer || isHeavy(producer) || isa<ConstantOp>(producer) ||
                    producer->hasAttr(layout::kStoredAttr) || before.postDominates;
    ancestry.work += isLoaded ? kLoadWork : before.work;
    double read = isLoaded ? bytesOf(operand) : before.bytes;
    ancestry.bytes += isa<SliceOp, GatherOp>(op) ? std::min(read, bytesOf(op->getResult(0))) : read;
  }
  ancestry.work = std::min(ancestry.work, kMaxWork);
  ancestry.bytes = std::min(ancestry.bytes, kMaxReadsPerElement * bytesOf(op->getResult(0)));
}

} // namespace onnxc::fusion
