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

Expr blocksForSideStores(const Emitter &e) {
  Expr blocks = 0;
  for (kernel::StoreOp store : e.program.sideStores) {
    AxisSet innermost = innermostOf(e, store);
    Expr runs =
        e.axes.extent(axesOf(e, store) - innermost) * ceilDiv(e.axes.extent(innermost), kRun);
    blocks = max(blocks, ceilDiv(runs, e.layout.threads * e.tiling.split) * e.tiling.split);
  }
  return blocks;
}

void lowerSideStores(const Emitter &e, const Expr &block) {
  KernelBuilder &b = e.b;
  Dim lane = b.addDim(kRun);
  Expr run = block * e.layout.threads + b.id(LaunchUnit::ThreadX);
  ArrayRef<kernel::StoreOp> stores = e.program.sideStores;
  SmallVector<Evaluator, 0> places(stores.size(), Evaluator(b));
  for (auto [store, values] : llvm::zip(stores, places)) {
    AxisSet own = axesOf(e, store), innermost = innermostOf(e, store);
    for (unsigned axis : (e.axes.parallel() - own).members())
      values.bind(axis, 0);
    Expr runs = ceilDiv(e.axes.extent(innermost), kRun);
    auto bind = [&](const sym::Cond &valid) {
      bindRun(values, innermost, run % runs, kRun, lane.symbol,
              bindPoint(values, own - innermost, run / runs, valid));
    };
    bind({});
    if (kernel::StoreOp(store).getSubscripts().empty())
      bind(values.maskOf(store));
    for (const MemoryAccess &load : b.kernel.loadsBehind(kernel::StoreOp(store).getValue()))
      if (readsOnlyWeights(b.kernel, load.result()))
        values.evaluate(load.result());
  }
  b.wait();
  for (auto [store, values] : llvm::zip(stores, places))
    values.evaluate(kernel::StoreOp(store).getValue());
  for (auto [store, values] : llvm::zip(stores, places))
    values.store(store);
}

} // namespace onnxc::schedules
