// Packs the temporaries into one arena. Two share bytes only if all uses of one are over before the
// other is first written, by the order of streams and waits.
//
// The largest go first, each as low as it fits at the typical sizes. What is kept of that packing
// is only which lies above which, so it holds at all sizes.
#include "passes/graph/Estimates.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Timeline.h"

using namespace mlir;

namespace onnxc::plan {
namespace {

struct Slot {
  TemporaryOp op;
  Uses uses;
  int64_t bytes, offset = 0;
  /// Those that may be in use at the same time.
  SmallVector<Slot *> rivals;
};

bool endsBefore(const Slot &earlier, const Slot &later, const Timeline &timeline) {
  return llvm::all_of(
      llvm::concat<const int64_t>(earlier.uses.readers, earlier.uses.writers), [&](int64_t use) {
        return llvm::all_of(later.uses.writers,
                            [&](int64_t write) { return timeline.isBefore(use, write); });
      });
}

/// The slots are in the order of their first writes.
void findRivals(MutableArrayRef<Slot> slots, const Timeline &timeline) {
  for (Slot &later : slots) {
    for (Slot &earlier : MutableArrayRef(slots.data(), &later)) {
      if (endsBefore(earlier, later, timeline))
        continue;
      earlier.rivals.push_back(&later);
      later.rivals.push_back(&earlier);
    }
  }
}

void pack(MutableArrayRef<Slot *> slots) {
  llvm::stable_sort(slots, [](Slot *a, Slot *b) { return a->bytes > b->bytes; });
  llvm::DenseSet<Slot *> packed;
  for (Slot *slot : slots) {
    auto taken = llvm::filter_to_vector(slot->rivals, [&](Slot *s) { return packed.contains(s); });
    llvm::stable_sort(taken, [](Slot *a, Slot *b) { return a->offset < b->offset; });
    for (Slot *other : taken)
      if (other->offset < slot->offset + slot->bytes)
        slot->offset = std::max(slot->offset, other->offset + other->bytes);
    packed.insert(slot);
  }
  llvm::stable_sort(slots, [](Slot *a, Slot *b) { return a->offset < b->offset; });
}

void planMemory(func::FuncOp function) {
  Estimates estimates(function);
  SmallVector<StepOp> steps(function.getOps<StepOp>());
  Timeline timeline;
  for (StepOp step : steps)
    timeline.append(static_cast<int64_t>(step.getStream()), step.getAfter());

  DenseMap<Value, Uses> uses = usesOf(steps);
  std::vector<Slot> slots;
  for (TemporaryOp op : function.getOps<TemporaryOp>()) {
    int64_t bytes = std::max<int64_t>(estimates.of(bytesOf(op)), 1);
    slots.push_back({op, uses[op], static_cast<int64_t>(llvm::alignTo(bytes, kArenaAlignment))});
  }
  llvm::stable_sort(slots,
                    [](const Slot &a, const Slot &b) { return a.uses.writers < b.uses.writers; });
  findRivals(slots, timeline);
  auto order = llvm::to_vector(llvm::make_pointer_range(slots));
  pack(order);

  for (Slot *slot : order) {
    SmallVector<Value> below;
    for (Slot *rival : slot->rivals)
      if (rival->offset < slot->offset)
        below.push_back(rival->op);
    slot->op->setOperands(below);
    slot->op->moveBefore(steps.front());
  }
}

struct PlanMemoryPass : PassWrapper<PlanMemoryPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PlanMemoryPass)

  StringRef getArgument() const override { return "plan-memory"; }
  StringRef getDescription() const override { return "Pack the temporaries into one arena"; }
  void runOnOperation() override { planMemory(getOperation()); }
};

} // namespace
} // namespace onnxc::plan

std::unique_ptr<Pass> onnxc::createPlanMemoryPass() {
  return std::make_unique<plan::PlanMemoryPass>();
}
