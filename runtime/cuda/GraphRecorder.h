// Records a flow as a CUDA graph, with a conditional node for each branch and loop.
#pragma once

#include "runtime/driver/Gpu.h"
#include "runtime/executor/Recorder.h"

namespace onnxc::cuda {

std::unique_ptr<runtime::Recorder> createRecorder(const Gpu &gpu);

} // namespace onnxc::cuda
