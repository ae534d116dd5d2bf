// What fusion must know about the ops before a value, when it decides from the outputs backwards.
#pragma once

#include "passes/graph/Estimates.h"

namespace onnxc::fusion {

/// A generated convolution, matmul, pool or attention. Each has a kernel built around it.
bool isAnchor(mlir::Operation *op);

struct Ancestry {
  /// The last anchor, reduction or library call that the value depends on, or is.
  mlir::Operation *latest = nullptr;
  /// `latest` is an anchor, and each of its elements leads to just one of this value. So the value
  /// can be stored by the anchor's kernel.
  bool isEpilogue = false;
  /// Of an epilogue: it post-dominates the anchor, so nothing else uses what lies between them.
  bool postDominates = false;
  /// Of an epilogue: the last reshape or transpose on the way, or else the anchor.
  mlir::Operation *lastView = nullptr;
  /// Reshapes of a transpose since `latest`.
  int shuffles = 0;
  /// `latest` is a reduction that may share a kernel with the value.
  bool followsReduction = false;

  /// Estimates for computing the value from what is stored anyway: scalar operations for each
  /// element, and bytes read for all of them.
  double work = 0, bytes = 0;
};

class Lineage {
public:
  Lineage(mlir::func::FuncOp function, const Estimates &estimates);

  const Ancestry &of(mlir::Value value) const { return ancestries.at(value); }

  /// Each op as early as its operands allow, so that an anchor's epilogue directly follows it.
  llvm::ArrayRef<mlir::Operation *> order() const { return ops; }
  size_t positionOf(mlir::Operation *op) const { return positions.at(op); }

  double bytesOf(mlir::Value value) const;

private:
  Ancestry derive(mlir::Operation *op) const;
  void estimateCost(mlir::Operation *op, Ancestry &ancestry) const;
  bool postDominates(mlir::Operation *op, mlir::Operation *anchor) const;

  const Estimates &estimates;
  llvm::DenseMap<mlir::Value, Ancestry> ancestries;
  std::vector<mlir::Operation *> ops;
  llvm::DenseMap<mlir::Operation *, size_t> positions;
};

} // namespace onnxc::fusion
