// The shapes at which something dynamic is tuned, and which of them stands for any other shape.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace onnxc::tune {

/// Of each input.
using Shapes = std::vector<std::vector<int64_t>>;

struct TuningSpec {
  struct Dynamic {
    int64_t input, dimension;
    /// In ascending order.
    std::vector<int64_t> buckets;
  };
  /// A dimension that follows from the dynamic ones.
  struct Derived {
    int64_t input, dimension;
    std::function<int64_t(const Shapes &)> size;
  };

  std::vector<Dynamic> dynamic;
  std::vector<Derived> derived;
};

using Warn = std::function<void(const std::string &)>;

/// In both of these, an entry that names no dimension of `shapes` is skipped with a warning.
/// Every combination of buckets; the other dimensions are as in `shapes`.
std::vector<Shapes> generateProfiles(const TuningSpec &spec, const Shapes &shapes,
                                     const Warn &warn);
Shapes nearestProfile(const TuningSpec &spec, const Shapes &shapes, const Warn &warn);

/// The sizes that are nearest to one bucket, by ratio. An empty bound is open.
struct Reach {
  std::optional<int64_t> least, most;
};
Reach reachOf(std::span<const int64_t> buckets, int64_t bucket);

} // namespace onnxc::tune
