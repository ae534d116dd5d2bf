// Imports, compiles and runs edited copies of a model, in a temporary folder.
#pragma once

#include "runtime/format/Temporary.h"
#include "tools/onnxc/Session.h"
#include "tools/onnxc/quantize/Document.h"
#include "tools/onnxc/quantize/Quantize.h"
#include "tools/onnxc/quantize/Samples.h"

namespace onnxc::quantize {

/// Evaluated each time that it is read, so that a large model's are never all in memory.
struct Weight {
  std::vector<int64_t> shape;
  std::function<std::vector<float>()> read;
};

/// Everything here throws cli::Error.
class Workbench {
public:
  Workbench(const ModelSource &model, const RunOptions &options);

  /// Of the inputs, and of every node's result that is used.
  ValueTypes findTypes(Document document);
  /// Those of the named constants that can be evaluated without running the model.
  std::map<std::string, Weight> findWeights(Document document, std::span<const std::string> names);

  /// In the model's own precision. `what` is for the progress report.
  std::unique_ptr<cli::Session> load(const Document &document, std::string_view what);
  /// Calls `look` with the number of each sample, once the session has run on it.
  void run(cli::Session &session, std::span<const Sample> samples, std::string_view task,
           llvm::function_ref<void(size_t)> look) const;

  /// Work without a name is not reported.
  void report(std::string_view task, size_t done = 0, size_t total = 0) const;
  const std::filesystem::path &folder() const { return scratch.path(); }

  /// Of the last model that was loaded, as in CompileResult.
  std::vector<std::string> computingNodes;

private:
  struct Import;
  std::shared_ptr<Import> import(const Document &document, const CompileOptions &options);
  std::filesystem::path save(const Document &document);

  std::string modelName;
  RunOptions options;
  format::TemporaryFolder scratch;
  /// Each weight is written once for all copies. The owner keeps its address from being reused.
  std::map<std::pair<const std::byte *, size_t>, std::pair<uint64_t, std::shared_ptr<const void>>>
      stored;
  uint64_t storedBytes = 0;
};

} // namespace onnxc::quantize
