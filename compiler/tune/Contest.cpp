#include "compiler/tune/Contest.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>
#include <stdexcept>

namespace onnxc::tune {
namespace {

constexpr size_t kFinalists = 3, kFinalRounds = 5;
/// Of the default's time.
constexpr double kNoise = 5e-4;

struct Runner {
  size_t tactic;
  std::function<double()> measure;
  double microseconds = 0;
  /// Behind the default, in each round of the final.
  std::vector<double> gaps;
};

bool agree(std::span<const double> got, std::span<const double> expected, double tolerance) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(got[i]) != std::isfinite(expected[i]))
      return false;
    if (std::isfinite(expected[i])) {
      error += std::pow(got[i] - expected[i], 2);
      norm += std::pow(expected[i], 2);
    }
  }
  return error <= tolerance * tolerance * norm;
}

/// The finalists take turns with the default, so that a drifting clock affects them alike.
void runFinal(std::vector<Runner> &finalists, const Runner &usual) {
  for (size_t round = 0; round < kFinalRounds; ++round) {
    double reference = usual.measure();
    for (Runner &runner : finalists)
      runner.gaps.push_back(runner.measure() - reference);
  }
  for (Runner &runner : finalists) {
    std::ranges::sort(runner.gaps);
    runner.microseconds = runner.gaps[kFinalRounds / 2];
  }
  std::ranges::sort(finalists, {}, &Runner::microseconds);
}

} // namespace

bool isFaster(const std::function<double()> &measure, const std::function<double()> &usual) {
  std::vector<Runner> challenger = {{1, measure}};
  runFinal(challenger, {0, usual});
  return challenger.front().microseconds < 0;
}

Verdict holdContest(std::span<const Tactic> tactics, double tolerance, const Warn &warn) {
  Runner usual = {0, tactics.front().prepare()};
  usual.microseconds = usual.measure();
  std::vector<Runner> finalists;
  for (size_t i = 1; i < tactics.size(); ++i) {
    try {
      Runner runner = {i, tactics[i].prepare()};
      runner.microseconds = runner.measure();
      finalists.push_back(std::move(runner));
    } catch (const std::runtime_error &error) {
      warn(fmt::format("{} is skipped: {}", tactics[i].name, error.what()));
    }
    std::ranges::sort(finalists, {}, &Runner::microseconds);
    finalists.resize(std::min(finalists.size(), kFinalists));
  }
  runFinal(finalists, usual);

  for (const Runner &runner : finalists) {
    // It must also have won all rounds but one.
    if (runner.microseconds > -kNoise * usual.microseconds || runner.gaps[kFinalRounds - 2] >= 0)
      continue;
    if (agree(tactics[runner.tactic].results(), tactics.front().results(), tolerance))
      return {runner.tactic, -runner.microseconds};
    warn(fmt::format("{} is skipped: its result differs from the default's",
                     tactics[runner.tactic].name));
  }
  return {};
}

} // namespace onnxc::tune
