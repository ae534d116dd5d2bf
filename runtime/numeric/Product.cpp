#include "runtime/numeric/Elements.h"

#include <algorithm>
#include <cstring>

namespace onnxc::numeric {

void addProduct(const std::byte *base, std::span<const float> left, std::span<const float> right,
                int64_t terms, float scale, std::byte *to) {
  int64_t rows = std::ssize(left) / terms, columns = std::ssize(right) / terms;
  size_t rowBytes = columns * sizeof(float);
  std::vector<float> product(columns), sum(columns);
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::fill(product, 0);
    for (int64_t term = 0; term < terms; ++term) {
      float factor = left[row * terms + term];
      for (int64_t column = 0; column < columns; ++column)
        product[column] += factor * right[term * columns + column];
    }
    std::memcpy(sum.data(), base + row * rowBytes, rowBytes);
    for (int64_t column = 0; column < columns; ++column)
      sum[column] += product[column] * scale;
    std::memcpy(to + row * rowBytes, sum.data(), rowBytes);
  }
}

} // namespace onnxc::numeric
