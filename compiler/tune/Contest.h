// Finds the fastest right way to make one call. It knows nothing of GPUs.
#pragma once

#include "compiler/tune/Profiles.h"

namespace onnxc::tune {

/// Each may throw std::runtime_error, for a tactic that does not build or launch.
struct Tactic {
  std::string name;
  /// Gives a function that measures it, in microseconds.
  std::function<std::function<double()>()> prepare;
  std::function<std::vector<double>()> results;
};

struct Verdict {
  size_t winner = 0;
  double microsecondsSaved = 0;
};

/// The first tactic is the default. Another wins only if it is faster beyond noise, and its results
/// are the default's within `tolerance`, relative to their norm.
Verdict holdContest(std::span<const Tactic> tactics, double tolerance, const Warn &warn);

/// Whether `measure` gives less than `usual` in most rounds, when the two take turns.
bool isFaster(const std::function<double()> &measure, const std::function<double()> &usual);

} // namespace onnxc::tune
