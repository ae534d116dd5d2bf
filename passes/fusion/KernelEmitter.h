// Writes a group as a kernel.def.
#pragma once

#include "passes/Options.h"
#include "passes/fusion/Group.h"
#include "passes/fusion/Placements.h"

namespace onnxc::fusion {

struct EmittedKernel {
  /// In no block yet. It knows nothing about its sizes, and its axes have the group's names.
  mlir::OwningOpRef<kernel::DefOp> def;
  /// The plan's buffers for its arguments.
  llvm::SmallVector<mlir::Value> reads, writes;
};

/// `toRound` is the result of `findValuesToRound`.
EmittedKernel emitKernel(Group &group, Placements &placements,
                         const llvm::DenseSet<mlir::Value> &toRound, const FusionOptions &options);

} // namespace onnxc::fusion
