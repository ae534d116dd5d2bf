// Finds the f32 values that would not survive being stored as f16 or bf16.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

struct ValuesAtRisk {
  /// They stay f32.
  llvm::DenseSet<mlir::Value> kept;
  /// Those of them that may be beyond the narrow type's range, so that no reader may narrow them.
  llvm::DenseSet<mlir::Value> unfit;
};

/// A contraction's result is kept only as one of `given`, if its weights do not fit, or if it
/// transforms coordinates.
ValuesAtRisk findValuesAtRisk(mlir::func::FuncOp function, mlir::Type narrow,
                              const llvm::DenseSet<mlir::Value> &given);

} // namespace onnxc
