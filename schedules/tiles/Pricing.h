// Tells the cost model what a layout asks of the GPU.
#pragma once

#include "ir/target/Cost.h"
#include "schedules/tiles/Layout.h"

namespace onnxc::schedules {

/// A coverage at the typical sizes.
struct Counts {
  int64_t batches, rowTiles, columns, steps;

  static Counts of(const Schedule &s, const Coverage &coverage);
  /// Not counting a split.
  int64_t tiles(const Tiling &tiling) const;
};

class Pricing {
public:
  Pricing(const Schedule &s, const TileProgram &program);

  cost::Work workOf(const Layout &layout, const Counts &counts) const;

private:
  /// For each result, after the product.
  double operations = 0, resultBytes = 0;
  double traffic = 0;
};

} // namespace onnxc::schedules
