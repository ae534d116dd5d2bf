// The pipelines from an imported model to a plan of calls. docs/passes.md describes them.
#pragma once

#include "passes/library/LibraryRules.h"

#include "mlir/Pass/PassManager.h"

namespace onnxc {

/// What becomes of f32 tensors.
enum class Narrowing { None, F16, BF16 };

struct GraphOptions {
  /// Of the tensors within the model.
  Narrowing precision = Narrowing::None;
  /// Of its inputs and outputs.
  Narrowing io = Narrowing::None;
  /// ONNX nodes that compute and store f32 all the same.
  std::vector<std::string> keepF32;
};

struct LibraryOptions {
  Target target;
  /// Convolutions and matmuls in f32 may round their factors to TF32.
  bool allowTf32 = false;
  /// The user asked for f16 or bf16, so an erf GELU may run as cuBLASLt's tanh approximation.
  bool approximateGelu = false;
  /// Calls a library wherever one is valid, also where a generated kernel should be faster.
  bool preferLibraries = false;
  LibraryRules rules = LibraryRules::standard();
};

struct FusionOptions {
  /// The user asked for f16 or bf16, so functions need only be accurate enough for that.
  bool approximate = false;
  /// Generated contractions in f32 may round their factors to TF32.
  bool allowTf32 = false;
};

/// An array of strings on a convolution, matmul or attention: what declined and why, for `explain`.
constexpr llvm::StringLiteral kNotesAttr = "graph.notes";

/// A condition on a library call. At other sizes, its generated fallback should be faster.
constexpr llvm::StringLiteral kWorthCallingAttr = "library.worth_calling";

/// Runs once for all targets. `functions` is a pass manager on func.func.
void buildGraphPipeline(mlir::OpPassManager &functions, const GraphOptions &options);

/// Runs for each target. What is still a graph op afterwards is for generated kernels.
void buildLibraryPipeline(mlir::OpPassManager &functions, const LibraryOptions &options);

/// Follows the library pipeline, and leaves kernel.defs and a function of plan ops. `module` is a
/// pass manager on the module.
void buildPlanPipeline(mlir::OpPassManager &module, const FusionOptions &options);

/// On func.func.
std::unique_ptr<mlir::Pass> createFoldConstantsPass();

/// On func.func. Fails if the rules refuse any library call, whichever pass made it.
std::unique_ptr<mlir::Pass> createVerifyLibraryCallsPass(const LibraryOptions &options);

void registerDialects(mlir::DialectRegistry &registry);

/// Gives each pass and pipeline its flag in onnxc-opt.
void registerPasses();

} // namespace onnxc
