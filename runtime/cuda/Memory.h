// Device memory. All of it is made and freed inside a Gpu::Scope.
#pragma once

#include "runtime/cuda/Gpu.h"

#include <vector>

namespace onnxc::cuda {

struct FreeOnDevice {
  void operator()(std::byte *data) const { driver().cuMemFree(toDevice(data)); }
};
using Allocation = std::unique_ptr<std::byte, FreeOnDevice>;

/// `purpose` completes "N bytes for ...". Zero bytes give null.
Allocation allocate(uint64_t bytes, std::string_view purpose);

/// In either direction, in order with `stream`. Returns when it is done.
void copyAndWait(void *to, const void *from, uint64_t bytes, CUstream stream);

/// A reserved address range whose memory grows in place, so that graphs which use it stay valid.
class Region {
public:
  Region(const Gpu &gpu, const char *purpose) : gpu(gpu), purpose(purpose) {}
  ~Region();
  Region(const Region &) = delete;
  Region &operator=(const Region &) = delete;

  /// The new memory is zero. `stream` is idle, and is used to clear it.
  void growTo(uint64_t wanted, CUstream stream);

  /// Null while the size is 0.
  std::byte *data() const { return fromDevice(start); }
  uint64_t size() const { return mapped; }

private:
  const Gpu &gpu;
  const char *purpose;
  CUdeviceptr start = 0;
  size_t granularity = 0, reserved = 0, mapped = 0;
  /// The size of each mapping, in the order of their addresses.
  std::vector<size_t> pieces;
};

} // namespace onnxc::cuda
