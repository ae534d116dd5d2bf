// Weights as the user gives them. Everything here throws runtime::Failure.
#pragma once

#include "runtime/format/Model.h"

#include <onnxc/runtime.h>

namespace onnxc::refit {

using Bytes = std::span<const std::byte>;

/// Dense, row-major and little-endian. Types of less than a byte are packed.
struct Tensor {
  std::string name;
  format::ElementType type{};
  std::vector<int64_t> shape;
  Bytes bytes;
  /// Null if they are the caller's.
  std::shared_ptr<const void> owner;

  /// Gives it new bytes, for its type and shape, to be filled in.
  std::byte *allocate();
  int64_t size() const;
  /// Such as "float32[2, 3]".
  std::string describe() const;
};

Tensor borrow(const char *name, const onnxc_tensor &tensor);

/// With its axes in reverse order.
Tensor transposed(const Tensor &tensor);

/// Floats round, but must not overflow. Integers must keep their values.
Tensor converted(const Tensor &tensor, format::ElementType type);

} // namespace onnxc::refit
