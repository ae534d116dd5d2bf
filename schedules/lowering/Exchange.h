// Combines partial results among threads and among blocks.
#pragma once

#include "schedules/lowering/Scope.h"

namespace onnxc::schedules {

/// The values, all of one type, combined over the threads that differ only in `units`. Each of
/// those threads gets the results. The whole block must take part.
llvm::SmallVector<mlir::Value> combineAcrossThreads(KernelBuilder &builder,
                                                    llvm::ArrayRef<LaunchUnit> units,
                                                    Combiner combiner, mlir::ValueRange values);

/// Takes the block's own results of the reductions over `loop`, which runs on blocks. The last
/// block to get here then runs `rest`, in a scope that has the full results.
void combineAcrossBlocks(Scope &scope, Loop loop, llvm::function_ref<void(Scope &)> rest);

} // namespace onnxc::schedules
