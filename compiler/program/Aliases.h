// --alias OUTPUT=INPUT: the output appends to the input, in the buffer that they share.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace onnxc {

/// A `*` in both names stands for the same text. Throws std::runtime_error unless each output is a
/// Concat that starts with its input.
void declareAliases(mlir::func::FuncOp function, llvm::ArrayRef<std::string> flags);

} // namespace onnxc
