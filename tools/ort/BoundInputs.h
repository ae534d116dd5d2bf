// The inputs that the option bind made constants. ONNX Runtime still asks for their values.
#pragma once

#include "tools/ort/Options.h"
#include "tools/ort/Program.h"

namespace onnxc::ort {

/// For each by name, a digest of its shape and bytes.
using BoundInputs = std::map<std::string, uint64_t>;

/// Those among a fused node's inputs.
BoundInputs findBoundInputs(const Options &options, const Ports &ports);

/// Throws if the call has another value for one. A value on the GPU makes it wait for `stream`.
void checkBoundInputs(const BoundInputs &bound, const Ports &ports, Ort::KernelContext call,
                      Stream *stream);

} // namespace onnxc::ort
