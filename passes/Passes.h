// The pipelines from an imported model to a plan of calls. docs/passes.md describes them.
#pragma once

#include "passes/Options.h"
#include "passes/graph/Passes.h"
#include "passes/library/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace onnxc {

/// Runs once for all targets. `functions` is a pass manager on func.func.
void buildGraphPipeline(mlir::OpPassManager &functions, const GraphOptions &options);

/// Follows the graph pipeline, once some symbols have been given values.
void buildVariantPipeline(mlir::OpPassManager &functions);

/// Runs for each target. What is still a graph op afterwards is for generated kernels.
void buildLibraryPipeline(mlir::OpPassManager &functions, const LibraryOptions &options);

/// Follows the library pipeline, and leaves kernel.defs and a function of plan ops. `module` is a
/// pass manager on the module.
void buildPlanPipeline(mlir::OpPassManager &module, const FusionOptions &options);

void registerDialects(mlir::DialectRegistry &registry);

/// Gives each pass and pipeline its flag in onnxc-opt.
void registerPasses();

} // namespace onnxc
