// Tells what a scheduled kernel is, by the tests of the rules that take such kernels.
#include "schedules/rules/MatrixVector.h"
#include "schedules/rules/Rules.h"

namespace onnxc::schedules {

Pattern patternOf(const Schedule &schedule) {
  if (const Intrinsic *intrinsic = schedule.intrinsic())
    return intrinsic->pattern();
  Schedule plain(schedule.kernel(), schedule.target(), schedule.facts());
  if (std::optional<MatrixVector> product = MatrixVector::match(plain);
      product && plain.typical(plain.axes().extent(product->batch)) <= kMaxGemvRows)
    return Pattern::Gemv;
  return readsWindows(schedule) ? Pattern::Window : Pattern::Other;
}

} // namespace onnxc::schedules
