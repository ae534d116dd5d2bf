#include "schedules/Lower.h"

#include "schedules/lowering/Exchange.h"
#include "schedules/routines/Routines.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// How much a thread loads ahead of its need, unless the schedule places more in registers.
constexpr int64_t kMaxEarlyBytes = 128;

void setLaunch(KernelBuilder &builder) {
  const Schedule &schedule = builder.schedule;
  std::array<sym::Expr, 3> grid = {1, 1, 1};
  for (Loop leaf : schedule.leaves())
    if (schedule[leaf].isOnBlocks())
      grid[static_cast<size_t>(schedule[leaf].unit)] = schedule.extent(leaf);
  builder.setLaunch(grid,
                    {schedule.threads(LaunchUnit::ThreadX), schedule.threads(LaunchUnit::ThreadY),
                     schedule.threads(LaunchUnit::ThreadZ)});
  if (std::optional<int64_t> blocks = schedule.occupancy())
    builder.op.setMinBlocks(*blocks);
}

/// What to evaluate before any loop or barrier, so that its latency overlaps theirs.
SmallVector<Value> earlyValues(Scope &scope) {
  const Schedule &schedule = scope.schedule;
  auto isKeptElsewhere = [&](Operation *op) {
    return scope.isPlaced(op, Placement::Kind::Inline) ||
           scope.isPlaced(op, Placement::Kind::Shared);
  };
  SmallVector<Value> early;
  int64_t budget = kMaxEarlyBytes;
  for (Operation *op :
       Kernel::cone(Kernel::valuesOf(schedule.kernel().stores()), isKeptElsewhere)) {
    Value value = op->getResult(0);
    AxisSet axes = schedule.axes().of(op);
    if (!scope.values.bound().contains(axes) || !Kernel::reductionsBehind(value).empty())
      continue;
    if (scope.isPlaced(op, Placement::Kind::Registers)) {
      early.push_back(value);
    } else if (auto load = dyn_cast<kernel::LoadOp>(op)) {
      int64_t bytes = graph::byteWidth(load.getBuffer().getType().getElementType());
      for (const Dim &dim : scope.values.dimsOf(axes))
        bytes *= dim.extent;
      if (bytes <= budget) {
        budget -= bytes;
        early.push_back(value);
      }
    }
  }
  return early;
}

void loadWeightsAndWait(Scope &scope) {
  SmallVector<Value> weights = llvm::filter_to_vector(earlyValues(scope), [&](Value value) {
    return scope.schedule.kernel().readsOnlyWeights(value);
  });
  scope.values.evaluateAll(weights);
  scope.builder.wait();
}

/// Threads that a store's loops do not tell apart hold the same value, and the first stores it.
sym::Cond isFirstOfItsKind(Scope &scope, AxisSet looped) {
  SmallVector<LaunchUnit> own = scope.unitsAlong(looped | scope.schedule.axes().parallel());
  sym::Cond first;
  for (LaunchUnit unit : scope.unitsAlong(scope.schedule.axes().inner()))
    if (!llvm::is_contained(own, unit))
      first = first && eq(scope.builder.id(unit), 0);
  return first;
}

void lowerStores(Scope &scope, SmallVector<kernel::StoreOp> pending) {
  const kernel::Axes &axes = scope.schedule.axes();
  while (!pending.empty()) {
    AxisSet looped = axes.loopedBy(pending.front());
    auto sharesLoops = [&](kernel::StoreOp store) { return axes.loopedBy(store) == looped; };
    SmallVector<kernel::StoreOp> stores = llvm::filter_to_vector(pending, sharesLoops);
    llvm::erase_if(pending, sharesLoops);

    Scope::Values stored = Kernel::valuesOf(stores);
    sym::Cond guard = scope.parallelValidity() && isFirstOfItsKind(scope, looped);
    scope.sweep(looped, stored, {}, [&](Scope &inner, ValueRange) {
      inner.values.evaluateAll(stored);
      for (kernel::StoreOp store : stores)
        inner.values.store(store, guard);
      return Scope::Values();
    });
  }
}

void lowerNest(KernelBuilder &builder) {
  const Schedule &schedule = builder.schedule;
  setLaunch(builder);
  if (schedule.facts().canProve(schedule.axes().extent(schedule.axes().parallel()) <= 0))
    return builder.wait();

  Scope top(builder);
  loadWeightsAndWait(top);
  top.sweepParallel([&](Scope &scope) {
    scope.values.evaluateAll(earlyValues(scope));
    const Loop *acrossBlocks = llvm::find_if(schedule.leaves(), [&](Loop leaf) {
      return !schedule[leaf].isParallel && schedule[leaf].isOnBlocks();
    });
    SmallVector<kernel::StoreOp> stores(schedule.kernel().stores());
    if (acrossBlocks == schedule.leaves().end())
      return lowerStores(scope, stores);
    auto isPart = [&](kernel::StoreOp store) {
      return schedule.axes().loopedBy(store).intersects(schedule[*acrossBlocks].axes);
    };
    lowerStores(scope, llvm::filter_to_vector(stores, isPart));
    llvm::erase_if(stores, isPart);
    combineAcrossBlocks(scope, *acrossBlocks, [&](Scope &last) { lowerStores(last, stores); });
  });
}

/// Users come after what they use, so one pass from the end finds it all.
void eraseUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (op.use_empty() && isa<kernel::ApplyOp, kernel::ConstantOp, loop::LoadOp, loop::IdOp>(op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      eraseUnusedOps(region.front());
  }
}

} // namespace

Lowered lower(const Schedule &schedule, OpBuilder &outside, IndexWidth width) {
  bool isNarrow = width == IndexWidth::Narrow;
  KernelBuilder builder(schedule, outside, outside.getIntegerType(isNarrow ? 32 : 64));
  if (routineOf(schedule.kernel().def()))
    lowerRoutine(builder);
  else if (const Intrinsic *intrinsic = schedule.intrinsic())
    intrinsic->lower(builder);
  else
    lowerNest(builder);
  eraseUnusedOps(*builder.op.getBody());
  return {builder.op, isNarrow ? builder.indices.fitsIn32Bits() : sym::Cond()};
}

} // namespace onnxc::schedules
