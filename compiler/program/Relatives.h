// Machine code also runs on the later GPUs of its major version, if they have the shared memory.
#pragma once

#include "compiler/program/Compiled.h"

namespace onnxc {

/// The first such GPU that is too small for all of the machine code that it could otherwise run.
std::optional<Target> findSmallerRelative(const Compiled &compiled);

} // namespace onnxc
