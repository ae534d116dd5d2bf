// Tiles in shared memory: their addresses, their layout, and asynchronous copies into them.
#pragma once

#include "Prelude.cuh"

namespace onnxc {

/// A byte address in the block's shared memory.
using SharedAddress = u32;

/// A tile moves in packs.
constexpr int kPackBytes = 16;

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

template <bool ThroughL1 = false>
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
/// Before sm_80 the copy is done at once.
template <bool ThroughL1 = false>
ONNXC_DEVICE void copyAsync(SharedAddress to, const void *from, bool mask = true) {
#if ONNXC_SM < 80
  store(sharedPointer<u32>(to), load<4>(static_cast<const u32 *>(from), mask));
#else
#define ONNXC_COPY(cache)                                                                          \
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0;"                                       \
               "cp.async." cache ".shared.global [%0], [%1], 16, skip; }"                          \
               :                                                                                   \
               : "r"(to), "l"(from), "r"(u32(mask))                                                \
               : "memory")
  if constexpr (ThroughL1)
    ONNXC_COPY("ca");
  else
    ONNXC_COPY("cg");
#undef ONNXC_COPY
#endif
}

/// Closes a group of this thread's copies. It may be empty.
ONNXC_DEVICE void commitCopies() {
#if ONNXC_SM >= 80
  asm volatile("cp.async.commit_group;" : : : "memory");
#endif
}

/// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
ONNXC_DEVICE void waitCopies() {
#if ONNXC_SM >= 80
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
#endif
}

#endif

ONNXC_DEVICE SharedAddress sharedAt(u32 byte) { return sharedAddress(sharedMemory<char>()) + byte; }

/// A place in a swizzled tile. Rows that are longer than `RowBytes` go on in the next panel.
template <typename T, int RowBytes, int PanelBytes>
struct SharedOperand {
  using Element = T;
  static constexpr int kRowBytes = RowBytes;

  /// The unswizzled address of the first element is their sum. A constant `offset` costs nothing.
  SharedAddress start;
  u32 offset = 0;

  ONNXC_METHOD SharedOperand at(u32 row, u32 byte) const {
    return {start, offset + byte / RowBytes * PanelBytes + row * RowBytes + byte % RowBytes};
  }
  /// Swizzled, of a byte that is in the same panel. Adding whole groups of 8 rows keeps it right.
  ONNXC_METHOD SharedAddress addressOf(u32 row, u32 byte) const {
    return swizzle<RowBytes>(start + offset + row * RowBytes + byte);
  }
};

} // namespace onnxc
