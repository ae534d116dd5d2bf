// Trial runs for what the libraries do not tell of their kernels: some clamp in their epilogue, and
// make 0 of NaN or of minus infinity. A trial has memory of its own, and `stream` is idle.
#pragma once

#include "runtime/driver/Library.h"

namespace onnxc::cuda {

/// Whether an input of NaN gives NaN, and one of infinity a result that is not finite either.
bool keepsNonFinite(const Plan &plan, const runtime::ConvProblem &conv, CUstream stream);
bool keepsNonFinite(const Plan &plan, const runtime::MatmulProblem &matmul, CUstream stream);

} // namespace onnxc::cuda
