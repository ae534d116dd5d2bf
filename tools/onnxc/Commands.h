// The subcommands. Each throws for bad input, and otherwise returns the exit status.
#pragma once

#include "tools/onnxc/Session.h"
#include "tools/onnxc/quantize/Quantize.h"

namespace onnxc::cli {

enum ExitStatus : uint8_t { Success = 0, Failure = 1, WrongUsage = 2 };

struct CompileCommand {
  std::filesystem::path model, output;
  CompileOptions options;
  /// "NAME=FILE".
  std::vector<std::string> bindings;
  std::optional<Stage> stage;
  std::vector<std::string> samples;
  /// The GPU that runs them.
  std::optional<int> device;
  bool quiet = false, isTemporary = false;

  /// Adds the bindings, the default target and what the samples show to `options`.
  void completeOptions();
  void keepWhatOverflows();
  ExitStatus execute();
  /// Compiles the chosen ONNX file into `folder`, and makes the result the choice.
  ExitStatus prepareToRun(ModelChoice &choice, const std::filesystem::path &folder);
};

struct DiagnoseCommand {
  CompileCommand compiler;
  std::vector<std::string> inputs;
  std::optional<double> tolerance;

  ExitStatus execute();
};

struct QuantizeCommand {
  std::filesystem::path model, output;
  quantize::Options options;
  quantize::RunOptions run;
  bool json = false, quiet = false;

  ExitStatus execute();
};

struct RefitCommand {
  std::filesystem::path model, output;
  std::vector<std::filesystem::path> weights;
  bool list = false, quiet = false;

  ExitStatus execute() const;
};

struct RunCommand {
  ModelChoice model;
  std::vector<std::string> inputs;
  std::filesystem::path output;
  std::string format = "npy";

  ExitStatus execute() const;
};

struct VerifyCommand {
  ModelChoice model;
  CompileCommand compiler;
  /// For an ONNX file, inputs or a test folder. For a model.bin, a test folder, and then further
  /// models, each followed by its folder.
  std::vector<std::string> files;
  std::optional<double> tolerance, rtol, atol;
  bool json = false;

  ExitStatus execute();
};

struct BenchCommand {
  ModelChoice model;
  CompileCommand compiler;
  std::vector<std::string> inputs;
  double seconds = 1;
  bool json = false, profile = false;

  ExitStatus execute();
};

struct InspectCommand {
  std::filesystem::path model;
  std::string target;
  bool json = false, svg = false;
  std::optional<std::filesystem::path> profile;

  ExitStatus execute() const;
};

struct OperatorsCommand {
  static ExitStatus execute();
};

/// As opposed to a model.bin. It goes by the name, or else by the first byte.
bool isOnnxFile(const std::filesystem::path &path);

/// Warns, and gives true, if a model that was narrowed to f16 made NaN or infinity of finite
/// inputs.
bool pointToOverflow(const std::filesystem::path &model, std::span<const Tensor> inputs,
                     const Tensor &output);

/// One line on a model.bin: its targets, size and calls.
std::string summarize(const std::filesystem::path &model);

/// The coarsest precision that a model.bin computes in: "f32", "tf32", "f16" or "bf16".
std::string precisionOf(const std::filesystem::path &model);

/// The largest relative error that counts as right in such a precision.
double defaultTolerance(std::string_view precision);

} // namespace onnxc::cli
