#include "schedules/tiles/lowering/Place.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Expr;

sym::Cond Place::bindColumns(const Emitter &e, Evaluator &values, const Expr &run, int64_t width,
                             const Expr &lane) const {
  return bindRun(values, columnAxes, columnTile * (e.tiling.columns / width) + run, width, lane);
}

Place::Steps Place::visibleSteps(const Emitter &e) const {
  if (!e.program.band)
    return {0, e.b.indices.simplify(e.coverage.steps)};
  Evaluator least = inBatch, most = inBatch;
  for (const Span &span : rows) {
    SmallVector<unsigned> axes = span.axes.members();
    auto extents = llvm::map_to_vector(axes, [&](unsigned axis) { return e.axes.extent(axis); });
    // Once an axis has several positions, those inside it have all of theirs.
    sym::Cond isOneLine;
    for (auto [axis, extent, first, last] : llvm::zip_equal(
             axes, extents, delinearize(span.first, extents), delinearize(span.last, extents))) {
      least.bind(axis, select(isOneLine, first, 0));
      most.bind(axis, select(isOneLine, last, extent - 1));
      isOneLine = isOneLine && eq(first, last);
    }
  }
  Expr limit = e.coverage.steps + 1;
  Expr first = e.named(least.here(e.program.band->first) / e.tiling.terms, limit);
  Expr end = ceilDiv(most.here(e.program.band->end), e.tiling.terms);
  return {first, e.named(max(end - first, 0), limit)};
}

Expr Warp::startAlong(const Tiling &t, Dimension dimension) const {
  if (dimension == Dimension::Features)
    return 0;
  if (dimension == Dimension::Terms)
    return termTeam(t) * (t.terms / t.termTeams);
  if ((dimension == Dimension::Columns) == t.swapped)
    return number % t.firstWarps / t.team() * (t.slabs() * Tiling::kSlabRows);
  return number / t.firstWarps % t.secondTeams * t.width();
}

Expr Warp::firstPosition(const Tiling &t) const {
  return startAlong(t, t.swapped ? Dimension::Columns : Dimension::Rows) +
         number % t.team() * Tiling::kWarpRows;
}

Expr Warp::termTeam(const Tiling &t) const { return number / (t.firstWarps * t.secondTeams); }

} // namespace onnxc::schedules
