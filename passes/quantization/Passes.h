// The passes for quantized tensors. Each one's source says what it changes and what it leaves.
#pragma once

#include "passes/Options.h"

#include "mlir/Pass/Pass.h"

namespace onnxc {

std::unique_ptr<mlir::Pass> createStoreCodesPass();
std::unique_ptr<mlir::Pass> createPackWeightsPass();
std::unique_ptr<mlir::Pass> createMultiplyCodesPass();
std::unique_ptr<mlir::Pass> createRaiseScalesPass(const GraphOptions &options);

} // namespace onnxc
