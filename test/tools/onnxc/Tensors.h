#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace onnxc::cli {

using Catch::Matchers::ContainsSubstring;
using Numbers = std::vector<Number>;

inline Tensor vectorOf(std::string_view type, const Numbers &values) {
  Tensor tensor = Tensor::zeros(ElementType::named(type), {static_cast<int64_t>(values.size())});
  for (size_t i = 0; i < values.size(); ++i)
    tensor.set(i, values[i]);
  return tensor;
}

inline Numbers valuesOf(const Tensor &tensor) {
  Numbers values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = tensor.at(i);
  return values;
}

} // namespace onnxc::cli
