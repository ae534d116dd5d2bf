// Prints one loop.kernel as a CUDA C++ function.
#pragma once

#include "ir/loop/LoopOps.h"

#include <string>

namespace onnxc::codegen {

/// What follows the function's name: its parameters and its body.
std::string printParametersAndBody(loop::KernelOp kernel);

} // namespace onnxc::codegen
