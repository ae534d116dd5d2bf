// A matrix product or convolution whose operands come through the copy engine (sm_90a).
//
// One thread, the producer, keeps a ring of stages full. One or two warpgroups, the consumers,
// multiply and then finish the results. A kernel is one call of `run`.
#pragma once

#include "Mailbox.cuh"
#include "TmaRing.cuh"
#include "WarpgroupMma.cuh"

namespace onnxc::tma {

constexpr u32 kGroupWarps = kWarpgroupSize / kWarpSize;

#ifdef ONNXC_HOST
ONNXC_DEVICE bool isElected() { return threadIdx.x % kWarpSize == 0; }
/// One lane speaks for its warp, whose lanes run apart on the host.
ONNXC_DEVICE void gatherLanes() { warpBarrier(); }
ONNXC_DEVICE void giveRegisters() {}
ONNXC_DEVICE void takeRegisters() {}
#else
/// True in one lane of the warp.
ONNXC_DEVICE bool isElected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected;
}
ONNXC_DEVICE void gatherLanes() {}
// Each of three warpgroups starts with 168.
ONNXC_DEVICE void giveRegisters() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
ONNXC_DEVICE void takeRegisters() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }
#endif

template <typename T, Shape S>
struct Consumer {
  static constexpr int kMmaBytes = 32;
  static constexpr bool kTakesTurns = S.consumers() > S.rowGroups;

  u32 number, boxes;
  u32 lane = threadIdx.x % kWarpSize, turnParity = number ^ 1;
  u32 firstRow = S.rowGroups > 1 ? number *(S.rows / S.rowGroups) : 0;
  Ring<S> ring = {};
  Array<f32, S.columns / 2> sums[S.slabs()];

  /// Ends a phase when the other consumer has started the last step of its tile.
  static ONNXC_METHOD PhaseBarrier turn(u32 consumer) { return Ring<S>::spare(consumer); }
  static ONNXC_METHOD Mailbox mailbox() { return {Ring<S>::spare(0).address}; }

  ONNXC_METHOD void pin() {
    ONNXC_UNROLL
    for (int slab = 0; slab < S.slabs(); ++slab)
      pinSums(sums[slab]);
  }

  ONNXC_METHOD void release(u32 stage) const {
    gatherLanes();
    if (S.multicast == 1 && lane == 0)
      ring.empty(stage).arrive();
    if (S.multicast > 1 && lane < S.multicast)
      ring.empty(stage).arriveAt(lane);
  }

  ONNXC_METHOD void addStage(u32 tap) {
    using Operand = TileOperand<S.rowBytes>;
    SharedAddress left = ring.left() + (firstRow + tap * S.rowsPerTap) * S.rowBytes;
    beginMmas();
    ONNXC_UNROLL
    for (u32 byte = 0; byte < S.rowBytes; byte += kMmaBytes) {
      ONNXC_UNROLL
      for (u32 slab = 0; slab < S.slabs(); ++slab)
        warpgroupMma<T>(sums[slab], Operand{left, slab * Shape::kSlabRows * S.rowBytes + byte},
                        Operand{ring.right(), byte});
    }
    commitMmas();
  }

  ONNXC_METHOD void multiply() {
    // A first step that overwrote them would keep their registers taken during the tile before.
    ONNXC_UNROLL
    for (int slab = 0; slab < S.slabs(); ++slab)
      sums[slab] = {};
    pin();
    if constexpr (kTakesTurns)
      turn(number).await(turnParity);
    turnParity ^= 1;
    u32 before = 0;
    ONNXC_UNROLL_BY(1)
    for (u32 step = 0, tap = 0; step < boxes * S.taps; ++step, ring.nextStage()) {
      ring.full(ring.stage).await(ring.parity);
      addStage(tap);
      waitMmas<1>();
      if (step > 0)
        release(before);
      before = ring.stage;
      if (S.taps > 1 && ++tap == S.taps)
        tap = 0, ring.nextBox();
    }
    gatherLanes();
    if (kTakesTurns && lane == 0)
      turn(number ^ 1).arrive();
    waitMmas<0>();
    pin();
    if constexpr (S.persistent)
      release(before);
    if constexpr (kTakesTurns)
      ring.skip(boxes);
    if constexpr (S.split > 1)
      addParts();
  }

  /// Leaves the block's own columns, summed over the cluster, as the first of `sums`. Each thread
  /// sends to the same thread of the other blocks, so the parts stay in the order of the registers.
  ONNXC_METHOD void addParts() {
    constexpr int kOwnGroups = S.ownColumns() / 8;
    auto partAt = [](u32 part, int slab, int group) ONNXC_LAMBDA {
      u32 line = (part * S.slabs() + slab) * kOwnGroups + group;
      return sharedAt(S.partsStart() +
                      (line * S.consumers() * kWarpgroupSize + threadIdx.x) * kPackBytes);
    };
    ONNXC_UNROLL
    for (int i = 0; i < S.slabs() * S.columns / 8; ++i) {
      int slab = i / (S.columns / 8), group = i % (S.columns / 8);
      const f32 *four = &sums[slab][4 * group];
      mailbox().send(group / kOwnGroups, partAt(clusterRank(), slab, group % kOwnGroups),
                     Array<f32, 4>{four[0], four[1], four[2], four[3]});
    }
    mailbox().receive();
    ONNXC_UNROLL
    for (int i = 0; i < S.slabs() * kOwnGroups * S.split; ++i) {
      int part = i % S.split, group = i / S.split % kOwnGroups, slab = i / S.split / kOwnGroups;
      Array<f32, 4> more = load<4>(sharedPointer<f32>(partAt(part, slab, group)));
      ONNXC_UNROLL
      for (int j = 0; j < 4; ++j)
        sums[slab][4 * group + j] = part == 0 ? more[j] : sums[slab][4 * group + j] + more[j];
    }
  }

  ONNXC_METHOD void run(u32 tiles, auto takeTile) {
    u32 tile = blockIdx.x,
        warpRow = firstRow + threadIdx.x / kWarpSize % kGroupWarps * Shape::kWarpRows;
    if constexpr (!S.persistent) {
      takeTile(tile, warpRow, *this);
    } else {
      if (kTakesTurns && number == 1)
        tile += gridDim.x, ring.skip(boxes);
      for (; tile < tiles; tile += gridDim.x * (kTakesTurns ? 2 : 1))
        takeTile(tile, warpRow, *this);
    }
  }
};

ONNXC_DEVICE void multiply(auto &consumer) { consumer.multiply(); }

/// Where a warp keeps a sum of its chunk. Neither its stores nor its loads meet in a bank.
template <Shape S>
ONNXC_DEVICE f32 *chunkAt(u32 row, u32 column) {
  constexpr u32 kWidth = S.chunkColumns(), kBanks = 32;
  u32 line = kWidth < kBanks ? row / (kBanks / kWidth) : row;
  u32 flip = kWidth > kBanks ? column / kBanks : line % 2;
  u32 place = row * kWidth + (column ^ line * 8 % (kWidth < kBanks ? kWidth : kBanks) ^ flip * 4);
  return sharedPointer<f32>(
      sharedAt(S.chunksStart() + threadIdx.x / kWarpSize * S.chunkBytes() + place * sizeof(f32)));
}

/// Hands one chunk of the warp's rows of a slab to `sumsAt`, in place of the chunk before.
template <int Slab, int Chunk, typename T, Shape S>
ONNXC_DEVICE void spill(const Consumer<T, S> &consumer) {
  const f32 *own = &consumer.sums[Slab][Chunk * S.chunkColumns() / 2];
  warpBarrier();
  ONNXC_UNROLL
  for (int i = 0; i < S.chunkColumns() / 4; ++i)
    store(chunkAt<S>(consumer.lane / 4 + i % 2 * 8, i / 2 * 8 + consumer.lane % 4 * 2),
          Array<f32, 2>{own[2 * i], own[2 * i + 1]});
  warpBarrier();
}

/// Four neighbouring sums of the warp's chunk.
template <Shape S>
ONNXC_DEVICE Array<f32, 4> sumsAt(u32 row, u32 column) {
  return load<4>(chunkAt<S>(row, column));
}

template <typename T, Shape S>
ONNXC_DEVICE void openBarriers() {
  if (threadIdx.x < S.stages) {
    Ring<S>::full(threadIdx.x).init(1);
    Ring<S>::empty(threadIdx.x).init(kGroupWarps * S.rowGroups * S.multicast);
    if (S.persistent && threadIdx.x < S.consumers())
      Consumer<T, S>::turn(threadIdx.x).init(kGroupWarps);
    publishBarriers();
  }
  if constexpr (S.split > 1) {
    Consumer<T, S>::mailbox().open(S.partsBytes());
    Consumer<T, S>::mailbox().awaitPeers();
  } else if constexpr (S.multicast > 1) {
    awaitClusterStart();
  } else {
    barrier();
  }
}

/// `Work` and `produce` explain the numbers and the copies. `takeTile(tile, row, consumer)` calls
/// `multiply`, and then `spill` for each chunk. Its warp has the 16 rows from `row` on, and the
/// same of each further slab.
template <typename T, Shape S>
ONNXC_DEVICE void run(const TensorMap *left, const TensorMap *right, u32 tiles, u32 firstBox,
                      u32 boxes, auto copyLeft, auto copyRight, auto takeTile) {
  constexpr u32 kProducerWarp = S.consumers() * kGroupWarps;
  if (threadIdx.x == kProducerWarp * kWarpSize)
    prefetchMap(right), prefetchMap(left);
  openBarriers<T, S>();
  // Through a shuffle, the compiler knows that the number is the same in the whole warp.
  u32 warp = shuffle(threadIdx.x / kWarpSize, 0);
  if (warp >= kProducerWarp) {
    if constexpr (S.persistent)
      giveRegisters();
    if (warp == kProducerWarp && isElected())
      produce<S>({tiles, firstBox, boxes}, copyLeft, copyRight);
  } else {
    if constexpr (S.persistent)
      takeRegisters();
    wait();
    Consumer<T, S>{warp / kGroupWarps, boxes}.run(tiles, takeTile);
  }
}

} // namespace onnxc::tma
