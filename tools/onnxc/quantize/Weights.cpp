#include "tools/onnxc/quantize/Weights.h"

#include "tools/onnxc/quantize/Numbers.h"

#include <cmath>

namespace onnxc::quantize {
namespace {

constexpr float kLargestInt8 = 127;
/// A smaller gain in noise is not worth a Mul, and may be the samples' chance.
constexpr double kWorthwhile = 0.8;

/// Calls `visit` with each weight's position, its output channel and its input channel.
template <typename Visit>
void forEachWeight(const Layer &layer, Visit visit) {
  const std::vector<int64_t> &shape = layer.weight.shape;
  int64_t taps = std::reduce(shape.begin() + 2, shape.end(), int64_t{1}, std::multiplies());
  int64_t groups = layer.outputAxis == 0 ? std::max<int64_t>(layer.inputChannels / shape[1], 1) : 1;
  size_t position = 0;
  for (int64_t row = 0; row < shape[0]; ++row) {
    int64_t firstOfGroup = row * groups / shape[0] * shape[1];
    for (int64_t column = 0; column < shape[1]; ++column)
      for (int64_t tap = 0; tap < taps; ++tap)
        layer.outputAxis == 0 ? visit(position++, row, firstOfGroup + column)
                              : visit(position++, column, row);
  }
}

/// The code nearest to x, and the one on its other side.
struct Neighbours {
  float nearest, other;
};

Neighbours integersBeside(float x, float least, float largest) {
  float nearest = roundAndClamp(x, least, largest);
  return {nearest, std::clamp(nearest + std::copysign(1.0F, x - nearest), least, largest)};
}

Neighbours fp8Beside(float x) {
  // A step is between a 16th and an 8th of the value.
  constexpr float kOverHalfAStep = 0.07F;
  float nearest = roundToFp8(x);
  return {nearest, roundToFp8(nearest + std::copysign(nearest * kOverHalfAStep, x - nearest))};
}

/// Replaces each weight with the value of its code. `scaleOf` takes an output and an input channel.
///
/// An input's mean turns the rounding errors into a bias, which no later average removes. So a few
/// weights that lie near ties round the other way, until each output channel's bias is gone.
template <typename ScaleOf, typename Beside>
void roundWeights(const Layer &layer, std::span<float> weights, const ChannelStatistics &input,
                  std::span<const float> factors, ScaleOf scaleOf, Beside beside) {
  std::vector<double> means(
      std::max<int64_t>(layer.inputChannels, layer.weight.shape[1 - layer.outputAxis]));
  std::vector<double> energies(means.size()), biases(layer.weight.shape[layer.outputAxis]);
  for (auto [channel, sum, squares] : llvm::enumerate(input.sums, input.squares)) {
    double factor = factors.empty() ? 1 : factors[channel];
    auto count = static_cast<double>(std::max<uint64_t>(input.count, 1));
    means[channel] = sum / count * factor;
    energies[channel] = squares / count * factor * factor;
  }
  double usual =
      std::reduce(energies.begin(), energies.end()) / static_cast<double>(energies.size());

  // The step to the other code, and by how much that would raise the weight's squared error.
  std::vector<std::pair<float, float>> flips(weights.size());
  forEachWeight(layer, [&](size_t at, int64_t output, int64_t term) {
    float scale = scaleOf(output, term);
    Neighbours codes = beside(weights[at] / scale);
    float error = codes.nearest * scale - weights[at], step = (codes.other - codes.nearest) * scale;
    weights[at] = codes.nearest * scale;
    flips[at] = {step, step * (step + 2 * error)};
    biases[output] += error * means[term];
  });
  // The bias counts for more in each round, so that the cheapest flips are taken first.
  constexpr double kGrowth = 4, kLastShare = 16;
  for (double share = static_cast<double>(biases.size()) / static_cast<double>(weights.size());
       usual > 0 && share < kLastShare; share *= kGrowth)
    forEachWeight(layer, [&](size_t at, int64_t output, int64_t term) {
      auto &[step, cost] = flips[at];
      double change = step * means[term];
      if (share * change * (change + 2 * biases[output]) + cost * (energies[term] + usual) >= 0)
        return;
      biases[output] += change;
      weights[at] += step;
      flips[at] = {-step, -cost};
    });
}

std::vector<float> largestByOutput(const Layer &layer, std::span<const float> weights,
                                   std::span<const float> factors) {
  std::vector<float> largest(layer.weight.shape[layer.outputAxis]);
  forEachWeight(layer, [&](size_t at, int64_t output, int64_t term) {
    largest[output] =
        std::max(largest[output], std::abs(weights[at]) / (factors.empty() ? 1 : factors[term]));
  });
  return largest;
}

/// Clipping a block's largest weights a little gives the others finer steps.
float chooseBlockScale(std::span<const float> weights, std::span<const float> importance,
                       DataType type) {
  auto [least, largest] = std::ranges::minmax(weights);
  float whole = std::max(largest / 7, least / -8), best = 0, leastError = HUGE_VALF;
  for (float share : {1.0F, 0.95F, 0.9F, 0.85F, 0.8F, 0.75F, 0.7F}) {
    float scale = roundScale(whole * share, type), inverse = 1 / scale, error = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      float difference = roundAndClamp(weights[i] * inverse, -8, 7) * scale - weights[i];
      error += importance[i] * difference * difference;
    }
    if (best == 0 || error < leastError) {
      leastError = error;
      best = scale;
    }
  }
  return best;
}

/// The median of the positive values, or 1.
float typical(std::vector<float> values) {
  std::erase(values, 0);
  llvm::sort(values);
  return values.empty() ? 1 : values[values.size() / 2];
}

class Smoother {
public:
  Smoother(llvm::ArrayRef<const Layer *> layers, const ChannelStatistics &input)
      : layers(layers), input(input), largest(input.largest.size()), squares(largest.size()) {
    for (const Layer *layer : layers) {
      const std::vector<float> &values = weights.emplace_back(layer->weight.read());
      forEachWeight(*layer, [&](size_t at, int64_t, int64_t term) {
        largest[term] = std::max(largest[term], std::abs(values[at]));
        squares[term] += static_cast<double>(values[at]) * values[at];
      });
    }
  }

  /// A channel that the samples left quiet may not be so later, and gets no more gain than most.
  std::vector<float> factorsFor(double strength) const {
    constexpr double kLimit = 1024;
    double usualInput = typical(input.largest), usualWeight = typical(largest);
    std::vector<float> factors;
    for (auto [x, w] : llvm::zip_equal(input.largest, largest)) {
      double factor = std::pow(std::max(w / usualWeight, 1 / kLimit), 1 - strength) /
                      std::pow(std::max(x / usualInput, 1.0), strength);
      factors.push_back(roundScale(std::clamp(factor, 1 / kLimit, 4.0), layers[0]->type));
    }
    return factors;
  }

  /// In proportion to the variance that rounding the input and the weights adds to the results.
  double noiseWith(std::span<const float> factors) const {
    double range = 0, inputEnergy = 0, weightEnergy = 0, weightRanges = 0;
    for (auto [term, factor] : llvm::enumerate(factors)) {
      range = std::max<double>(range, input.largest[term] * factor);
      inputEnergy += input.squares[term] / static_cast<double>(input.count) * factor * factor;
      weightEnergy += squares[term] / factor / factor;
    }
    for (auto [layer, values] : llvm::zip_equal(layers, weights))
      for (double each : largestByOutput(*layer, values, factors))
        weightRanges += each * each;
    return range * range * weightEnergy + weightRanges * inputEnergy;
  }

private:
  llvm::ArrayRef<const Layer *> layers;
  const ChannelStatistics &input;
  std::vector<std::vector<float>> weights;
  /// Of the weights, by term.
  std::vector<float> largest;
  std::vector<double> squares;
};

} // namespace

QuantizedWeight quantizeByChannel(const Layer &layer, Format format, const ChannelStatistics &input,
                                  std::span<const float> factors) {
  std::vector<float> weights = layer.weight.read();
  if (!factors.empty())
    forEachWeight(layer, [&](size_t at, int64_t, int64_t term) { weights[at] /= factors[term]; });
  std::vector<float> scales = largestByOutput(layer, weights, {});
  bool isFp8 = format == Format::Fp8;
  for (float &scale : scales)
    scale = roundScale(scale / (isFp8 ? kLargestFp8 : kLargestInt8), layer.type);
  roundWeights(
      layer, weights, input, factors, [&](int64_t output, int64_t) { return scales[output]; },
      [&](float x) {
        return isFp8 ? fp8Beside(x) : integersBeside(x, -kLargestInt8, kLargestInt8);
      });
  std::vector<std::byte> codes(weights.size());
  forEachWeight(layer, [&](size_t at, int64_t output, int64_t) {
    float x = weights[at] / scales[output];
    codes[at] = static_cast<std::byte>(
        isFp8 ? encodeFp8(x) : static_cast<int>(roundAndClamp(x, -kLargestInt8, kLargestInt8)));
  });
  return {makeTensor(isFp8 ? DataType::Float8E4M3FN : DataType::Int8, layer.weight.shape,
                     std::move(codes)),
          makeTensor(layer.type, {std::ssize(scales)}, bytesOfFloats(scales, layer.type)),
          layer.outputAxis};
}

QuantizedWeight quantizeByBlock(const Layer &layer, int64_t block, const ChannelStatistics &input) {
  int64_t axis = 1 - layer.outputAxis;
  int64_t terms = layer.weight.shape[axis], outputs = layer.weight.shape[layer.outputAxis];
  if (terms % 32 == 0)
    block = std::gcd(block, terms);
  int64_t blocks = llvm::divideCeilSigned(terms, block);
  auto positionOf = [&](int64_t output, int64_t index, int64_t count) {
    return axis == 1 ? output * count + index : index * outputs + output;
  };

  // Half of it is the same for all, since other inputs will differ from the samples.
  std::vector<float> importance(terms, 1);
  if (double total = std::reduce(input.squares.begin(), input.squares.end()); total > 0)
    for (auto [weight, squares] : llvm::zip_equal(importance, input.squares))
      weight += static_cast<float>(squares / total * static_cast<double>(terms));

  std::vector<float> weights = layer.weight.read(), scales(outputs * blocks), part;
  for (int64_t first = 0; first < terms; first += block) {
    part.resize(std::min(block, terms - first));
    for (int64_t output = 0; output < outputs; ++output) {
      for (int64_t i = 0; i < std::ssize(part); ++i)
        part[i] = weights[positionOf(output, first + i, terms)];
      scales[positionOf(output, first / block, blocks)] =
          chooseBlockScale(part, std::span(importance).subspan(first), layer.type);
    }
  }
  auto scaleOf = [&, shift = llvm::Log2_64(block)](int64_t output, int64_t term) {
    return scales[positionOf(output, term >> shift, blocks)];
  };
  roundWeights(layer, weights, input, {}, scaleOf,
               [](float x) { return integersBeside(x, -8, 7); });
  std::vector<std::byte> codes(llvm::divideCeil(weights.size(), 2));
  forEachWeight(layer, [&](size_t at, int64_t output, int64_t term) {
    auto code = static_cast<int>(roundAndClamp(weights[at] / scaleOf(output, term), -8, 7));
    codes[at / 2] |= static_cast<std::byte>((code & 15) << (at % 2 * 4));
  });
  std::vector<int64_t> shape = layer.weight.shape;
  shape[axis] = blocks;
  return {makeTensor(DataType::Int4, layer.weight.shape, std::move(codes)),
          makeTensor(layer.type, shape, bytesOfFloats(scales, layer.type)), axis, block};
}

/// A channel that was quiet on a few samples may be as loud as most on other inputs, and would
/// then clip.
static ChannelStatistics withRoomForOtherInputs(ChannelStatistics input) {
  constexpr double kFewValues = 256, kRoom = 2;
  std::vector<float> sorted = input.largest;
  llvm::sort(sorted);
  double doubt = std::min(std::sqrt(kFewValues / static_cast<double>(input.count)), 1.0);
  auto least = static_cast<float>(kRoom * doubt * sorted[sorted.size() * 9 / 10]);
  for (float &largest : input.largest)
    largest = std::max(largest, std::min(least, sorted.back()));
  return input;
}

std::vector<float> chooseSmoothing(llvm::ArrayRef<const Layer *> layers,
                                   const ChannelStatistics &input, std::optional<double> strength) {
  if (strength)
    return Smoother(layers, input).factorsFor(*strength);
  ChannelStatistics expected = withRoomForOtherInputs(input);
  Smoother smoother(layers, expected);
  std::vector<float> best;
  double leastNoise = kWorthwhile * smoother.noiseWith(std::vector(input.largest.size(), 1.0F));
  for (double tried : {0.35, 0.5, 0.65, 0.8}) {
    std::vector<float> factors = smoother.factorsFor(tried);
    if (double noise = smoother.noiseWith(factors); noise < leastNoise) {
      leastNoise = noise;
      best = std::move(factors);
    }
  }
  return best;
}

std::vector<float> equalize(const ChannelStatistics &input, DataType type) {
  // A channel's own range is less sure than the tensor's, and one far below most may be chance.
  constexpr float kRoom = 1.25, kLeastShare = 0.125, kMaxFactor = 1024;
  std::vector<float> largest = withRoomForOtherInputs(input).largest, factors;
  float range = std::ranges::max(largest), usual = typical(largest), noise = 0;
  for (float own : largest) {
    float factor = range / (kRoom * std::max(own, kLeastShare * usual));
    factors.push_back(roundScale(std::clamp(factor, 1.0F, kMaxFactor), type));
    noise += 1 / (factors.back() * factors.back());
  }
  return noise < kWorthwhile * static_cast<double>(factors.size()) ? factors : std::vector<float>();
}

} // namespace onnxc::quantize
