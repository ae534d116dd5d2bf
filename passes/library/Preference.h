// Where a generated kernel should be faster than a library call that is valid.
#pragma once

#include "passes/Passes.h"

namespace onnxc {

struct Preference {
  std::string reason;
  /// The sizes at which it holds.
  sym::Cond where;
};

/// For a convolution, matmul or attention, and the `result` of what a call would take with it.
Preference preferGenerated(mlir::Operation *op, mlir::Value result, const LibraryOptions &options,
                           const sym::Analyzer &facts);

} // namespace onnxc
