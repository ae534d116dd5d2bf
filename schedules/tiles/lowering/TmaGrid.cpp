#include "schedules/tiles/lowering/TmaGrid.h"

#include "schedules/tiles/lowering/LiveBatches.h"

namespace onnxc::schedules {
using sym::Expr;

TmaGrid::TmaGrid(const Emitter &e, const Boxes &boxes)
    : e(e), boxes(boxes), cluster(int64_t{e.tiling.multicast} * e.tiling.split),
      rowTiles(e.b.indices.simplify(ceilDiv(e.coverage.rowTiles, e.tiling.multicast))),
      columnTiles(e.b.indices.simplify(ceilDiv(e.coverage.columns, e.tiling.columns))),
      all(e.coverage.batches * rowTiles * columnTiles * cluster) {}

/// Tiles with the same rows are neighbours, so the left factor leaves memory once. A right factor
/// that the L2 cache cannot keep is instead shared by a band of rows at a time.
std::pair<Expr, Expr> TmaGrid::rowAndColumnOf(const Expr &tile) const {
  constexpr int64_t kCachedBytes = 12 << 20, kBandRows = 2048;
  int64_t bits = 0;
  for (const TileLoad &load : e.program.loads)
    bits += load.hasRows() ? 0 : load.bits;
  Expr elements = e.coverage.columns * e.axes.extent(e.program.dimensions.terms);
  if (!e.program.isProduct || e.b.schedule.typical(elements) * bits / CHAR_BIT <= kCachedBytes)
    return {tile / columnTiles, tile % columnTiles};
  int64_t band = kBandRows / (int64_t{e.tiling.rows} * e.tiling.multicast);
  Expr first = e.named(tile / (columnTiles * band), ceilDiv(rowTiles, band)) * band;
  Expr inBand = tile % (columnTiles * band), height = max(min(rowTiles - first, band), 1);
  return {first + inBand % height, inBand / height};
}

/// The groups of a convolution share the lines of their input, so they are neighbours. The later
/// rows of a causal band see more keys; they start first, so that all end together.
bool TmaGrid::isBatchInnermost() const {
  return e.program.band || (e.program.isProduct && e.program.loads.back().isEarly);
}

Expr TmaGrid::readLiveTiles() const {
  // Only persistent blocks ask how many tiles there are.
  bool canSkip =
      e.tiling.pipeline == Pipeline::Persistent && !isBatchInnermost() && boxes.batch.size() == 1;
  std::optional<Expr> live = canSkip ? readLiveBatches(e) : std::nullopt;
  return live ? *live * rowTiles * columnTiles * cluster : all;
}

TmaTile TmaGrid::tileAt(const Expr &number) const {
  const Expr &batches = e.coverage.batches;
  Expr work = number / cluster, perBatch = rowTiles * columnTiles;
  Expr batch = e.named(isBatchInnermost() ? work % batches : work / perBatch, batches);
  auto [row, column] =
      rowAndColumnOf(e.named(isBatchInnermost() ? work / batches : work % perBatch, perBatch));

  TmaTile tile = {{Evaluator(e.b)}};
  Place &place = tile.place;
  place.rank = number % cluster;
  place.columnAxes = boxes.columns.axes;
  place.columnTile = e.named(column, columnTiles);
  tile.corner[boxes.columns.last()] = place.columnTile * e.tiling.columns;
  for (const Run &run : boxes.batch) {
    bindPoint(place.inBatch, run.axes, tile.corner[run.last()] = batch % run.extent);
    batch = batch / run.extent;
  }
  Expr rowTile = e.named(e.program.band ? rowTiles - 1 - row : row, rowTiles);
  locateRows(tile, rowTile * e.tiling.multicast + place.rank % e.tiling.multicast);
  tile.boxes = boxesOf(place);
  return tile;
}

void TmaGrid::locateRows(TmaTile &tile, const Expr &number) const {
  const Patch &patch = e.coverage.patch;
  Expr rest = number;
  for (auto [i, run] : llvm::enumerate(boxes.rows)) {
    // A cluster's last block may have no patch. It is then past the end of the outermost run.
    Expr count = e.b.indices.simplify(ceilDiv(run.extent, patch.sizes[i]));
    Expr position = i + 1 < boxes.rows.size() ? e.named(rest % count, count)
                                              : e.named(rest, count + (e.tiling.multicast - 1));
    Expr first = tile.corner[run.last()] = position * patch.sizes[i];
    tile.place.rows.push_back({run.axes, first, min(first + patch.sizes[i], run.extent) - 1});
    rest = rest / count;
  }
  tile.place.bindRows = [&patch, spans = tile.place.rows](Evaluator &values, const Expr &row) {
    sym::Cond exists;
    for (auto [i, span] : llvm::enumerate(spans)) {
      Expr inBox = row / patch.pitch(i);
      if (i + 1 < spans.size())
        inBox = inBox % (patch.sizes[i] + patch.halos[i]);
      exists = exists && bindPoint(values, span.axes, span.first + inBox, inBox < patch.sizes[i]);
    }
    return exists;
  };
}

Place::Steps TmaGrid::boxesOf(const Place &place) const {
  Place::Steps visible = place.visibleSteps(e);
  const Expr &steps = e.coverage.steps;
  // A tile whose rows see nothing still takes a step, which the band hides.
  if (e.program.band)
    return {e.named(min(visible.first, steps - 1), steps),
            e.named(max(visible.count, 1), steps + 1)};
  Expr rank = place.rank % e.tiling.split, first = visible.count * rank / e.tiling.split;
  return {first, visible.count * (rank + 1) / e.tiling.split - first};
}

} // namespace onnxc::schedules
