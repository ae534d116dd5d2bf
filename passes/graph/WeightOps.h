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

} // namespace onnxc
