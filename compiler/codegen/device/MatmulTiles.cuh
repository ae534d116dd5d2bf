// A matrix product's operands on their way to shared memory.
#pragma once

#include "MatmulShape.h"
#include "WarpgroupMma.cuh"

namespace onnxc::matmul {

/// What a generated function is asked to do about a pack. It hands this on to `copyPack`.
enum Action {
  kCopy,
  /// Bring it into the L2 cache.
  kPrefetch,
  /// Only work out where it is, so that little of that is left to do after the wait.
  kLocate,
};

template <typename T, typename Index>
ONNXC_DEVICE void copyPack(int action, SharedAddress to, const T *buffer, Index offset, bool mask) {
  if (action == kCopy)
    copyAsync(to, buffer + offset, mask);
  else if (action == kPrefetch)
    prefetch(buffer + offset, mask);
#ifndef ONNXC_HOST
  else
    asm volatile("" : : "l"(buffer + offset), "r"(u32(mask)));
#endif
}

template <typename T>
ONNXC_DEVICE Array<f32, kPackBytes / sizeof(T)> readPack(SharedAddress from) {
  return castEach<f32>(load<kPackBytes / sizeof(T)>(sharedPointer<T>(from)));
}

template <typename T, typename... Floats>
ONNXC_DEVICE void writePack(SharedAddress to, Floats... values) {
  if constexpr (kIsSame<T, tf32>)
    store(sharedPointer<u32>(to), Array<u32, 4>{toTF32(values).bits...});
  else
    store(sharedPointer<T>(to), Array<f32, kPack>{values...});
}

/// Tensor cores would cut off what was copied, and that bias adds up from layer to layer.
ONNXC_DEVICE void roundPackToTF32(SharedAddress at) {
  Array<f32, 4> pack = readPack<f32>(at);
  writePack<tf32>(at, pack[0], pack[1], pack[2], pack[3]);
}

/// Calls `visit(address, row, pack)` for this thread's packs of a tile.
template <Shape S, Fill How, int Rows>
ONNXC_DEVICE void forEachPack(SharedAddress tile, auto visit) {
  constexpr u32 kThreads = S.threads(), kPacks = S.rowBytes / kPackBytes;
  u32 thread = threadIdx.x % kThreads;
  if constexpr (How == Fill::Gather) {
    // Where a thread's packs are constants, so is most of the arithmetic on their positions.
    constexpr u32 kSharing = kThreads / Rows > 1 ? kThreads / Rows : 1;
    constexpr u32 kRowsAtOnce = kSharing > 1 ? Rows : kThreads;
    ONNXC_UNROLL_BY(1)
    for (u32 row = thread % kRowsAtOnce; row < Rows; row += kRowsAtOnce) {
      ONNXC_UNROLL
      for (u32 done = 0; done < kPacks; done += kSharing)
        if (u32 pack = done + thread / kRowsAtOnce; pack < kPacks && pack < done + kSharing)
          visit(tile + swizzle<S.rowBytes>(row * S.rowBytes + pack * kPackBytes), row, pack);
    }
  } else {
    SharedAddress mine = tile + swizzle<S.rowBytes>(thread * kPackBytes);
    ONNXC_UNROLL
    for (u32 done = 0; done < Rows; done += kThreads / kPacks)
      if (u32 row = done + thread / kPacks; done + kThreads / kPacks <= Rows || row < Rows)
        visit(mine + done * S.rowBytes, row, thread % kPacks);
  }
}

/// Which column a row of the right tile holds. Each 16 are shuffled so that the sums which the
/// tensor cores give to a lane are of neighbouring columns.
template <Shape S>
ONNXC_DEVICE u32 columnAt(u32 row) {
  return S.swapped ? (row & ~15) | (row & 7) << 1 | (row & 8) >> 3
                   : (row & ~14) | (row & 6) << 1 | (row & 8) >> 2;
}

template <Shape S>
ONNXC_DEVICE SharedAddress stageAt(u32 stage) {
  return sharedAddress(sharedMemory<char>()) + stage * S.stageBytes();
}

template <Shape S>
ONNXC_DEVICE void visitLeft(auto function, Action action, u32 stage, int step) {
  forEachPack<S, S.left, S.rows + S.halo>(stageAt<S>(stage),
                                          [&](SharedAddress at, u32 row, u32 pack) ONNXC_LAMBDA {
                                            function(action, at, row, step, 0, pack);
                                          });
}

template <Shape S>
ONNXC_DEVICE void visitRight(auto function, Action action, u32 stage, int step) {
  SharedAddress tile = stageAt<S>(stage) + S.leftBytes();
  if constexpr (S.columns * S.rowBytes % (S.threads() * kPackBytes) == 0) {
    ONNXC_UNROLL
    for (int tap = 0; tap < S.taps; ++tap)
      forEachPack<S, S.right, S.columns>(tile + tap * S.columns * S.rowBytes,
                                         [&](SharedAddress at, u32 row, u32 pack) ONNXC_LAMBDA {
                                           function(action, at, columnAt<S>(row), step, tap, pack);
                                         });
  } else {
    forEachPack<S, S.right, S.taps * S.columns>(
        tile, [&](SharedAddress at, u32 row, u32 pack) ONNXC_LAMBDA {
          function(action, at, columnAt<S>(row % S.columns), step, row / S.columns, pack);
        });
  }
}

} // namespace onnxc::matmul
