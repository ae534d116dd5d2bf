// Lets many kernels that differ only in constants be compiled once.
#pragma once

#include "ir/loop/LoopOps.h"

namespace onnxc::codegen {

/// Where many kernels differ only in the constants of their index arithmetic, as the parts of a
/// wide split do, those constants become further `sizes`. The kernels then print as one function.
/// So do any that differ only in float factors, as the layers of a quantized model do.
void parameterizeLookalikes(llvm::ArrayRef<loop::KernelOp> kernels);

} // namespace onnxc::codegen
