// The magnitudes that a tensor took on the samples, and where to clip them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace onnxc::quantize {

/// Its bins are 0.4% wide over the whole range of floats, so no first pass need find the largest.
/// Zeros are left out: every scale keeps them.
class Histogram {
public:
  void add(std::span<const float> finite);

  double largest() const { return maximum; }
  /// The magnitude that this many percent stay below. If there are too few values to show it, it
  /// is above the largest, since other inputs will be.
  double percentile(double percent) const;
  /// The limit at which that many even steps give the least squared error.
  double leastSquaresLimit(int steps) const;
  /// The limit at which they lose the least information, by the Kullback-Leibler divergence.
  double entropyLimit(int steps) const;

private:
  /// The magnitude that `expected` of the values would exceed, which is less than one.
  double beyondLargest(double expected) const;

  std::vector<uint64_t> counts;
  float maximum = 0;
};

struct ChannelStatistics {
  explicit ChannelStatistics(size_t channels = 0)
      : largest(channels), sums(channels), squares(channels) {}
  /// The channels take turns, each with `run` elements.
  void add(std::span<const float> finite, size_t run);

  std::vector<float> largest;
  std::vector<double> sums, squares;
  /// The elements of one channel.
  uint64_t count = 0;
};

} // namespace onnxc::quantize
