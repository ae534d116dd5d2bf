// How tiles of some size cover a program's rows and terms.
#pragma once

#include "schedules/tiles/Boxes.h"
#include "schedules/tiles/Tiling.h"

namespace onnxc::schedules {

struct Coverage {
  /// `boxes` is null for the ring. Nothing if no box fits the rows. It reads only the tiling's
  /// rows, terms and window.
  static std::optional<Coverage> of(const Schedule &s, const TileProgram &program,
                                    const Boxes *boxes, const Tiling &tiling);

  /// A step takes all the taps of a window.
  sym::Expr batches, rowTiles, columns, steps;
  /// The most steps, where that is known.
  std::optional<int64_t> mostSteps;
  int taps = 1;
  /// The rows that the last tap skips, and those that each skips more than the one before.
  int haloRows = 0, rowsPerTap = 0;
  /// Those that are really loaded for a tile.
  int loadedRows = 0;
  int features = 0;
  /// For the copy engine.
  Patch patch;
};

} // namespace onnxc::schedules
