#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {

bool loadsPacks(Schedule &s, kernel::LoadOp load, AxisSet axes) {
  auto movesInPack = [&](Value subscript) { return s.axes().of(subscript).intersects(axes); };
  if (!load || llvm::any_of(load.getSubscripts(), movesInPack) || axes.empty())
    return false;
  int64_t width = kPackBytes / graph::byteWidth(load.getBuffer().getType().getElementType());
  // Blocks of quantized weights split an axis into parts that still follow each other.
  SmallVector<unsigned> members = axes.members();
  sym::Expr axis = s.axes().symbol(members.back()), extent = s.axes().extent(members.back());
  sym::Expr offset = load.getOffset();
  for (unsigned outer : llvm::reverse(ArrayRef(members).drop_back())) {
    const sym::Expr &symbol = s.axes().symbol(outer);
    if (extent.constant().value_or(width) >= width || !load.getMask().isTrue() ||
        slopeOf(offset, symbol) != extent)
      break;
    offset = offset.substitute({{symbol.name(), 0}});
    extent = extent * s.axes().extent(outer);
  }
  if ((offset - axis).uses(axis.name()) || !s.facts().expect(eq(extent % width, 0)))
    return false;

  sym::Expr pack = sym::Expr::symbol("$pack"), lane = sym::Expr::symbol("$lane");
  sym::Analyzer facts = s.facts().analyzer();
  facts.assumeIndex(lane, width);
  return facts.canProve(eq(offset.substitute({{axis.name(), 0}}) % width, 0)) &&
         !facts.simplify(load.getMask().substitute({{axis.name(), pack * width + lane}}))
              .uses(lane.name());
}

AxisSet axesOfPosition(const kernel::Axes &axes, kernel::StoreOp store) {
  AxisSet used = axes.in(store.getOffset());
  for (Value subscript : store.getSubscripts())
    used |= axes.of(subscript);
  return used;
}

sym::Expr slopeOf(const sym::Expr &formula, const sym::Expr &axis) {
  return formula.substitute({{axis.name(), axis + 1}}) - formula;
}

} // namespace onnxc::schedules
