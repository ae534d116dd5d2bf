// Runs the float model on the samples, and makes of what it sees the scales and the codes.
#pragma once

#include "tools/onnxc/quantize/Judge.h"
#include "tools/onnxc/quantize/Rewrite.h"

namespace onnxc::quantize {

/// The options, checked and with their defaults.
struct Method {
  /// Throws std::invalid_argument.
  explicit Method(const Options &options);

  Format format;
  enum class Ranges : uint8_t { Percentile, Entropy, LeastSquares, Max } ranges;
  double percentile;
  bool smooths;
  /// Chosen for each tensor if absent.
  std::optional<double> strength;
  int64_t block;
};

/// Reads the `files` into `samples`, and has the judge remember the outputs. 4 bits need no files.
Calibration calibrate(const Document &document, ValueTypes types,
                      llvm::ArrayRef<const Layer *> layers, const Method &method,
                      std::span<const std::string> files, std::vector<Sample> &samples,
                      Workbench &workbench, const Judge &judge);

} // namespace onnxc::quantize
