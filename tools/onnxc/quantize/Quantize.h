// What is learned by running a model on samples: how to quantize it, and what does not fit f16.
// docs/quantization.md is the manual. Both functions throw std::runtime_error.
#pragma once

#include "compiler/Compile.h"
#include "tools/onnxc/ProgressBar.h"

namespace onnxc::quantize {

struct RunOptions {
  /// Files and folders, as on the command line.
  std::vector<std::string> samples;
  /// Its shapes and bindings apply. The samples run on the CPU if its first target is the host or
  /// there is no GPU.
  CompileOptions compiler;
  std::optional<int> device;
  cli::Progress progress;
};

struct Options {
  /// "int8", "fp8" or "int4".
  std::string format;
  /// "percentile", "entropy", "mse" or "max"; empty for the format's default.
  std::string ranges;
  std::optional<double> percentile;
  /// "auto", "off", or a strength from 0 to 1; empty for the format's default.
  std::string smoothing;
  std::optional<int64_t> block;
  std::optional<double> maxError;
  /// Layers' names, with wildcards.
  std::vector<std::string> keepFloat;
  /// Also for a model of under 2 GiB.
  bool externalData = false;
};

/// What is wrong with the options whatever the model, if anything.
std::optional<std::string> checkOptions(const Options &options, const RunOptions &run);

/// Against the float model, over all samples.
struct OutputError {
  std::string name;
  /// ‖y − expected‖ / ‖expected‖, or for integers the share of elements that differ. A sample on
  /// which the shape differs counts as wholly wrong.
  double error;
};

struct FloatLayer {
  std::string name, reason;
};

struct Report {
  std::vector<std::string> quantizedLayers;
  std::vector<FloatLayer> floatLayers;
  /// Empty without samples.
  std::vector<OutputError> errors;
  size_t runs = 0;
  uint64_t bytes = 0;
};

/// After a failure, an earlier file at `output` is as it was.
Report quantize(const ModelSource &model, const std::filesystem::path &output,
                const Options &options, const RunOptions &run);

struct Overflows {
  /// For CompileOptions::keepF32.
  std::vector<std::string> nodes;
  std::vector<std::string> warnings;
};

/// The nodes whose results on the samples are too large or too small for f16, and the products that
/// read those.
Overflows findOverflows(const ModelSource &model, const std::filesystem::path &output,
                        const RunOptions &run);

} // namespace onnxc::quantize
