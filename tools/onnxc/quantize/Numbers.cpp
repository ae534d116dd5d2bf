#include "tools/onnxc/quantize/Numbers.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace onnxc::quantize {
using importer::DataType;

bool isQuantizable(DataType type) {
  return type == DataType::Float32 || type == DataType::Float16 || type == DataType::BFloat16;
}

static float widen(uint16_t bits, DataType type) {
  return type == DataType::Float16 ? static_cast<float>(std::bit_cast<_Float16>(bits))
                                   : std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Drops that many bits, rounding to the even neighbour.
static uint32_t shorten(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint16_t narrow(float x, DataType type) {
  return type == DataType::Float16 ? std::bit_cast<uint16_t>(static_cast<_Float16>(x))
                                   : shorten(std::bit_cast<uint32_t>(x), 16);
}

void appendFloats(std::vector<float> &values, DataType type, std::span<const std::byte> bytes) {
  size_t first = values.size(), count = bytes.size() / importer::bytesOf(type);
  values.resize(first + count);
  if (type == DataType::Float32) {
    std::ranges::copy(bytes, reinterpret_cast<std::byte *>(values.data() + first));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, &bytes[2 * i], sizeof(bits));
    values[first + i] = widen(bits, type);
  }
}

std::vector<std::byte> bytesOfFloats(std::span<const float> values, DataType type) {
  std::vector<uint16_t> halves;
  if (type != DataType::Float32)
    for (float value : values)
      halves.push_back(narrow(value, type));
  std::span<const std::byte> bytes =
      type == DataType::Float32 ? std::as_bytes(values) : std::as_bytes(std::span(halves));
  return {bytes.begin(), bytes.end()};
}

float roundScale(double scale, DataType type) {
  // Its reciprocal and its product with another must be normal numbers too.
  constexpr double kLeastScale = 1e-18;
  auto wide = static_cast<float>(std::max(scale, kLeastScale));
  if (type == DataType::Float32)
    return wide;
  uint16_t bits = narrow(wide, type);
  return widen(widen(bits, type) < wide ? bits + 1 : bits, type);
}

static constexpr int kBitsLostInFp8 = 23 - 3;
static constexpr float kLeastNormalFp8 = 0x1p-6, kLeastFp8 = 0x1p-9;

float roundToFp8(float x) {
  float magnitude = std::min(std::abs(x), kLargestFp8);
  uint32_t bits = shorten(std::bit_cast<uint32_t>(magnitude), kBitsLostInFp8) << kBitsLostInFp8;
  return std::copysign(magnitude < kLeastNormalFp8
                           ? roundAndClamp(magnitude / kLeastFp8, 0, 8) * kLeastFp8
                           : std::bit_cast<float>(bits),
                       x);
}

uint8_t encodeFp8(float x) {
  constexpr int kBiasChange = (127 - 7) << 3;
  float magnitude = std::abs(roundToFp8(x));
  uint32_t code = magnitude < kLeastNormalFp8
                      ? static_cast<uint32_t>(magnitude / kLeastFp8)
                      : (std::bit_cast<uint32_t>(magnitude) >> kBitsLostInFp8) - kBiasChange;
  return code | (std::signbit(x) ? 0x80 : 0);
}

} // namespace onnxc::quantize
