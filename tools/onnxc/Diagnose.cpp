// Finds the nodes that go wrong in f16 or bf16, by narrowing only the first so many of them.
//
// Looking at each node's result instead would change what is fused, and so what is ever rounded.
#include "runtime/format/Temporary.h"
#include "tools/onnxc/Commands.h"
#include "tools/onnxc/Inputs.h"
#include "tools/onnxc/Terminal.h"
#include "tools/onnxc/tensors/Compare.h"

namespace onnxc::cli {
namespace {

/// With more, the error is spread over the model rather than any node's.
constexpr size_t kMaxCulprits = 8;

class Search {
public:
  explicit Search(const DiagnoseCommand &command) : command(command) {
    CompileOptions wide = command.compiler.options;
    tolerance = {command.tolerance.value_or(defaultTolerance(wide.precision))};
    wide.precision = wide.io = "";
    expected = run(wide);
  }

  std::vector<std::string> findCulprits() {
    std::vector<std::string> culprits;
    for (size_t right = 0; problemWith(nodes.size(), culprits);) {
      if (culprits.size() == kMaxCulprits)
        throw Error("it is still wrong with {} nodes in float32; try --precision tf32",
                    kMaxCulprits);
      if (std::optional<std::string> problem = problemWith(right, culprits))
        throw Error("it is wrong with all further nodes in float32, so look at --io: {}", *problem);
      auto counts = llvm::seq(right + 1, nodes.size());
      right += 1 + (llvm::partition_point(
                        counts, [&](size_t count) { return !problemWith(count, culprits); }) -
                    counts.begin());
      printLine("node {:?} {}", nodes[right - 1],
                problemWith(right, culprits).value_or("is unsteady"));
      culprits.push_back(nodes[right - 1]);
    }
    return culprits;
  }

private:
  std::vector<Tensor> run(const CompileOptions &options) {
    CompileResult result = compile(command.compiler.model, binary, options);
    if (!result.succeeded)
      throw Error("it does not compile: {}", result.diagnostics.back().message);
    if (nodes.empty())
      nodes = std::move(result.nodes);
    Session session({binary});
    session.bind(readInputs(session.inputs(), command.inputs));
    session.run();
    return session.downloadOutputs();
  }

  /// With the first `narrowed` nodes in the narrow type, but for the `culprits`.
  std::optional<std::string> problemWith(size_t narrowed, llvm::ArrayRef<std::string> culprits) {
    CompileOptions options = command.compiler.options;
    llvm::append_range(options.keepF32, culprits);
    llvm::append_range(options.keepF32, llvm::drop_begin(nodes, narrowed));
    for (auto [got, want] : llvm::zip_equal(run(options), expected))
      if (Comparison found = compare(got, want, tolerance); !found.problem.empty())
        return fmt::format("{}: in the output {:?}, {}",
                           found.relativeError ? "departs from float32" : "overflows or vanishes",
                           got.name, found.problem);
    return std::nullopt;
  }

  const DiagnoseCommand &command;
  format::TemporaryFolder scratch;
  std::filesystem::path binary = scratch.path() / "model.bin";
  Tolerance tolerance;
  std::vector<std::string> nodes;
  std::vector<Tensor> expected;
};

} // namespace

ExitStatus DiagnoseCommand::execute() {
  std::string &precision = compiler.options.precision;
  precision = precision.empty() ? "f16" : precision;
  if (precision != "f16" && precision != "bf16") {
    message("error: diagnose takes --precision f16 or bf16");
    return WrongUsage;
  }
  compiler.completeOptions();
  std::vector<std::string> culprits = Search(*this).findCulprits();
  if (culprits.empty())
    printLine("on these inputs, {} agrees with float32", precision);
  else
    printLine("it agrees with float32 given --keep-f32 {:?}", fmt::join(culprits, " "));
  return culprits.empty() ? Success : Failure;
}

} // namespace onnxc::cli
