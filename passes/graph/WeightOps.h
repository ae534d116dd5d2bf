// The ops that make a value of constants alone, one element at a time, as a kernel can while it
// loads a weight.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

struct WeightOps {
  /// Empty if the value has other sources, or too many ops.
  static WeightOps of(mlir::Value value);

  llvm::SetVector<mlir::Operation *> ops;
  /// Some of the constants are codes.
  bool readsBytes = false;
};

/// If the weight is codes times constant scales of [columns or 1, blocks, 1], as `pack-weights`
/// leaves it: that multiplication, and then the views that lead to the matmul. Else nothing.
llvm::SmallVector<mlir::Operation *> fromScalesByColumn(graph::MatmulOp op);

} // namespace onnxc
