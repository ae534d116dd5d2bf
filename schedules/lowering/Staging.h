// Fills and reads the shared memory of a placed value.
#pragma once

#include "schedules/Footprint.h"
#include "schedules/lowering/Evaluator.h"

namespace onnxc::schedules {

/// The block's threads compute the values together, and meet at a barrier. Returns the memory of
/// each. `outer` supplies the reductions that they need.
llvm::SmallVector<mlir::Value> fillStages(KernelBuilder &builder,
                                          llvm::ArrayRef<Placement> placements,
                                          const Positions &positions, Evaluator &outer);

Tile readStage(KernelBuilder &builder, const Placement &placement, mlir::Value memory,
               const Positions &positions);

} // namespace onnxc::schedules
