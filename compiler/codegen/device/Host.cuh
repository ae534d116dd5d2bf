// CUDA's built-in names, for a kernel that runs on the CPU.
#pragma once

#include "runtime/format/KernelAbi.h"

#define __launch_bounds__(...)

namespace onnxc::host {

static __thread Thread *self;

#define threadIdx (::onnxc::host::self->threadIdx)
#define blockIdx (::onnxc::host::self->blockIdx)
#define blockDim (::onnxc::host::self->blockDim)
#define gridDim (::onnxc::host::self->gridDim)

// Other threads run meanwhile, so these set `self` again afterwards.
static inline bool barrier(unsigned id, unsigned count = 0, bool flag = false) {
  Thread *thread = self;
  flag = thread->barrier(thread, id, count, flag);
  self = thread;
  return flag;
}
static inline void yield() {
  Thread *thread = self;
  thread->yield(thread);
  self = thread;
}

__attribute__((noinline, cold)) static inline void fault(const char *what) {
  self->fault(self, what);
}

/// The CPU would not mind, but the GPU does.
static inline void requireAligned(const void *address, unsigned long bytes) {
  if (reinterpret_cast<unsigned long>(address) & (bytes - 1))
    fault("it accesses a misaligned address");
}

/// Tensor cores see a store to shared memory only after a fence.
static inline void noteStore(const void *address, unsigned bytes) {
  Thread *thread = self;
  unsigned long offset = (unsigned long)address - (unsigned long)thread->shared;
  if (offset < (unsigned long)thread->sharedStride)
    thread->noteStore(thread, offset, bytes);
}

/// What each lane of the warp gave, by lane. It stays valid until the next call but one begins.
template <typename T>
__attribute__((noinline)) static const T *gatherWarp(const T &mine) {
  static_assert(sizeof(T) <= kMaxExchangeBytes);
  T *values = reinterpret_cast<T *>(self->exchange[self->numExchanges++ % 2]);
  __builtin_memcpy(values + self->rank % kLanes, &mine, sizeof(T));
  barrier(kWarpBarrier);
  return values;
}

/// Converts to whatever the kernel's parameter is.
struct Argument {
  void *value;
  template <typename T>
  operator T() const {
    return *static_cast<T *>(value);
  }
};

} // namespace onnxc::host
