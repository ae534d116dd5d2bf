// Builds the kernels that the tuner tries.
#pragma once

#include "compiler/tune/Tunables.h"

#include <chrono>

namespace onnxc::tune {

using Deadline = std::chrono::steady_clock::time_point;

/// Appends each tunable's candidates to its kernel's alternatives, and returns their places there.
/// The likeliest are built first, and none is started after the deadline.
std::vector<std::vector<size_t>> addCandidates(Program &program, llvm::ArrayRef<Tunable> tunables,
                                               const Buckets &buckets, Deadline deadline,
                                               const Warn &warn);

} // namespace onnxc::tune
