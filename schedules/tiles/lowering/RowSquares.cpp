#include "schedules/tiles/lowering/Moments.h"

using namespace mlir;

namespace onnxc::schedules {

std::string spellMoments(const Emitter &e) {
  const Tiling &t = e.tiling;
  const Slot &slot = e.layout.slotOf(tile::MomentsOp(e.program.moments).getInput());
  return fmt::format("tile::MomentShape{{.rows = {}, .rowBytes = {}, .panels = {}, .threads = {}, "
                     ".start = {}, .split = {}, .mailbox = {}, .withSums = {}, "
                     ".needsBarrier = {}, .repeats = {}}}",
                     t.rows, slot.rowBytes, slot.panels, t.warps() * Target::kWarpSize,
                     e.layout.momentsStart, t.split, e.layout.mailbox,
                     static_cast<bool>(e.program.rowSum), t.usesTma() && t.split == 1,
                     t.pipeline == Pipeline::Persistent);
}

void MomentReader::provide(Evaluator &values, const sym::Expr &row, const Dim &pass) {
  if (!e.program.moments)
    return;
  Tile sums = {{pass}}, squares = sums;
  for (int64_t each = 0; each < pass.extent; ++each) {
    sym::Expr own = row.substitute({{pass.symbol.name(), each}});
    auto *found = llvm::find_if(known, [&](const auto &entry) { return entry.first == own; });
    if (found == known.end())
      found = &known.emplace_back(
          own, e.call({kMomentsHeader, fmt::format("tile::momentsAt<{}>", spellMoments(e))},
                      e.number(own), {}, {e.f32, e.f32}));
    sums.values.push_back(found->second[0]);
    squares.values.push_back(found->second[1]);
  }
  if (e.program.rowSum)
    values.set(e.program.rowSum, sums);
  if (e.program.rowSquares)
    values.set(e.program.rowSquares, squares);
}

} // namespace onnxc::schedules
