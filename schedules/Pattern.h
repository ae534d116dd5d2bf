// How a scheduled kernel uses the GPU, which decides what it does for the kernels beside it.
#pragma once

namespace onnxc::schedules {

class Schedule;

enum class Pattern {
  Other,
  /// Ordinary cores multiply a matrix by a few vectors.
  Gemv,
  /// Ordinary cores read an input in overlapping windows.
  Window,
  TensorGemv,
  TileProgram,
};

/// It follows from the kernel and the directives, so a rule's schedule keeps it in a file.
Pattern patternOf(const Schedule &schedule);

} // namespace onnxc::schedules
