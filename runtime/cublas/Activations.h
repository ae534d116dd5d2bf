// A product's activation as a pass of its own, for when cuBLASLt's would turn NaN into 0. It is PTX
// that the driver compiles, so it serves any model.bin on any GPU.
#pragma once

#include "runtime/cuda/Driver.h"
#include "runtime/executor/Problem.h"

#include <map>

namespace onnxc::cublas {

/// Applies an activation in place to a result of [batch, rows, columns], whose rows are dense.
class ActivationPass {
public:
  void enqueue(std::byte *y, CUstream stream) const;

private:
  friend class Activations;

  CUfunction function = nullptr;
  /// A thread takes one vector. The strides are in bytes.
  uint32_t vectors = 0, vectorsPerRow = 0, rows = 0;
  uint64_t rowStride = 0, batchStride = 0;
};

/// Loads each kernel when it is first needed. It must outlive its passes.
class Activations {
public:
  /// `y` is of f16, bf16 or f32, and not empty. Throws Failure.
  ActivationPass passFor(format::Activation activation, const runtime::Operand &y);

private:
  /// By their PTX.
  std::map<std::string, cuda::Owned<CUmodule>> modules;
};

} // namespace onnxc::cublas
