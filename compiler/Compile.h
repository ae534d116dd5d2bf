// The compiler as a library: it never prints or exits, and several calls may run at once.
#pragma once

#include "compiler/Options.h"

namespace onnxc {

struct Diagnostic {
  enum class Severity { Warning, Error };
  Severity severity;
  /// Whole, with the file's name and any notes on further lines.
  std::string message;
  /// The main graph's nodes that it is about, where they are known.
  std::vector<std::string> nodes;
};

struct CompileResult {
  bool succeeded = false;
  /// The failure lies in the options themselves, whatever the model.
  bool wrongUsage = false;
  std::vector<Diagnostic> diagnostics;
  /// The nodes that compute something, each after those that it reads.
  std::vector<std::string> nodes;
  /// From `emit`.
  std::string text;
};

/// Writes model.bin. After a failure, an earlier file at `output` is as it was. It is an error if
/// `output` is a file that the compile reads, under any name.
CompileResult compile(const ModelSource &model, const std::filesystem::path &output,
                      const CompileOptions &options);

/// The operators that a model may use, as Markdown.
std::string describeOperators();

/// onnxc's version, and those of the libraries that it finds, a line each.
std::string describeVersions();

enum class Stage { Graph, Kernels, Schedule, Cuda, Calls, Explanation };

/// Stops at a stage, and gives it as text.
CompileResult emit(const ModelSource &model, Stage stage, const CompileOptions &options);

} // namespace onnxc
