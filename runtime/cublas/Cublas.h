#pragma once

#include "runtime/driver/Library.h"

#include <memory>

namespace onnxc::cublas {

/// cuBLASLt, for MatmulProblems on the current GPU. Throws Failure if it cannot be loaded.
std::unique_ptr<cuda::Library> open();

/// Needs no GPU, and throws likewise.
int64_t installedVersion();

} // namespace onnxc::cublas
