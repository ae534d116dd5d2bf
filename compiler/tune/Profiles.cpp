#include "compiler/tune/Profiles.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

namespace onnxc::tune {

/// The one bounds check.
static TuningSpec usablePart(TuningSpec spec, const Shapes &shapes, const Warn &warn) {
  auto isOutOfRange = [&](const auto &entry) {
    if (entry.input < 0 || entry.input >= std::ssize(shapes))
      warn(fmt::format("a tuning spec names input {} of {}, and is skipped", entry.input,
                       shapes.size()));
    else if (entry.dimension < 0 || entry.dimension >= std::ssize(shapes[entry.input]))
      warn(fmt::format(
          "a tuning spec names dimension {} of input {}, which has rank {}, and is skipped",
          entry.dimension, entry.input, shapes[entry.input].size()));
    else
      return false;
    return true;
  };
  std::erase_if(spec.dynamic,
                [&](const auto &entry) { return isOutOfRange(entry) || entry.buckets.empty(); });
  std::erase_if(spec.derived, isOutOfRange);
  return spec;
}

static void derive(const TuningSpec &spec, Shapes &profile) {
  for (const TuningSpec::Derived &entry : spec.derived)
    profile[entry.input][entry.dimension] = entry.size(profile);
}

std::vector<Shapes> generateProfiles(const TuningSpec &spec, const Shapes &shapes,
                                     const Warn &warn) {
  TuningSpec usable = usablePart(spec, shapes, warn);
  std::vector<Shapes> profiles = {shapes};
  for (const TuningSpec::Dynamic &entry : usable.dynamic) {
    std::vector<Shapes> finer;
    for (const Shapes &profile : profiles)
      for (int64_t bucket : entry.buckets)
        finer.emplace_back(profile)[entry.input][entry.dimension] = bucket;
    profiles = std::move(finer);
  }
  for (Shapes &profile : profiles)
    derive(usable, profile);
  return profiles;
}

Shapes nearestProfile(const TuningSpec &spec, const Shapes &shapes, const Warn &warn) {
  TuningSpec usable = usablePart(spec, shapes, warn);
  Shapes profile = shapes;
  for (const TuningSpec::Dynamic &entry : usable.dynamic) {
    int64_t &size = profile[entry.input][entry.dimension];
    size = *std::ranges::find_if(entry.buckets, [&](int64_t bucket) {
      return size <= reachOf(entry.buckets, bucket).most.value_or(size);
    });
  }
  derive(usable, profile);
  return profile;
}

Reach reachOf(std::span<const int64_t> buckets, int64_t bucket) {
  auto between = [](int64_t low, int64_t high) {
    return std::max(
        low, static_cast<int64_t>(std::sqrt(static_cast<double>(low) * static_cast<double>(high))));
  };
  auto place = std::ranges::find(buckets, bucket);
  Reach reach;
  if (place != buckets.begin())
    reach.least = between(place[-1], bucket) + 1;
  if (place + 1 != buckets.end())
    reach.most = between(bucket, place[1]);
  return reach;
}

} // namespace onnxc::tune
