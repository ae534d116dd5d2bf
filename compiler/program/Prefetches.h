// Which kernel brings which weights into the L2 cache, ahead of the kernel that reads them.
#pragma once

#include "compiler/program/StepTraits.h"

namespace onnxc {

/// The steps are those of one stream. `weights` are the bytes of all streams' matrices.
void planPrefetches(Program &program, llvm::ArrayRef<StepTraits> steps, int64_t weights);

} // namespace onnxc
