#include "schedules/tiles/lowering/NewRow.h"

#include "schedules/tiles/Views.h"

using namespace mlir;

namespace onnxc::schedules {

/// The one position of the axis at which the condition can hold.
static std::optional<sym::Expr> solve(const sym::Cond &cond, const sym::Expr &axis) {
  if (cond.kind() == sym::Cond::Kind::And)
    for (const sym::Cond &part : cond.operands())
      if (std::optional<sym::Expr> position = solve(part, axis))
        return position;
  if (cond.kind() == sym::Cond::Kind::Zero)
    for (const sym::Expr &position : {axis - cond.expr(), axis + cond.expr()})
      if (!position.uses(axis.name()))
        return position;
  return std::nullopt;
}

std::optional<NewRow> NewRow::of(const Emitter &e, const TileLoad &load) {
  kernel::TestOp test =
      load.view == tile::View::Appended ? testForNewRow(load.value, load.source) : nullptr;
  if (!test)
    return std::nullopt;
  NewRow row = {test, load.value.getDefiningOp()->getOperand(1)};
  AxisSet rows = e.program.dimensions[load.type.getFirst()];
  if (rows.size() == 1 && llvm::all_of(test.getSubscripts(), [&](Value subscript) {
        return llvm::is_contained(e.program.pinned, subscript);
      }))
    row.position = solve(test.getCond(), e.axes.symbol(rows.members().front()));
  return row;
}

sym::Cond NewRow::isAt(Evaluator &values) const {
  kernel::TestOp op = test;
  sym::Substitution here;
  for (const std::string &name : op.getCond().symbols())
    here[name] = values.here(sym::Expr::symbol(name));
  for (Value subscript : op.getSubscripts())
    if (auto own = subscript.getDefiningOp<kernel::SubscriptOp>();
        here[own.getSymbol().name()] == own.getSymbol())
      here[own.getSymbol().name()] =
          values.indices().name(values.evaluate(own).values.front(), own.getExtent());
  return op.getCond().substitute(here);
}

void prefetchFirstRows(const Emitter &e, const Place &place) {
  constexpr int64_t kLineBits = 1024;
  if (!e.program.band || !e.program.band->first.is(0))
    return;
  for (const TileLoad &load : e.program.loads) {
    std::optional<NewRow> fresh = NewRow::of(e, load);
    if (!fresh || !fresh->position || !load.isEarly)
      continue;
    kernel::LoadOp source = load.source;
    if (llvm::any_of(source.getSubscripts(), [&](Value each) {
          return source.getOffset().uses(
              each.getDefiningOp<kernel::SubscriptOp>().getSymbol().name());
        }))
      continue;
    int64_t perLine = kLineBits / load.bits,
            lines = llvm::divideCeilSigned(*e.axes.extent(load.contiguous).constant(), perLine);
    Evaluator values = place.inBatch;
    sym::Expr thread = e.b.id(LaunchUnit::ThreadX);
    sym::Cond exists = bindPoint(values, e.program.dimensions.terms, thread / lines) &&
                       bindPoint(values, load.contiguous, thread % lines * perLine);
    e.b.create<loop::PrefetchOp>(
        e.b.bufferFor(source.getBuffer()),
        e.b.indices.offset(e.b.indices.simplify(values.here(source.getOffset())),
                           source.getBuffer().getType()),
        e.b.indices.mask(e.b.indices.simplify(exists && eq(place.rank, 0))));
  }
}

} // namespace onnxc::schedules
