// Kernels write outputs while others still read, so only --alias may put two tensors in one place.
#pragma once

#include "runtime/executor/Binding.h"

namespace onnxc::runtime {

/// Throws Failure unless each output that appends to an input starts where that does, and no output
/// has a byte in common with any other tensor. Inputs may overlap each other.
void checkOverlaps(const format::ModelT &model, Sizes sizes, const Pointers &pointers);

} // namespace onnxc::runtime
