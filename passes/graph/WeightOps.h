// The ops that make a value of constants alone, one element at a time, as a kernel can while it
// loads a weight.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

struct WeightOps {
  /// Empty if the value has other sources, or too many ops.
  /// With `anyIndices`, a gather's may be data, as those that choose an expert are.
  static WeightOps of(mlir::Value value, bool anyIndices = false);

  llvm::SetVector<mlir::Operation *> ops;
  /// Some of the constants are codes.
  bool readsBytes = false;
};

/// The f32 constants of which a product makes its weight as it reads it: the scales of codes, or
/// else the tables that it gathers from.
struct WeightSources {
  static WeightSources of(mlir::Value weight);
  /// Whether the weight is neither tiny throughout nor huge in that type, as far as `source` goes.
  bool fits(const graph::Constant &source, mlir::Type narrow) const;

  llvm::SmallVector<graph::Constant, 2> constants;
  bool areScales = false;
};

/// If the weight is codes times constant scales of [columns or 1, blocks, 1], as `pack-weights`
/// leaves it: that multiplication, and then the views that lead to the matmul. Else nothing.
llvm::SmallVector<mlir::Operation *> fromScalesByColumn(graph::MatmulOp op);

} // namespace onnxc
