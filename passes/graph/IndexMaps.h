// Which element of its input a reshape, transpose, slice or broadcast shows.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

sym::Expr rowMajorPosition(llvm::ArrayRef<sym::Expr> index, llvm::ArrayRef<sym::Expr> shape);

/// The index into `to` of the element that has `index` in `from`, in row-major order.
graph::Shape reshapeIndex(llvm::ArrayRef<sym::Expr> index, llvm::ArrayRef<sym::Expr> from,
                          llvm::ArrayRef<sym::Expr> to);

/// For the result's element at `index`. Empty for any other op.
std::optional<graph::Shape> indexIntoInput(mlir::Operation *op, llvm::ArrayRef<sym::Expr> index);

} // namespace onnxc
