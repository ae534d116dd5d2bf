// How all the threads of a block bring a tile into shared memory.
#pragma once

#include "SplitF32.cuh"

namespace onnxc::tile {

/// Which of the operand's rows a row of the tile holds. They are shuffled so that the sums which
/// the tensor cores give to a lane are neighbours: its two rows, or four or eight of its columns.
enum class Order { Natural, Pairs, Fours, Eights };

struct Fill {
  /// The tile has this many rows for each tap, and each row `packs` packs.
  int rows, taps, packs;
  int rowBytes, panelBytes;
  int threads;
  Order order;
  /// Neighbouring threads take neighbouring rows, and not neighbouring packs.
  bool gathers;
};

template <Order How>
ONNXC_DEVICE u32 shuffled(u32 row) {
  return How == Order::Pairs    ? (row & ~15) | (row & 7) << 1 | (row & 8) >> 3
         : How == Order::Fours  ? (row & ~14) | (row & 6) << 1 | (row & 8) >> 2
         : How == Order::Eights ? (row & ~30) | (row & 6) << 2 | (row & 24) >> 2
                                : row;
}

template <Fill F>
ONNXC_DEVICE SharedAddress byteAt(SharedAddress tile, u32 row, u32 byte) {
  return tile + byte / F.rowBytes * F.panelBytes +
         swizzle<F.rowBytes>(row * F.rowBytes + byte % F.rowBytes);
}

/// Calls `visit(address, row, pack)` for this thread's packs of `Rows` rows.
template <Fill F, u32 Rows>
ONNXC_DEVICE void forEachPackOfRows(SharedAddress tile, auto visit) {
  constexpr u32 kThreads = F.threads, kPacks = F.packs;
  u32 thread = threadIdx.x % kThreads;
  if constexpr (F.gathers) {
    // Where a thread's packs are constants, so is most of the arithmetic on their positions.
    constexpr u32 kSharing = kThreads / Rows > 1 ? kThreads / Rows : 1;
    constexpr u32 kRowsAtOnce = kSharing > 1 ? Rows : kThreads;
    ONNXC_UNROLL_BY(1)
    for (u32 row = thread % kRowsAtOnce; row < Rows; row += kRowsAtOnce) {
      ONNXC_UNROLL
      for (u32 done = 0; done < kPacks; done += kSharing)
        if (u32 pack = done + thread / kRowsAtOnce; pack < kPacks && pack < done + kSharing)
          visit(byteAt<F>(tile, row, pack * kPackBytes), row, pack);
    }
  } else if constexpr (kThreads % (8 * kPacks) == 0) {
    SharedAddress own = byteAt<F>(tile, thread / kPacks, thread % kPacks * kPackBytes);
    ONNXC_UNROLL
    for (u32 done = 0; done < Rows; done += kThreads / kPacks)
      if (u32 row = done + thread / kPacks; done + kThreads / kPacks <= Rows || row < Rows)
        visit(own + done * F.rowBytes, row, thread % kPacks);
  } else {
    ONNXC_UNROLL
    for (u32 done = 0; done < Rows * kPacks; done += kThreads) {
      u32 row = kThreads % kPacks ? (done + thread) / kPacks : done / kPacks + thread / kPacks;
      u32 pack = (done % kPacks + thread) % kPacks;
      if (done + kThreads <= Rows * kPacks || row < Rows)
        visit(byteAt<F>(tile, row, pack * kPackBytes), row, pack);
    }
  }
}

/// Calls `visit(address, row, tap, pack)` for this thread's packs. The row is the operand's.
template <Fill F>
ONNXC_DEVICE void forEachPack(SharedAddress tile, auto visit) {
  if constexpr (F.taps == 1 || F.rows * F.packs % F.threads == 0) {
    ONNXC_UNROLL
    for (int tap = 0; tap < F.taps; ++tap)
      forEachPackOfRows<F, F.rows>(tile + tap * F.rows * F.rowBytes,
                                   [&](SharedAddress at, u32 row, u32 pack) ONNXC_LAMBDA {
                                     visit(at, shuffled<F.order>(row), tap, pack);
                                   });
  } else {
    forEachPackOfRows<F, F.taps * F.rows>(
        tile, [&](SharedAddress at, u32 row, u32 pack)
                  ONNXC_LAMBDA { visit(at, shuffled<F.order>(row % F.rows), row / F.rows, pack); });
  }
}

/// Calls `visit(address, row, 0, pack, indexOf(row))` for this thread's packs, of rows that are
/// found through an index in memory. The lanes that share rows share out their indices, and load
/// them all before the first copy needs one.
template <Fill F>
ONNXC_DEVICE void forEachIndexedPack(SharedAddress tile, auto indexOf, auto visit) {
  constexpr u32 kPacks = F.packs, kAll = F.rows * kPacks, kRounds = (kAll - 1) / F.threads + 1;
  constexpr u32 kSharers = (kPacks | kWarpSize) & -(kPacks | kWarpSize);
  u32 thread = threadIdx.x % F.threads;
  auto rowIn = [&](u32 round) ONNXC_LAMBDA {
    return F.threads % kPacks ? (round * F.threads + thread) / kPacks
                              : round * (F.threads / kPacks) + thread / kPacks;
  };
  decltype(indexOf(0)) indices[(kRounds - 1) / kSharers + 1];
  ONNXC_UNROLL
  for (u32 done = 0; done < kRounds; done += kSharers)
    indices[done / kSharers] =
        indexOf(shuffled<F.order>(fn::min(rowIn(done + thread % kSharers), u32(F.rows - 1))));
  ONNXC_UNROLL
  for (u32 round = 0; round < kRounds; ++round) {
    auto index =
        shuffle(indices[round / kSharers], laneNumber() / kSharers * kSharers + round % kSharers);
    u32 row = rowIn(round), pack = (round * F.threads % kPacks + thread) % kPacks;
    // Eight rows on, the swizzle repeats.
    SharedAddress at = F.threads % (8 * kPacks) == 0
                           ? byteAt<F>(tile, rowIn(0), pack * kPackBytes) +
                                 round * (F.threads / kPacks) * F.rowBytes
                           : byteAt<F>(tile, row, pack * kPackBytes);
    if ((round + 1) * F.threads <= kAll || row < F.rows)
      visit(at, shuffled<F.order>(row), 0, pack, index);
  }
}

/// That a warp has met a rare case.
struct Flag {
  bool isRaised = false;
};
ONNXC_DEVICE void raiseIf(Flag &flag, bool condition) { flag.isRaised |= condition; }

/// The same packs as `forEachIndexedPack`, in little code.
template <Fill F>
ONNXC_DEVICE void forEachPackIfRaised(const Flag &flag, SharedAddress tile, auto visit) {
  if (!warpAny(flag.isRaised))
    return;
  ONNXC_UNROLL_BY(1)
  for (u32 i = threadIdx.x % F.threads; i < F.rows * F.packs; i += F.threads)
    visit(byteAt<F>(tile, i / F.packs, i % F.packs * kPackBytes), shuffled<F.order>(i / F.packs), 0,
          i % F.packs);
}

/// Calls `visit(address, row, run)` for each of the `Runs` runs of `RunBytes` in the operand's rows
/// from `first` up to `end`. Work starts at `FirstThread`, so operands with few such rows go to
/// different warps, whose loads are in flight together.
template <Fill F, u32 Runs, int RunBytes, int FirstThread>
ONNXC_DEVICE void forEachRunOfRows(SharedAddress tile, int first, int end, auto visit) {
  static_assert(F.order == Order::Natural || F.order == Order::Eights, "it is its own inverse");
  int own = (threadIdx.x + F.threads - FirstThread) % F.threads;
  for (int i = fn::max(first, 0) * Runs + own; i < fn::min(end, F.rows) * int(Runs); i += F.threads)
    visit(byteAt<F>(tile, shuffled<F.order>(i / Runs), i % Runs * RunBytes), i / Runs, i % Runs);
}

/// What a pipeline asks to be done about a pack. Generated code hands it on to `copyPack`.
enum Action {
  kCopy,
  /// Bring it into the L2 cache.
  kPrefetch,
  /// Only work out where it is, so that little of that is left to do after the wait.
  kLocate,
};

template <bool ThroughL1, typename T, typename Index>
ONNXC_DEVICE void copyPack(int action, SharedAddress to, const T *buffer, Index offset, bool mask) {
  if (action == kCopy)
    copyAsync<ThroughL1>(to, buffer + offset, mask);
  else if (action == kPrefetch)
    prefetch(buffer + offset, mask);
#ifndef ONNXC_HOST
  else
    asm volatile("" : : "l"(buffer + offset), "r"(u32(mask)));
#endif
}

/// An index of -1 gives zeros, and a lower one leaves the pack alone.
template <typename T, typename Index>
ONNXC_DEVICE void copyIndexedPack(int action, SharedAddress to, const T *buffer, Index offset,
                                  Index index, bool exists) {
  bool writes = index >= -1 || !exists, reads = exists && index >= 0;
#if !defined(ONNXC_HOST) && ONNXC_SM >= 80
  // In a branch, each copy would work out its base addresses again.
  if (action == kCopy) {
    asm volatile("{ .reg .pred p, skip; setp.ne.u32 p, %2, 0; setp.eq.u32 skip, %3, 0;"
                 "@p cp.async.cg.shared.global [%0], [%1], 16, skip; }"
                 :
                 : "r"(to), "l"(buffer + offset), "r"(u32(writes)), "r"(u32(reads))
                 : "memory");
    return;
  }
#endif
  if (writes)
    copyPack<false>(action, to, buffer, offset, reads);
}

ONNXC_DEVICE void clearPack(SharedAddress at) { store(sharedPointer<u32>(at), Array<u32, 4>{}); }

template <typename T, typename Scalar>
ONNXC_DEVICE Array<Scalar, kPackBytes / sizeof(T)> readPack(SharedAddress from) {
  return castEach<Scalar>(load<kPackBytes / sizeof(T)>(sharedPointer<T>(from)));
}

template <typename T, typename Scalar, typename... More>
ONNXC_DEVICE void writeRun(SharedAddress to, Scalar first, More... more) {
  store(sharedPointer<T>(to), Array<Scalar, 1 + sizeof...(more)>{first, more...});
}

/// Tensor cores would cut off what was copied, and that bias adds up from layer to layer.
ONNXC_DEVICE void roundPackToTF32(SharedAddress at) {
  Array<f32, 4> x = readPack<f32, f32>(at);
  writeRun<u32>(at, toTF32(x[0]).bits, toTF32(x[1]).bits, toTF32(x[2]).bits, toTF32(x[3]).bits);
}

} // namespace onnxc::tile
