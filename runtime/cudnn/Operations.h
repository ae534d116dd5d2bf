// A problem as cuDNN's graph of operations.
#pragma once

#include "runtime/cudnn/Descriptor.h"
#include "runtime/executor/Problem.h"

namespace onnxc::cudnn {

/// The numbers of the tensors that a plan is given. The inputs are those of `Addresses`.
enum TensorId : uint8_t { Input0 = 1, Input1, Input2, Bias, Residual, Result, Scale, FirstVirtual };

/// Throws Failure for what cuDNN cannot express.
std::vector<Descriptor> operationsOf(const runtime::Problem &problem);

} // namespace onnxc::cudnn
