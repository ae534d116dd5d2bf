// The passes that choose how tensors are stored. All are on func.func.
#pragma once

#include "mlir/Pass/Pass.h"

namespace onnxc {

std::unique_ptr<mlir::Pass> createAlignBiasesPass();
std::unique_ptr<mlir::Pass> createAlignWeightsPass();
std::unique_ptr<mlir::Pass> createAssignLayoutsPass();

} // namespace onnxc
