// The subcommands. Each throws for bad input, and otherwise returns the exit status.
#pragma once

#include "compiler/Compile.h"

namespace onnxc::cli {

enum ExitStatus : uint8_t { Success = 0, Failure = 1, WrongUsage = 2 };

struct CompileCommand {
  std::filesystem::path model, output;
  CompileOptions options;
  /// "NAME=FILE".
  std::vector<std::string> bindings;
  std::optional<Stage> stage;
  bool quiet = false;

  /// Adds the bindings and the default target to `options`.
  void completeOptions();
  ExitStatus execute();
};

struct DiagnoseCommand {
  CompileCommand compiler;
  std::vector<std::string> inputs;
  std::optional<double> tolerance;

  ExitStatus execute();
};

/// A model.bin, and the number of the GPU to run it on.
struct ModelChoice {
  std::filesystem::path path;
  std::optional<int> device;
  int64_t seed = 0;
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
  std::filesystem::path folder;
  /// Further models, each followed by its folder.
  std::vector<std::string> others;
  std::optional<double> tolerance, rtol, atol;
  bool json = false;

  ExitStatus execute() const;
};

struct BenchCommand {
  ModelChoice model;
  std::vector<std::string> inputs;
  double seconds = 1;
  bool json = false, profile = false;

  ExitStatus execute() const;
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

/// One line on a model.bin: its targets, size and calls.
std::string summarize(const std::filesystem::path &model);

/// The coarsest precision that a model.bin computes in: "f32", "tf32", "f16" or "bf16".
std::string precisionOf(const std::filesystem::path &model);

/// The largest relative error that counts as right in such a precision.
double defaultTolerance(std::string_view precision);

} // namespace onnxc::cli
