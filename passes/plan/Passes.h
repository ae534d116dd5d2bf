// The passes that make kernels and a plan of a graph. Each file's header says what it does.
#pragma once

#include "passes/Options.h"
#include "passes/graph/Rewriter.h"

namespace onnxc {

/// On the module, to which it adds the kernels. The others are on func.func.
std::unique_ptr<mlir::Pass> createFusePass(const FusionOptions &options);
std::unique_ptr<mlir::Pass> createSplitPoolsPass();
std::unique_ptr<mlir::Pass> createNestLayersPass();
std::unique_ptr<mlir::Pass> createAssignStreamsPass();
std::unique_ptr<mlir::Pass> createPlanMemoryPass();

} // namespace onnxc
