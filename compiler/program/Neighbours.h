// What a step does for the steps beside it. At batch 1 a call lasts a few microseconds, so it
// matters whether it can start while its predecessor runs, on which multiprocessors, and where its
// weights are.
#pragma once

#include "compiler/program/Program.h"

namespace onnxc {

/// Fills `program.hints`, and marks the kernels that prefetch. It comes before `buildCode`.
void planNeighbours(Program &program);

} // namespace onnxc
