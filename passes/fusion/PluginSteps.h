#pragma once

#include "ir/plugin/PluginOps.h"
#include "passes/fusion/Placements.h"

namespace onnxc::fusion {

/// Gives the module's own kernel.def for this one, which may be an earlier one like it.
using ShareKernel = llvm::function_ref<kernel::DefOp(mlir::OwningOpRef<kernel::DefOp>)>;

/// Appends a plan.step for each launch of the call. Buffers are inserted through `buffers`.
void addPluginSteps(plugin::CallOp call, Placements &placements, mlir::OpBuilder &buffers,
                    mlir::Block &steps, ShareKernel share);

} // namespace onnxc::fusion
