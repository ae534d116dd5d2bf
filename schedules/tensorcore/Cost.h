// Estimates how long a tiled product takes. It only has to rank tilings.
#pragma once

#include "schedules/tensorcore/TmaProduct.h"

namespace onnxc::schedules {

class CostModel {
public:
  CostModel(const Schedule &s, const Product &product);

  /// `steps` are those of one block.
  double microseconds(const matmul::Shape &shape, int64_t blocks, int64_t steps) const;
  /// `steps` are those of one tile.
  double microseconds(const tma::Shape &shape, int64_t tiles, int64_t steps) const;

private:
  const Target &target;
  /// For each result, after the product.
  double operations = 0, bytes = 0;
};

} // namespace onnxc::schedules
