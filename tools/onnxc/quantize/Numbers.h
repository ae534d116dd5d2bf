// Floats and codes in bulk.
#pragma once

#include "compiler/onnx/model/Model.h"

namespace onnxc::quantize {

/// float32, float16 or bfloat16: what can be quantized.
bool isQuantizable(importer::DataType type);

/// `type` is one of those, here and below.
void appendFloats(std::vector<float> &values, importer::DataType type,
                  std::span<const std::byte> bytes);
std::vector<std::byte> bytesOfFloats(std::span<const float> values, importer::DataType type);

/// The least positive value of the type that is not below `scale`, so that no code overflows.
float roundScale(double scale, importer::DataType type);

/// Rounds to the even neighbour, and saturates.
inline float roundAndClamp(float x, float least, float largest) {
  constexpr float kNoFraction = 3 << 22;
  return std::min(std::max(x, least), largest) + kNoFraction - kNoFraction;
}

constexpr float kLargestFp8 = 448;
/// The nearest float8e4m3fn to a finite number, with saturation.
uint8_t encodeFp8(float x);
float roundToFp8(float x);

} // namespace onnxc::quantize
