// Finds the work after a convolution or matmul that a library call could take with it.
#pragma once

#include "passes/Options.h"
#include "passes/graph/Rewriter.h"

namespace onnxc {

/// activation(contraction + residual + bias), of which any part may be missing.
struct Epilogue {
  /// In order, from the contraction to the op that gives the result. Some may be reshapes.
  llvm::SmallVector<mlir::Operation *> ops;
  /// A result of `channelValues`.
  mlir::Value bias;
  /// Has the contraction's elements, though perhaps another shape.
  mlir::Value residual;
  Activation activation = Activation::None;
  bool approximatesErf = false;
};

/// The contraction alone, and then with one more step each.
llvm::SmallVector<Epilogue> findEpilogues(mlir::Operation *contraction,
                                          const LibraryOptions &options, const Rewriter &rewriter);

} // namespace onnxc
