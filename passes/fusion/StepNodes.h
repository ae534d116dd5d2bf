// The ONNX nodes that a step stands for.
#pragma once

#include "passes/fusion/Group.h"

namespace onnxc::fusion {

/// Views and constants are shared among nodes, so they name only nodes that do no work of their
/// own.
class StepNodes {
public:
  explicit StepNodes(mlir::func::FuncOp function);

  mlir::Location of(const Group &group) const;

private:
  bool isPassive(mlir::Operation *op) const;

  /// What is made of positions and scalars alone.
  llvm::DenseSet<mlir::Operation *> withoutData;
  /// Found once, since one such op may name every layer, and be in every step.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<llvm::StringRef>> passiveNodes;
};

} // namespace onnxc::fusion
