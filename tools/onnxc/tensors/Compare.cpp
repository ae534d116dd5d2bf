#include "tools/onnxc/tensors/Compare.h"

#include <cmath>
#include <fmt/ranges.h>

namespace onnxc::cli {
namespace {

/// What stands for zero where all that is expected is zero, so that no error is relative.
constexpr double kNegligible = 1e-7;
constexpr double kElementSlack = 10;

/// Sums of squares, over the elements that are finite.
struct Sums {
  Number expected = 0, difference = 0;
  bool specialsAgree = true;
};

bool identical(Number a, Number b) { return a == b || (std::isnan(a) && std::isnan(b)); }

Sums sumSquares(const Tensor &got, const Tensor &expected) {
  Sums sums;
  for (size_t i = 0, size = got.size(); i < size; ++i) {
    Number y = got.at(i), e = expected.at(i);
    if (std::isfinite(y) && std::isfinite(e)) {
      sums.expected += e * e;
      sums.difference += (y - e) * (y - e);
    } else if (!identical(y, e)) {
      sums.specialsAgree = false;
    }
  }
  return sums;
}

std::string show(const Tensor &tensor, size_t index) {
  return fmt::format("{:.{}g}", tensor.at(index), tensor.type->isFloat() ? 9 : 20);
}

std::string checkElements(const Tensor &got, const Tensor &expected, Number rtol, Number atol) {
  size_t wrong = 0, first = 0;
  for (size_t i = 0, size = got.size(); i < size; ++i) {
    Number y = got.at(i), e = expected.at(i);
    bool close = std::isfinite(e) && std::abs(y - e) <= atol + rtol * std::abs(e);
    if (!close && !identical(y, e) && wrong++ == 0)
      first = i;
  }
  if (wrong == 0)
    return "";
  return fmt::format("{} of {} elements differ; the first, at {}, is {} and should be {}", wrong,
                     got.size(), got.position(first), show(got, first), show(expected, first));
}

std::string findProblem(const Tensor &got, const Tensor &expected, const Tolerance &tolerance,
                        const Sums &sums) {
  if (!expected.type->isFloat())
    return checkElements(got, expected, 0, 0);
  if (tolerance.elementwise)
    return checkElements(got, expected, tolerance.elementwise->rtol, tolerance.elementwise->atol);
  auto count = static_cast<Number>(std::max<size_t>(got.size(), 1));
  Number rms = std::sqrt(sums.expected / count), share = kElementSlack * tolerance.relativeError;
  Number floor = rms == 0 ? kNegligible : 0;
  std::string problem = checkElements(got, expected, share, share * rms + floor);
  if (problem.empty() && std::sqrt(sums.difference / count) > tolerance.relativeError * rms + floor)
    return fmt::format("the relative error is above {}", tolerance.relativeError);
  return problem;
}

} // namespace

Comparison compare(const Tensor &got, const Tensor &expected, const Tolerance &tolerance) {
  if (got.shape != expected.shape)
    return {.problem = fmt::format("its shape is {} and should be {}", got.shape, expected.shape)};
  Sums sums = sumSquares(got, expected);
  Comparison result = {.problem = findProblem(got, expected, tolerance, sums)};
  if (sums.specialsAgree && sums.difference == 0)
    result.relativeError = 0;
  else if (sums.specialsAgree && sums.expected > 0)
    result.relativeError = static_cast<double>(std::sqrt(sums.difference / sums.expected));
  return result;
}

} // namespace onnxc::cli
