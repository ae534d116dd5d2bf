// RMSNorm before products, however it is spelled.
//
// LayerNorm is left alone. Its mean would have to be subtracted after the product, and its variance
// be taken in one pass, which loses all digits of a row whose mean is large.
#pragma once

#include "passes/graph/Rewriter.h"

namespace onnxc {
class Estimates;

/// On a matmul whose kernel also sums the squares of its left factor's rows.
constexpr llvm::StringLiteral kSumsSquaresAttr = "graph.sums_squares";

/// x times a scale for each row, which follows from the sum of the row's squares.
struct RmsNorm {
  static std::optional<RmsNorm> match(mlir::Operation *op);

  /// It multiplies by the scale, or divides by it.
  graph::ElementwiseOp op;
  mlir::Value x, scale;
  graph::ReduceOp squares;
};

/// The products that take `normed` by a constant matrix, through changes of type and of the rows'
/// axes. It is what the norm gives, with or without its gain. Nothing unless they could sum the
/// squares themselves, and the norm would then need no kernel.
llvm::SmallVector<graph::MatmulOp> layersAfter(const RmsNorm &norm, mlir::Value normed);

/// Whether that is faster at the typical sizes.
bool isWorthMovingPast(llvm::ArrayRef<graph::MatmulOp> layers, const Estimates &estimates);

/// Whether the matmul sums squares, and `reduce` is that sum. `matmul` may be any op, or null.
bool isSummedBy(graph::ReduceOp reduce, mlir::Operation *matmul);

} // namespace onnxc
