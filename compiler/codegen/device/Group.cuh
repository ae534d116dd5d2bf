// A counting sort into tiles of one group each, as routine.group describes it.
#pragma once

#include "Scan.cuh"

namespace onnxc {

/// Every block counts all the keys, which is quicker than waiting for other blocks, and then places
/// its own share of them. A thread looks after one group at a time.
template <int Threads, int Rows, typename Index, typename Element>
ONNXC_DEVICE void groupIntoTiles(i64 *places, Index count, Index choices, Index groups, Index tiles,
                                 Index blocks, Element element) {
  constexpr int kAtOnce = 8, kWarps = Threads / kWarpSize;
  i64 *sources = places + count, *owners = sources + tiles * Rows;
  // The scan has the first words. What is not to be counted goes to one more counter.
  int *earlier = sharedMemory<int>() + kWarps, *totals = earlier + Threads + 1;
  int *firstTiles = totals + Threads + 1, *lastOwner = firstTiles + Threads;
  int thread = threadIdx.x, lane = thread % kWarpSize, live = 0;
  Index block = blockIdx.x, share = (count + blocks - 1) / blocks;
  Index start = block * share, end = fn::min(start + share, count);

  for (Index low = 0; low < groups; low += Threads) {
    auto slotOf = [&](Index position) ONNXC_LAMBDA { return u32(element(position) - low); };
    earlier[thread] = totals[thread] = 0;
    barrier();
    for (Index first = thread; first < count; first += kAtOnce * Threads) {
      u32 slots[kAtOnce];
      ONNXC_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        slots[i] = slotOf(fn::min(first + i * Threads, count - 1));
      ONNXC_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        Index position = first + i * Threads;
        takeSlot((position < start ? earlier : totals) +
                 (position < count ? fn::min<u32>(slots[i], Threads) : Threads));
      }
    }
    barrier();
    int total = totals[thread] += earlier[thread], own = (total + Rows - 1) / Rows;
    Array<int, 2> others = Scan<Threads, Threads, 1, 1, false, false>::across(own);
    firstTiles[thread] = live + others[0];
    live += others[1];
    if (own > 0 && others[0] + own == others[1])
      *lastOwner = int(low) + thread;
    barrier();

    // Few of these loops have a second round, and longer code would only take longer to fetch.
    ONNXC_UNROLL_BY(1)
    for (Index position = start + thread; position < end; position += Threads) {
      if (u32 slot = slotOf(position); slot < Threads) {
        Index place = Index(firstTiles[slot]) * Rows + takeSlot(earlier + slot);
        places[position] = place;
        sources[place] = position / choices;
      }
    }
    ONNXC_UNROLL_BY(1)
    for (Index slot = thread / kWarpSize * blocks + block;
         slot < fn::min<Index>(groups - low, Threads); slot += kWarps * blocks) {
      Index first = firstTiles[slot], used = (totals[slot] + Rows - 1) / Rows;
      ONNXC_UNROLL_BY(1)
      for (Index row = totals[slot] + lane; row < used * Rows; row += kWarpSize)
        sources[first * Rows + row] = -1;
      ONNXC_UNROLL_BY(1)
      for (Index tile = lane; tile < used; tile += kWarpSize)
        owners[first + tile] = low + slot;
    }
    barrier();
  }

  Index rank = block * Threads + thread;
  ONNXC_UNROLL_BY(1)
  for (Index row = Index(live) * Rows + rank; row < tiles * Rows; row += blocks * Threads)
    sources[row] = -1;
  ONNXC_UNROLL_BY(1)
  for (Index tile = live + rank; tile <= tiles; tile += blocks * Threads)
    owners[tile] = tile < tiles ? *lastOwner : live;
}

} // namespace onnxc
