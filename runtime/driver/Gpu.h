#pragma once

#include "runtime/driver/Driver.h"

#include <mutex>
#include <onnxc/runtime.h>

namespace onnxc::cuda {

/// One device. Its properties are read once, and it lives as long as the process.
class Gpu {
public:
  /// `device` may be ONNXC_DEFAULT_DEVICE. Throws Failure with ONNXC_NO_DEVICE.
  static const Gpu &get(int device);
  /// How often any device's properties have been read.
  static uint64_t propertyQueries();

  /// Makes the device's primary context current in this thread, until the scope ends.
  class Scope {
  public:
    explicit Scope(const Gpu &gpu);
    ~Scope();
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
  };

  int ordinal;
  onnxc_gpu_info info{};
  /// The most that a kernel may ask for.
  uint32_t sharedBytesPerBlock = 0, blocksPerCluster = 1;
  /// 13020 for CUDA 13.2.
  uint32_t driverVersion = 0;

private:
  explicit Gpu(int ordinal);

  CUdevice device = 0;
  /// Made on first use, since it takes time and memory that describing a GPU does not need.
  mutable CUcontext context = nullptr;
  mutable std::once_flag retained;
};

} // namespace onnxc::cuda
