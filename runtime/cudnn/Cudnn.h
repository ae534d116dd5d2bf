#pragma once

#include "runtime/driver/Library.h"

#include <memory>

namespace onnxc::cudnn {

/// cuDNN, for ConvProblems and AttentionProblems on the current GPU. A tactic is an engine's
/// number, then pairs of a knob and its value. Throws Failure if cuDNN cannot be loaded.
std::unique_ptr<cuda::Library> open();

/// Needs no GPU, and throws likewise.
int64_t installedVersion();

} // namespace onnxc::cudnn
