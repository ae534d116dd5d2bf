#include "schedules/tiles/lowering/SideStores.h"

#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

/// Elements that a thread copies at once.
static constexpr int64_t kRun = 8;

static AxisSet axesOf(const Emitter &e, kernel::StoreOp store) {
  return axesOfPosition(e.axes, store) | e.axes.loopedBy(store);
}

/// They are innermost in memory, though the columns are parallel axes.
static AxisSet innermostOf(const Emitter &e, kernel::StoreOp store) {
  return axesOf(e, store) & (e.program.dimensions.features | e.program.dimensions.columns);
}

namespace {
/// The positions of the axes outside the innermost ones, from the first that the store's mask lets
/// through. So a cache that grows in place takes blocks only for its new rows.
struct Walk {
  Walk(const Emitter &e, kernel::StoreOp store)
      : axes((axesOf(e, store) - innermostOf(e, store)).members()) {
    sym::Cond mask = store.getMask();
    for (unsigned axis : axes) {
      Expr first = 0;
      for (const sym::Cond &bound : mask.kind() == sym::Cond::Kind::And
                                        ? mask.operands()
                                        : std::span<const sym::Cond>(&mask, 1))
        if (bound.kind() == sym::Cond::Kind::NonNegative && store.getSubscripts().empty())
          if (Expr least = e.axes.symbol(axis) - bound.expr(); e.axes.in(least).empty())
            first = min(max(first, least), e.axes.extent(axis));
      firsts.push_back(e.b.indices.simplify(first));
      counts.push_back(e.b.indices.simplify(e.axes.extent(axis) - first));
    }
  }

  sym::Cond bind(Evaluator &values, const Expr &point, const sym::Cond &valid) const {
    sym::Cond exists = valid && point < sym::product(counts);
    for (auto [axis, first, position] : llvm::zip_equal(axes, firsts, delinearize(point, counts)))
      values.bind(axis, first + position, exists);
    return exists;
  }

  SmallVector<unsigned> axes;
  SmallVector<Expr> firsts, counts;
};
} // namespace

static Expr runsOf(const Emitter &e) {
  Expr most = 0;
  for (kernel::StoreOp store : e.program.sideStores)
    most = max(most, sym::product(Walk(e, store).counts) *
                         ceilDiv(e.axes.extent(innermostOf(e, store)), kRun));
  return most;
}

/// These blocks take the shared memory of the others, so few of them run at once. For a large copy
/// each thread then needs several runs in flight.
static int64_t runsPerThread(const Emitter &e) {
  constexpr int64_t kMostRuns = 8;
  int64_t threads = int64_t{2} * e.layout.target.multiprocessors * e.layout.threads;
  return std::clamp<int64_t>(e.b.schedule.typical(runsOf(e)) / threads, 1, kMostRuns);
}

Expr blocksForSideStores(const Emitter &e) {
  return ceilDiv(runsOf(e), runsPerThread(e) * e.layout.threads * e.tiling.split) * e.tiling.split;
}

void lowerSideStores(const Emitter &e, const Expr &block) {
  KernelBuilder &b = e.b;
  Dim lane = b.addDim(kRun), own = b.addDim(runsPerThread(e));
  Expr run = (block * own.extent + own.symbol) * e.layout.threads + b.id(LaunchUnit::ThreadX);
  ArrayRef<kernel::StoreOp> stores = e.program.sideStores;
  SmallVector<Evaluator, 0> places(stores.size(), Evaluator(b));
  for (auto [store, values] : llvm::zip(stores, places)) {
    AxisSet walked = axesOf(e, store), innermost = innermostOf(e, store);
    for (unsigned axis : (e.axes.parallel() - walked).members())
      values.bind(axis, 0);
    Expr runs = ceilDiv(e.axes.extent(innermost), kRun);
    Walk walk(e, store);
    auto bind = [&](const sym::Cond &valid) {
      bindRun(values, innermost, run % runs, kRun, lane.symbol,
              walk.bind(values, run / runs, valid));
    };
    bind({});
    if (kernel::StoreOp(store).getSubscripts().empty())
      bind(values.maskOf(store));
    for (const MemoryAccess &load : b.kernel.loadsBehind(kernel::StoreOp(store).getValue()))
      if (b.kernel.readsOnlyWeights(load.result()))
        values.evaluate(load.result());
  }
  b.wait();
  for (auto [store, values] : llvm::zip(stores, places))
    values.evaluate(kernel::StoreOp(store).getValue());
  for (auto [store, values] : llvm::zip(stores, places))
    values.store(store);
}

} // namespace onnxc::schedules
