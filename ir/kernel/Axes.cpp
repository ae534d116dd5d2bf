#include "ir/kernel/Axes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace onnxc::kernel {

SmallVector<unsigned> AxisSet::members() const {
  SmallVector<unsigned> result;
  for (uint64_t rest = bits; rest != 0; rest &= rest - 1)
    result.push_back(std::countr_zero(rest));
  return result;
}

Axes::Axes(DefOp def) {
  llvm::append_range(symbols, llvm::concat<const sym::Expr>(def.getParallel(), def.getInner()));
  llvm::append_range(extents, def.getParallelExtents());
  llvm::append_range(extents, def.getInnerExtents());
  for (unsigned axis = 0; axis < size(); ++axis)
    (axis < def.getParallel().size() ? parallelAxes : innerAxes) |= AxisSet::of(axis);

  for (Operation &op : *def.getBody()) {
    AxisSet axes = inOwnExpressions(&op);
    for (Value operand : op.getOperands())
      axes |= of(operand);
    ofOps[&op] = isReduction(&op) ? axes - loopedBy(&op) : axes;
  }
}

sym::Expr Axes::extent(AxisSet axes) const {
  sym::Expr points = 1;
  for (unsigned axis : axes.members())
    points = points * extents[axis];
  return points;
}

template <typename Formula>
static AxisSet axesIn(const Formula &formula, ArrayRef<sym::Expr> symbols) {
  AxisSet axes;
  for (auto [axis, symbol] : llvm::enumerate(symbols))
    if (formula.uses(symbol.name()))
      axes |= AxisSet::of(axis);
  return axes;
}

AxisSet Axes::in(const sym::Expr &expr) const { return axesIn(expr, symbols); }
AxisSet Axes::in(const sym::Cond &cond) const { return axesIn(cond, symbols); }

AxisSet Axes::loopedBy(Operation *op) const {
  return TypeSwitch<Operation *, AxisSet>(op)
      .Case<ReduceOp, DotOp, AttendOp, StoreOp>([&](auto looping) {
        AxisSet axes;
        for (const sym::Expr &symbol : looping.getAxes())
          axes |= in(symbol);
        return axes;
      })
      .Default(AxisSet());
}

AxisSet Axes::inOwnExpressions(Operation *op) const {
  return TypeSwitch<Operation *, AxisSet>(op)
      .Case([&](IndexOp index) { return in(index.getExpr()); })
      .Case([&](TestOp test) { return in(test.getCond()); })
      .Case<LoadOp, StoreOp>(
          [&](auto access) { return in(access.getOffset()) | in(access.getMask()); })
      .Default(AxisSet());
}

Type scalarTypeOf(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

sym::Analyzer analyzerForSizes(DefOp def) {
  sym::Analyzer facts;
  for (const sym::Expr &size : def.getSizes())
    facts.assume(size >= 0);
  facts.assume(def.getFacts());
  return facts;
}

sym::Analyzer analyzerFor(DefOp def, AxisSet axes) {
  sym::Analyzer facts = analyzerForSizes(def);
  Axes all(def);
  for (unsigned axis : axes.members())
    facts.assumeIndex(all.symbol(axis), all.extent(axis));
  return facts;
}

sym::Valuation typicalSizes(DefOp def) {
  sym::Valuation values;
  for (auto [size, value] : llvm::zip_equal(def.getSizes(), def.getTypical()))
    values[size.name()] = value;
  return values;
}

} // namespace onnxc::kernel
