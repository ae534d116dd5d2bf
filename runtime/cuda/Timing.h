// Measures by the GPU's clock. Each function takes an idle stream, and waits for it.
#pragma once

#include "runtime/cuda/Sequence.h"

namespace onnxc::cuda {

double median(std::vector<double> values);

/// The milliseconds that each of `samples` series of `runs` calls of `enqueue` takes.
std::vector<double> timeSeries(CUstream stream, size_t runs, size_t samples,
                               const std::function<void()> &enqueue);

/// Each step's milliseconds in a graph of the whole sequence, and so with the caches of a real
/// run. The timers between the steps keep them from overlapping.
std::vector<double> timeStepsInOrder(const Launcher &launcher, CUstream stream);

std::vector<runtime::StepTiming> profileSteps(const Launcher &launcher, CUstream stream,
                                              bool overlap);

} // namespace onnxc::cuda
