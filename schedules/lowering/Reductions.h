// Writes the loops of kernel.reduce, kernel.dot and kernel.attend.
#pragma once

#include "schedules/lowering/Scope.h"

namespace onnxc::schedules {

/// Of a reduce or a dot.
Combiner combinerOf(mlir::Operation *reduction);

/// Gives the scope the result over the block's own share of the axes. Reductions that can share
/// the loops are done with it.
void lowerReduction(Scope &scope, mlir::Operation *reduction);

} // namespace onnxc::schedules
