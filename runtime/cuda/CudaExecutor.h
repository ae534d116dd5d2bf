#pragma once

#include "runtime/cuda/CudaBackend.h"

namespace onnxc::cuda {

/// Runs the program as CUDA graphs, of which it keeps one for each set of choices.
std::unique_ptr<runtime::Executor> createExecutor(const CudaBackend &backend);

} // namespace onnxc::cuda
