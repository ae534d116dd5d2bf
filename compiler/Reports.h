// A program as text for people.
#pragma once

#include "compiler/Program.h"

namespace onnxc {

/// A schedule file with an entry for each kernel.
std::string printSchedules(const Program &program);

/// A line for each step: what it calls, and for which ONNX nodes.
std::string printCalls(const Program &program);

/// For each ONNX node: the call that it ended in, what took it, and what declined and why.
std::string printExplanation(const Program &program);

} // namespace onnxc
