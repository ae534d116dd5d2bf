// Recognizes GELU however its products and sums were ordered.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

struct Gelu {
  /// In the function's order; the last gives the result. Some may be reshapes.
  llvm::SmallVector<mlir::Operation *> ops;
  /// Otherwise it is the tanh approximation.
  bool usesErf = false;
};

/// The GELU of `x`, if nothing else uses `x` or a value on the way.
std::optional<Gelu> matchGelu(mlir::Value x);

} // namespace onnxc
