// A kernel's arguments in the form that the driver takes.
#pragma once

#include "runtime/driver/Gpu.h"
#include "runtime/format/KernelAbi.h"
#include "runtime/format/Model.h"

#include <cstdint>
#include <cuda.h>
#include <span>
#include <vector>

namespace onnxc::cuda {

/// The dynamic shared memory of a launch of this many blocks.
uint32_t sharedBytesOf(const format::KernelCallT &kernel, uint64_t blocks, const Gpu &gpu);

class Parameters {
public:
  /// `values` must outlive it. Throws Failure if the driver refuses a tensor map.
  Parameters(std::span<uint64_t> values, std::span<const host::TensorMap> tensorMaps);
  Parameters(const Parameters &) = delete;
  Parameters &operator=(const Parameters &) = delete;

  void **data() { return pointers.data(); }

private:
  std::vector<CUtensorMap> encoded;
  std::vector<void *> pointers;
};

} // namespace onnxc::cuda
