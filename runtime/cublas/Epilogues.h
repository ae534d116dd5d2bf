// A product's bias and activation as a pass of their own, for when cuBLASLt's would lose NaN. It is
// PTX that the driver compiles, so it serves any model.bin on any GPU.
#pragma once

#include "runtime/driver/Driver.h"
#include "runtime/executor/Problem.h"

#include <map>

namespace onnxc::cublas {

/// Works in place on a result of [batch, rows, columns], whose rows are dense.
class EpiloguePass {
public:
  /// `bias` is ignored if the pass adds none.
  void enqueue(std::byte *y, const std::byte *bias, CUstream stream) const;

private:
  friend class Epilogues;

  CUfunction function = nullptr;
  /// A thread takes one vector. The strides are in bytes.
  uint32_t vectors = 0, vectorsPerRow = 0, rows = 0;
  uint64_t rowStride = 0, batchStride = 0;
};

/// Loads each kernel when it is first needed. It must outlive its passes.
class Epilogues {
public:
  /// `y` is of f16, bf16 or f32, and not empty. The residual is ignored. Throws Failure.
  EpiloguePass passFor(const runtime::Epilogue &epilogue, const runtime::Operand &y);

private:
  /// By their PTX.
  std::map<std::string, cuda::Owned<CUmodule>> modules;
};

} // namespace onnxc::cublas
