#include "schedules/tiles/Coverage.h"

namespace onnxc::schedules {

/// Rows are counted in one line, in which each run of the last axis has a halo after it.
static Coverage coverByRing(const Schedule &s, const TileProgram &program, const Tiling &t) {
  const kernel::Axes &axes = s.axes();
  AxisSet terms = program.dimensions.terms;
  sym::Expr rows = axes.extent(program.dimensions.rows);
  Coverage coverage = {.batches = axes.extent(program.batch),
                       .columns = axes.extent(program.dimensions.columns)};
  if (const std::optional<TileProgram::Window> &window = program.window; window && t.window) {
    unsigned last = program.dimensions.rows.members().back();
    rows = rows + (axes.extent(program.dimensions.rows - AxisSet::of(last)) - 1) * window->halo();
    terms = terms - AxisSet::of(window->tap);
    coverage.taps = static_cast<int>(window->taps);
    coverage.haloRows = static_cast<int>(window->halo());
    coverage.rowsPerTap = static_cast<int>(std::abs(window->shift));
  }
  coverage.rowTiles = ceilDiv(rows, t.rows);
  coverage.steps = ceilDiv(axes.extent(terms), t.terms);
  coverage.loadedRows = t.rows + coverage.haloRows;
  return coverage;
}

static Coverage coverByBoxes(const Boxes &boxes, const Patch &patch, const Tiling &t) {
  Coverage coverage = {.batches = boxes.batches(),
                       .rowTiles = boxes.patches(patch),
                       .columns = boxes.columns.extent,
                       .steps = sym::product(boxes.counts(t.terms, t.window)),
                       .loadedRows = static_cast<int>(patch.pitch(boxes.rows.size())),
                       .patch = patch};
  if (const std::optional<Boxes::Window> &window = boxes.window; window && t.window) {
    coverage.taps = static_cast<int>(window->taps);
    coverage.rowsPerTap = static_cast<int>(std::abs(window->shift) * patch.pitch(window->row));
    coverage.haloRows = (coverage.taps - 1) * coverage.rowsPerTap;
  }
  return coverage;
}

std::optional<Coverage> Coverage::of(const Schedule &s, const TileProgram &program,
                                     const Boxes *boxes, const Tiling &tiling) {
  std::optional<Patch> patch =
      boxes ? boxes->patchFor(s, tiling.rows, tiling.window) : std::optional(Patch());
  if (!patch)
    return std::nullopt;
  Coverage coverage =
      boxes ? coverByBoxes(*boxes, *patch, tiling) : coverByRing(s, program, tiling);
  coverage.mostSteps = s.facts().analyzer().range(coverage.steps).max;
  // A guard on a product of sizes gives no range.
  if (coverage.mostSteps.value_or(INT_MAX) > 1 && s.facts().canProve(coverage.steps <= 1))
    coverage.mostSteps = 1;
  coverage.features =
      static_cast<int>(s.axes().extent(program.dimensions.features).constant().value_or(0));
  return coverage;
}

} // namespace onnxc::schedules
