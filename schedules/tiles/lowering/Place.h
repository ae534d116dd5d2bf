// Where a block's tile is, and which part of it a warp has.
#pragma once

#include "schedules/tiles/lowering/Emitter.h"

namespace onnxc::schedules {

/// As TileFill.cuh's. It says which positions of a dimension a lane has.
enum class Order { Natural, Pairs, Fours, Eights };

struct Place {
  /// Some of the rows' axes, and the first and last of their points that the tile has.
  struct Span {
    AxisSet axes;
    sym::Expr first, last;
  };
  /// In tiles of the terms.
  struct Steps {
    sym::Expr first, count;
  };

  /// With the batch bound.
  Evaluator inBatch;
  /// Puts the rows' axes at a row of the tile, and returns whether there is such a row.
  std::function<sym::Cond(Evaluator &, const sym::Expr &row)> bindRows;
  llvm::SmallVector<Span> rows;
  AxisSet columnAxes;
  sym::Expr columnTile;
  /// In the cluster.
  sym::Expr rank;
  Order columnOrder = Order::Natural, termOrder = Order::Natural;

  /// Puts the columns at `run * width + lane` of the tile's.
  sym::Cond bindColumns(const Emitter &e, Evaluator &values, const sym::Expr &run, int64_t width,
                        const sym::Expr &lane) const;
  /// Those that any of the tile's rows sees.
  Steps visibleSteps(const Emitter &e) const;
};

struct Warp {
  /// Among those that share the tile.
  sym::Expr number;

  /// Where its team's share of the tile starts.
  sym::Expr startAlong(const Tiling &tiling, Dimension dimension) const;
  /// The first of its own 16 positions of the first slab.
  sym::Expr firstPosition(const Tiling &tiling) const;
  sym::Expr termTeam(const Tiling &tiling) const;
};

} // namespace onnxc::schedules
