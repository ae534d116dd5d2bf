// LayerNorm and RMSNorm before products, however they are spelled.
#pragma once

#include "passes/graph/Rewriter.h"

namespace onnxc {
class Estimates;

/// On a matmul whose kernel also sums the rows of its left factor, and their squares.
constexpr llvm::StringLiteral kTakesMomentsAttr = "graph.takes_moments";

/// (x - mean) * scale along the last axis, with a scale that follows from the sum of the squares.
struct RowNorm {
  static std::optional<RowNorm> match(mlir::Operation *op);

  /// It multiplies by the scale, or divides by it.
  graph::ElementwiseOp op;
  mlir::Value x;
  /// One for each row.
  mlir::Value scale;
  /// An RMSNorm has no `sum`. `squares` are those of the centred values.
  graph::ReduceOp sum, squares;
};

/// The products that take `value` by a constant matrix, through changes of type and of the rows'
/// axes.
llvm::SmallVector<graph::MatmulOp> layersOf(mlir::Value value);

/// Whether these layers could take the statistics themselves, so that the norm needs no kernel; and
/// whether that is faster at the typical sizes.
bool canMovePast(const RowNorm &norm, llvm::ArrayRef<graph::MatmulOp> layers);
bool isWorthMovingPast(llvm::ArrayRef<graph::MatmulOp> layers, const Estimates &estimates);

/// The left factor of a matmul that takes moments, if the op sums that factor's rows or their
/// squares. Otherwise null.
mlir::Value factorSummedBy(graph::ReduceOp op);

} // namespace onnxc
