// How a scheduled kernel uses the GPU, which decides what it does for the kernels beside it.
#pragma once

namespace onnxc::schedules {

enum class Pattern {
  Other,
  /// Ordinary cores multiply a matrix by a few vectors.
  Gemv,
  /// Ordinary cores read an input in overlapping windows.
  Window,
  TensorGemv,
  TileProgram,
};

} // namespace onnxc::schedules
