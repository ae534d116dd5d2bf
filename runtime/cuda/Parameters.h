// A kernel's arguments in the form that the driver takes.
#pragma once

#include "runtime/host/KernelAbi.h"

#include <cstdint>
#include <cuda.h>
#include <span>
#include <vector>

namespace onnxc::cuda {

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
