#include "runtime/host/Elements.h"

#include <bit>
#include <cmath>

namespace onnxc::host {
namespace {

struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// A baseline x86-64 build converts f16 in software, which is far slower than a look-up.
const std::vector<float> &halfValues() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
    return values;
  }();
  return table;
}

} // namespace

template <typename T>
void Elements::load(int64_t first, int64_t stride, int64_t count, T *to) const {
  auto read = [&](const auto *from, auto widen) {
    for (int64_t i = 0; i < count; ++i)
      to[i] = static_cast<T>(widen(from[first + i * stride]));
  };
  auto same = [](auto value) { return value; };
  switch (type) {
  case format::ElementType::F16:
    return read(reinterpret_cast<uint16_t *>(data),
                [table = halfValues().data()](uint16_t bits) { return table[bits]; });
  case format::ElementType::BF16:
    return read(reinterpret_cast<BFloat16 *>(data),
                [](BFloat16 x) { return static_cast<float>(x); });
  case format::ElementType::F32:
    return read(reinterpret_cast<float *>(data), same);
  default:
    return read(reinterpret_cast<double *>(data), same);
  }
}

template <typename T>
void Elements::store(int64_t first, int64_t stride, int64_t count, const T *from) const {
  auto write = [&]<typename Stored>(Stored *to) {
    for (int64_t i = 0; i < count; ++i)
      to[first + i * stride] = static_cast<Stored>(from[i]);
  };
  switch (type) {
  case format::ElementType::F16:
    return write(reinterpret_cast<_Float16 *>(data));
  case format::ElementType::BF16:
    return write(reinterpret_cast<BFloat16 *>(data));
  case format::ElementType::F32:
    return write(reinterpret_cast<float *>(data));
  default:
    return write(reinterpret_cast<double *>(data));
  }
}

template void Elements::load(int64_t, int64_t, int64_t, float *) const;
template void Elements::load(int64_t, int64_t, int64_t, double *) const;
template void Elements::store(int64_t, int64_t, int64_t, const float *) const;
template void Elements::store(int64_t, int64_t, int64_t, const double *) const;

} // namespace onnxc::host
