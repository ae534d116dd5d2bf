// Finds the f32 values that would not survive being stored as f16 or bf16.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

/// The largest finite value of a float type.
double largestFinite(mlir::Type element);

/// Sums and what is computed from them alone, such as a norm's statistics; integers turned into
/// floats, and the arithmetic that leads to an index or an angle; and whatever meets a constant
/// that `narrow` cannot hold. A contraction's result is among them only as one of `given`.
llvm::DenseSet<mlir::Value> findValuesAtRisk(mlir::func::FuncOp function, mlir::Type narrow,
                                             const llvm::DenseSet<mlir::Value> &given);

/// The f32 constants and arguments that may hold a softmax's mask.
llvm::SetVector<mlir::Value> findMaskSources(mlir::func::FuncOp function);

} // namespace onnxc
