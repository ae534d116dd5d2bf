// Device memory. All of it is made and freed inside a Gpu::Scope.
#pragma once

#include "runtime/driver/Gpu.h"

#include <functional>

namespace onnxc::cuda {

struct FreeOnDevice {
  void operator()(std::byte *data) const { driver().cuMemFree(toDevice(data)); }
};
using Allocation = std::unique_ptr<std::byte, FreeOnDevice>;

/// `purpose` completes "N bytes for ...". Zero bytes give null.
Allocation allocate(uint64_t bytes, std::string_view purpose);

/// In either direction, in order with `stream`. Returns when it is done.
void copyAndWait(void *to, const void *from, uint64_t bytes, CUstream stream);

/// Scratch memory that grows. It does so in place, within a reserved range of addresses a few times
/// its size, and beyond that maps the same memory into a larger range too. Where the GPU refuses
/// such a range, as virtual GPUs may, it is an ordinary allocation that a larger one replaces.
class Region {
public:
  Region(const Gpu &gpu, const char *purpose) : gpu(gpu), purpose(purpose) {}
  Region(const Region &) = delete;
  Region &operator=(const Region &) = delete;

  /// `data` may change, and each byte then keeps its value or is zero. `stream` is idle, and is
  /// used to clear memory. `waitForRuns` is called before any is given up.
  void growTo(uint64_t wanted, CUstream stream, const std::function<void()> &waitForRuns);

  /// Null while the size is 0.
  std::byte *data() const { return memory.get(); }
  uint64_t size() const { return bytes; }
  /// Keeps the present addresses usable, however the region grows.
  const std::shared_ptr<std::byte> &hold() const { return memory; }

private:
  class Range;

  /// False if the driver refuses.
  bool growMapped(uint64_t wanted, CUstream stream);
  void reallocate(uint64_t wanted, CUstream stream, const std::function<void()> &waitForRuns);

  const Gpu &gpu;
  const char *purpose;
  std::shared_ptr<std::byte> memory;
  uint64_t bytes = 0;
  /// What `memory` lies in, unless that is an ordinary allocation.
  std::shared_ptr<Range> range;
  bool mayMap = true;
};

} // namespace onnxc::cuda
