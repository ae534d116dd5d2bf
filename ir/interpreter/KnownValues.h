// Finds the values that follow from constants alone.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::graph {

/// Evaluating one op may take this many steps. Past it, the op is left to run with the model.
constexpr double kMaxFoldingWork = 1 << 22;

/// Remembers its answers, so ops must be neither changed nor erased while it is in use.
class KnownValues {
public:
  /// A constant that gives `value` when its axes of size 1 are broadcast. So it may be found even
  /// if `value` has a dynamic shape.
  std::optional<Constant> compactOf(mlir::Value value);
  /// With the shape of `value`.
  std::optional<Constant> wholeOf(mlir::Value value);

private:
  std::optional<Constant> derive(mlir::Operation *op);

  llvm::DenseMap<mlir::Value, std::optional<Constant>> known;
};

} // namespace onnxc::graph
