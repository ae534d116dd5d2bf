#include "runtime/executor/Backend.h"

#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>

namespace onnxc::runtime {

size_t chooseAlternative(const format::StepT &step, Sizes sizes,
                         const std::function<bool(size_t alternative)> &builds) {
  for (size_t i = 0; i < step.alternatives.size(); ++i) {
    const format::AlternativeT &alternative = *step.alternatives[i];
    if (sizes[alternative.guard] != 0 && (isEmpty(alternative.call, sizes) || builds(i)))
      return i;
  }
  fail(ONNXC_FAILED, "no alternative can run {}", describe(step));
}

void failAsCold(const std::vector<format::Shape> &inputShapes) {
  fail(ONNXC_COLD_SHAPE,
       "the stream is being captured, but the context is not warm for the input shapes {}; call "
       "onnxc_warm or onnxc_run with them before capturing",
       inputShapes);
}

std::string describe(const format::StepT &step) {
  if (step.nodes.empty())
    return "a step without ONNX nodes";
  return fmt::format("node{} {:n}", step.nodes.size() == 1 ? "" : "s", step.nodes);
}

} // namespace onnxc::runtime
