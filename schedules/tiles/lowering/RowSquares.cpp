#include "schedules/tiles/lowering/RowSquares.h"

using namespace mlir;

namespace onnxc::schedules {

std::string spellSquares(const Emitter &e) {
  const Tiling &t = e.tiling;
  const Slot &slot = e.layout.slotOf(tile::SquaresOp(e.program.squares).getInput());
  return fmt::format("tile::SquaresShape{{.rows = {}, .rowBytes = {}, .panels = {}, .threads = {}, "
                     ".start = {}, .split = {}, .mailbox = {}, .needsBarrier = {}, .repeats = {}}}",
                     t.rows, slot.rowBytes, slot.panels, t.warps() * Target::kWarpSize,
                     e.layout.squaresStart, t.split, e.layout.mailbox, t.usesTma() && t.split == 1,
                     t.pipeline == Pipeline::Persistent);
}

void SquaresReader::provide(Evaluator &values, const sym::Expr &row, const Dim &pass) {
  tile::SquaresOp op = e.program.squares;
  if (!op)
    return;
  DeviceFunction read = {kSquaresHeader, fmt::format("tile::squaresAt<{}>", spellSquares(e))};
  Tile squares = {{pass}};
  for (int64_t each = 0; each < pass.extent; ++each) {
    sym::Expr own = row.substitute({{pass.symbol.name(), each}});
    auto *found = llvm::find_if(known, [&](const auto &entry) { return entry.first == own; });
    if (found == known.end())
      found = &known.emplace_back(own, e.call(read, e.number(own), {}, e.f32).front());
    squares.values.push_back(found->second);
  }
  values.set(e.b.kernel.valueNumbered(op.getValueAttr().getInt()), squares);
}

} // namespace onnxc::schedules
