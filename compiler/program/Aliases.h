// --alias OUTPUT=INPUT: the output appends to the input or replaces it, in a buffer that they
// share.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace onnxc {

/// Throws std::runtime_error unless each output is a Concat that starts with its input, or has its
/// input's type and shape.
void declareAliases(mlir::func::FuncOp function, llvm::ArrayRef<std::string> flags);

} // namespace onnxc
