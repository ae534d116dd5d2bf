// Estimates how long a tiled product takes. It only has to rank tilings.
#pragma once

#include "schedules/tensorcore/Product.h"
#include "schedules/tensorcore/TmaShape.h"

namespace onnxc::schedules {

class CostModel {
public:
  CostModel(const Schedule &s, const Product &product);

  /// `steps` are those of one block.
  double microseconds(const matmul::Shape &shape, int64_t blocks, int64_t steps) const;
  /// `steps` are those of one tile.
  double microseconds(const tma::Shape &shape, int64_t tiles, int64_t steps) const;
  /// The first is fitted to small products, and too hopeful for large ones. This corrects its
  /// result for a comparison with the second.
  double besideTma(double ofRing) const;

private:
  const Target &target;
  /// For each result, after the product.
  double operations = 0, bytes = 0;
  /// The bytes that the kernel touches.
  double traffic = 0;
};

/// The most shared memory with which this many blocks fit on a multiprocessor.
int64_t sharedBytesForEachOf(int blocks, const Target &target);
/// A cluster must fit in one group of multiprocessors, which leaves some of them out.
double shareUsedBy(int cluster);

} // namespace onnxc::schedules
