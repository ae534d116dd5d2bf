// A trial run for what cuDNN's notes on its engines do not tell.
#pragma once

#include "runtime/cuda/Library.h"

namespace onnxc::cudnn {

/// Whether an input of NaN or infinity gives a result that is not finite either. Some tensor-core
/// kernels clamp in their epilogue, and make 0 of NaN or of minus infinity. `stream` is idle.
bool keepsNonFinite(const cuda::Plan &plan, const runtime::ConvProblem &conv, CUstream stream);

} // namespace onnxc::cudnn
