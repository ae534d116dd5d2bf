#include "schedules/tiles/lowering/Emitter.h"

using namespace mlir;

namespace onnxc::schedules {

Emitter::Emitter(KernelBuilder &b, const Layout &layout)
    : DeviceCalls(b), layout(layout), program(layout.program), tiling(layout.tiling),
      coverage(layout.coverage), sumType(program.results.front().getType()) {}

int64_t Emitter::alignedRun() const {
  int64_t width = 8;
  if (program.dimensions.columns.empty())
    return width;
  unsigned last = program.dimensions.columns.members().back();
  for (const MemoryAccess &access : b.kernel.accesses()) {
    if (!access.isStore() || access.isIndirect() || b.kernel.contiguousAxis(access) != last)
      continue;
    sym::Expr start = access.offset.substitute({{axes.symbol(last).name(), 0}});
    while (width > 1 &&
           !b.schedule.facts().canProve(eq(start % width, 0) && eq(axes.extent(last) % width, 0)))
      width /= 2;
  }
  return width;
}

bool Emitter::storesAlongRows() const {
  AxisSet rows = program.dimensions.rows;
  return !rows.empty() && llvm::all_of(b.kernel.accesses(), [&](const MemoryAccess &access) {
    return !access.isStore() || b.kernel.contiguousAxis(access) == rows.members().back();
  });
}

Values Emitter::storedValues() const { return Kernel::valuesOf(program.epilogue); }

void Emitter::finish(Evaluator &values, const sym::Cond &guard) const {
  values.evaluateAll(storedValues());
  for (kernel::StoreOp store : program.epilogue)
    values.store(store, guard);
}

} // namespace onnxc::schedules
