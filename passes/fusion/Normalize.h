// Brings a new kernel to the one form that all kernels like it have.
#pragma once

#include "ir/graph/Sizes.h"
#include "ir/kernel/KernelOps.h"

namespace onnxc::fusion {

/// What the function around a kernel knows about its sizes.
struct KnownSizes {
  const sym::Analyzer &facts;
  llvm::ArrayRef<graph::Requirement> requirements;
  const sym::Valuation &typical;
};

/// Drops unused and repeated ops, merges neighbouring axes that are only ever used as one, names
/// the axes by their position, and declares the sizes in use with what is known about them.
void normalize(kernel::DefOp def, const KnownSizes &known);

/// In the formulas of one of a kernel's ops.
void substitute(mlir::Operation *op, const sym::Substitution &values);

} // namespace onnxc::fusion
