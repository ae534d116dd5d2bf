// State: inputs whose buffers --alias gives to outputs, so that operators may update them in place.
#pragma once

#include "ir/graph/Builder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace onnxc::importer {

/// The flag that leaves it to the compiler to find the pairs.
constexpr llvm::StringLiteral kAutoAlias = "auto";

/// The input that OUTPUT=INPUT pairs with this output. A `*` in both names stands for the same
/// text.
std::optional<std::string> aliasedInput(llvm::StringRef output, llvm::StringRef flag);

/// Marks the arguments that the flags may pair with one of the outputs.
void markState(mlir::func::FuncOp function, llvm::ArrayRef<std::string> outputs,
               llvm::ArrayRef<std::string> flags);

/// Whether it is such an argument, or a transpose of one.
bool isState(graph::Tensor x);

} // namespace onnxc::importer
