// The order in which the copy engine's pipeline takes its tiles.
#pragma once

#include "schedules/tiles/lowering/Place.h"

namespace onnxc::schedules {

struct TmaTile {
  Place place;
  /// The first position of each run of rows, of the columns and of the batch, by `Run::last`.
  std::map<unsigned, sym::Expr> corner;
  /// The block's own boxes along the terms.
  Place::Steps boxes;
};

class TmaGrid {
public:
  TmaGrid(const Emitter &e, const Boxes &boxes);

  /// Each block of a cluster counts.
  const sym::Expr &tiles() const { return all; }
  /// The first ones, which are not spare.
  sym::Expr readLiveTiles() const;
  TmaTile tileAt(const sym::Expr &number) const;

private:
  bool isBatchInnermost() const;
  std::pair<sym::Expr, sym::Expr> rowAndColumnOf(const sym::Expr &tile) const;
  void locateRows(TmaTile &tile, const sym::Expr &patch) const;
  Place::Steps boxesOf(const Place &place) const;

  const Emitter &e;
  const Boxes &boxes;
  int64_t cluster;
  /// `rowTiles` counts a cluster's once.
  sym::Expr rowTiles, columnTiles, all;
};

} // namespace onnxc::schedules
