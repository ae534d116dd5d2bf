// Reads and writes floating-point elements of any type as T, which is float or double.
#pragma once

#include "runtime/format/Model.h"

namespace onnxc::host {

/// Elements of one type in memory. Indices and strides count elements.
struct Elements {
  format::ElementType type;
  std::byte *data;

  template <typename T>
  void load(int64_t first, int64_t stride, int64_t count, T *to) const;

  /// Rounds to the nearest, ties to even.
  template <typename T>
  void store(int64_t first, int64_t stride, int64_t count, const T *from) const;
};

} // namespace onnxc::host
