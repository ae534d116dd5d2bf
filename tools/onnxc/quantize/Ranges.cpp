#include "tools/onnxc/quantize/Ranges.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace onnxc::quantize {
namespace {

/// A bin is a float's exponent and the first 8 bits of its fraction.
constexpr int kDroppedBits = 15;
constexpr size_t kBins = size_t{1} << (31 - kDroppedBits);

size_t binOf(float magnitude) { return std::bit_cast<uint32_t>(magnitude) >> kDroppedBits; }
double startOf(size_t bin) {
  return std::bit_cast<float>(static_cast<uint32_t>(bin << kDroppedBits));
}

/// Tries limits that are 2% apart, down to a 32nd of the largest.
template <typename Loss>
double bestLimit(double largest, Loss lossAt) {
  constexpr int kPerOctave = 32, kOctaves = 5;
  double best = largest, leastLoss = HUGE_VAL;
  for (int i = 0; i <= kPerOctave * kOctaves && largest > 0; ++i) {
    double limit = largest * std::exp2(-static_cast<double>(i) / kPerOctave);
    if (double loss = lossAt(limit); loss < leastLoss) {
      leastLoss = loss;
      best = limit;
    }
  }
  return best;
}

/// Between the `fine` counts with the `clipped` ones in the last, and those spread evenly within
/// each step of `width` bins.
double divergence(std::vector<double> fine, double clipped, size_t width) {
  constexpr double kFloor = 1e-4;
  double inside = std::reduce(fine.begin(), fine.end()), sum = 0;
  if (inside <= 0)
    return HUGE_VAL;
  for (size_t first = 0; first < fine.size(); first += width) {
    std::span step = std::span(fine).subspan(first, width);
    double mass = std::reduce(step.begin(), step.end());
    step.back() += first + width == fine.size() ? clipped : 0;
    auto used = static_cast<double>(std::ranges::count_if(step, [](double n) { return n > 0; }));
    for (double count : step)
      if (double p = count / (inside + clipped); p > 0)
        sum += p * std::log(p * inside / std::max(mass / used, kFloor));
  }
  return sum;
}

} // namespace

void Histogram::add(std::span<const float> finite) {
  counts.resize(kBins);
  for (float value : finite) {
    maximum = std::max(maximum, std::abs(value));
    ++counts[binOf(std::abs(value))];
  }
  counts[0] = 0;
}

double Histogram::percentile(double percent) const {
  double allowed =
      static_cast<double>(std::reduce(counts.begin(), counts.end())) * (100 - percent) / 100;
  if (allowed > 0 && allowed < 1)
    return beyondLargest(allowed);
  for (size_t bin = counts.size(); bin-- > 0;)
    if ((allowed -= static_cast<double>(counts[bin])) < 0)
      return std::min<double>(startOf(bin + 1), maximum);
  return maximum;
}

/// The values above a high threshold fall off exponentially, at the rate of their mean excess.
double Histogram::beyondLargest(double expected) const {
  constexpr double kTail = 32, kMaxGrowth = 2;
  double count = 0, sum = 0;
  for (size_t bin = counts.size(); bin-- > 0;) {
    count += static_cast<double>(counts[bin]);
    sum += counts[bin] > 0 ? static_cast<double>(counts[bin]) * startOf(bin) : 0;
    if (double threshold = startOf(bin); count >= kTail)
      return std::clamp<double>(threshold + (sum / count - threshold) * std::log(count / expected),
                                maximum, kMaxGrowth * maximum);
  }
  return maximum;
}

double Histogram::leastSquaresLimit(int steps) const {
  std::vector<std::pair<double, double>> used;
  for (size_t bin = 0; bin < counts.size(); ++bin)
    if (counts[bin] > 0)
      used.emplace_back(startOf(bin), counts[bin]);
  return bestLimit(maximum, [&](double limit) {
    double rounding = std::pow(limit / steps, 2) / 12, loss = 0;
    for (auto [x, count] : used)
      loss += count * (std::min(x * x, rounding) + (x > limit ? (x - limit) * (x - limit) : 0));
    return loss;
  });
}

double Histogram::entropyLimit(int steps) const {
  constexpr size_t kBinsPerStep = 8;
  std::vector<uint64_t> before(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), before.begin(), uint64_t{0});
  auto countBelow = [&](double x) {
    size_t bin = binOf(static_cast<float>(x));
    return static_cast<double>(before[bin]) + static_cast<double>(counts[bin]) *
                                                  (x - startOf(bin)) /
                                                  (startOf(bin + 1) - startOf(bin));
  };
  return bestLimit(maximum, [&](double limit) {
    std::vector<double> fine(steps * kBinsPerStep);
    double width = limit / static_cast<double>(fine.size()), below = 0;
    for (size_t i = 0; i < fine.size(); ++i) {
      double next = countBelow(static_cast<double>(i + 1) * width);
      fine[i] = std::max(next - std::exchange(below, next), 0.0);
    }
    return divergence(std::move(fine), static_cast<double>(before.back()) - below, kBinsPerStep);
  });
}

void ChannelStatistics::add(std::span<const float> finite, size_t run) {
  for (size_t at = 0; at < finite.size() && !largest.empty(); count += run)
    for (size_t channel = 0; channel < largest.size(); ++channel)
      for (size_t end = at + run; at < end; ++at) {
        double value = finite[at];
        largest[channel] = std::max(largest[channel], std::abs(finite[at]));
        sums[channel] += value;
        squares[channel] += value * value;
      }
}

} // namespace onnxc::quantize
