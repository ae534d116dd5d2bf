// What cuDNN and cuBLASLt compute, on the CPU and from the same descriptions.
#pragma once

#include "runtime/executor/Frame.h"
#include "runtime/executor/Problem.h"

namespace onnxc::host {

/// Sums in f64 for an f64 result, and otherwise in f32.
void compute(const runtime::Problem &problem, const runtime::Addresses &addresses);

} // namespace onnxc::host
