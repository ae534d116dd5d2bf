// Follows how far a model's own constants scale its values, where that is far from 1.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

/// A value's gain is its size relative to an ordinary one. A tiny or huge factor or weight starts
/// it, and it lasts through linear layers, until a bias, a norm or another factor undoes it.
class Gains {
public:
  explicit Gains(mlir::Type narrow);

  /// Takes the ops in their order. True if the op reads or gives a value that is too small or too
  /// large for the narrow type. `readsOrdinary` says that what it scales is a layer's result: an
  /// input or a statistic may have any size, which the factor is there to correct.
  bool visit(mlir::Operation *op, bool readsOrdinary);

private:
  double of(mlir::Value value) const;
  double ofProduct(mlir::Operation *op, bool isFollowed) const;
  double ofResult(mlir::Operation *op) const;

  mlir::Type narrow;
  double least;
  llvm::DenseMap<mlir::Value, double> extreme;
};

} // namespace onnxc
