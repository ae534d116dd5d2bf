#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <optional>

namespace onnxc::cli {

/// For floats. Integers and booleans must be equal, and so must NaNs and infinities.
struct Tolerance {
  /// The limit on `Comparison::relativeError`. So that a large tensor cannot hide a wrong element,
  /// each is also held to ten times that share of its own size plus the tensor's root mean square.
  double relativeError = 0;

  /// NumPy's test, |got - expected| <= atol + rtol * |expected|.
  struct Elementwise {
    double rtol, atol;
  };
  /// Takes the place of `relativeError`.
  std::optional<Elementwise> elementwise;
};

struct Comparison {
  /// ‖got − expected‖ / ‖expected‖ over the finite elements. Absent where it means nothing: the
  /// shapes differ, a NaN or an infinity is out of place, or only zeros were expected but not got.
  std::optional<double> relativeError;
  /// What is wrong, or empty.
  std::string problem;
};

/// Compares values, so the element types may differ.
Comparison compare(const Tensor &got, const Tensor &expected, const Tolerance &tolerance);

} // namespace onnxc::cli
