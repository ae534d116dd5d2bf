// Tiles in shared memory: their addresses, their layout, and asynchronous copies into them (sm_80).
#pragma once

#include "Prelude.cuh"

namespace onnxc {

/// A byte address in the block's shared memory.
using SharedAddress = u32;

/// A tile moves in packs: 16 bytes, or 8 narrow floats.
constexpr int kPackBytes = 16;
constexpr int kPack = 8;

/// Where a byte of a tile with rows of 32, 64 or 128 bytes is kept, so that 8 rows' packs fall in
/// different banks. The tile starts at a multiple of 8 rows' bytes. It is the tensor cores' own
/// layout.
template <int RowBytes>
ONNXC_DEVICE SharedAddress swizzle(SharedAddress address) {
  static_assert(RowBytes == 32 || RowBytes == 64 || RowBytes == 128);
  return address ^ (address >> 3 & (RowBytes - kPackBytes));
}

#ifdef ONNXC_HOST

ONNXC_DEVICE SharedAddress sharedAddress(const void *pointer) {
  return static_cast<const char *>(pointer) - host::self->shared;
}
template <typename T>
ONNXC_DEVICE T *sharedPointer(SharedAddress address) {
  return sharedMemory<T>(address);
}

template <bool InL1 = false>
ONNXC_DEVICE void copyAsync(SharedAddress to, const void *from, bool mask = true) {
  host::requireAligned(sharedPointer<u32>(to), kPackBytes);
  Array<u32, 4> pack = load<4>(static_cast<const u32 *>(from), mask);
  host::self->startCopy(host::self, to, &pack);
}
ONNXC_DEVICE void commitCopies() { host::self->commitCopies(host::self); }
template <int Pending>
ONNXC_DEVICE void waitCopies() {
  host::self->waitCopies(host::self, Pending);
}

#else

ONNXC_DEVICE SharedAddress sharedAddress(const void *pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}
template <typename T>
ONNXC_DEVICE T *sharedPointer(SharedAddress address) {
  return static_cast<T *>(__cvta_shared_to_generic(address));
}

/// Starts to copy a pack from global memory; or, unless `mask`, to write zeros with no access.
/// `InL1` is for data that the multiprocessor will read again.
template <bool InL1 = false>
ONNXC_DEVICE void copyAsync(SharedAddress to, const void *from, bool mask = true) {
#define ONNXC_COPY(level)                                                                          \
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0;"                                       \
               "cp.async." level ".shared.global [%0], [%1], 16, skip; }"                          \
               :                                                                                   \
               : "r"(to), "l"(from), "r"(u32(mask))                                                \
               : "memory")
  if constexpr (InL1)
    ONNXC_COPY("ca");
  else
    ONNXC_COPY("cg");
#undef ONNXC_COPY
}

/// Closes a group of this thread's copies. It may be empty.
ONNXC_DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

/// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
ONNXC_DEVICE void waitCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

#endif

} // namespace onnxc
