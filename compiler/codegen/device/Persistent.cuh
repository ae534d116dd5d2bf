// A matrix product or convolution by blocks that stay for all their tiles (sm_90a).
//
// One thread, the producer, keeps a ring of stages full through the copy engine. Two warpgroups, the
// consumers, multiply and then finish the results. A kernel calls `prepare`, `wait` and `run`.
#pragma once

#include "PersistentShape.h"
#include "TensorCopy.cuh"
#include "WarpgroupMma.cuh"

namespace onnxc::persistent {

#ifdef ONNXC_HOST
ONNXC_DEVICE bool isElected() { return threadIdx.x % kWarpSize == 0; }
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
// Each of the three warpgroups starts with 168.
ONNXC_DEVICE void giveRegisters() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
ONNXC_DEVICE void takeRegisters() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }
#endif

ONNXC_DEVICE SharedAddress sharedAt(u32 byte) { return sharedAddress(sharedMemory<char>()) + byte; }

/// A place in the ring of stages.
template <Shape S>
struct Ring {
  u32 stage = 0, parity = 0, leftSlot = 0;

  static ONNXC_METHOD PhaseBarrier barrierAt(u32 i) { return {sharedAt(S.barriersStart() + 8 * i)}; }
  static ONNXC_METHOD PhaseBarrier full(u32 stage) { return barrierAt(stage); }
  static ONNXC_METHOD PhaseBarrier empty(u32 stage) { return barrierAt(S.stages + stage); }
  /// Ends a phase when the other consumer has started the last step of its tile.
  static ONNXC_METHOD PhaseBarrier turn(u32 consumer) { return barrierAt(2 * S.stages + consumer); }

  ONNXC_METHOD SharedAddress left() const {
    return sharedAt((S.taps == 1 ? stage : leftSlot) * S.leftBytes());
  }
  ONNXC_METHOD SharedAddress right() const {
    return sharedAt(S.rightStart() + stage * S.rightBytes());
  }

  ONNXC_METHOD void nextStage() {
    if (++stage == S.stages)
      stage = 0, parity ^= 1;
  }
  ONNXC_METHOD void nextBox() { leftSlot = leftSlot + 1 == S.leftSlots() ? 0 : leftSlot + 1; }
  ONNXC_METHOD void skipTile(u32 boxes) {
    stage += boxes * S.taps;
    parity ^= stage / S.stages % 2;
    stage %= S.stages;
    leftSlot = (leftSlot + boxes) % S.leftSlots();
  }
};

template <Shape S>
ONNXC_DEVICE void prepare(const TensorMap *left, const TensorMap *right) {
  constexpr int kWarps = kWarpgroupSize / kWarpSize;
  if (threadIdx.x == 0) {
    prefetchMap(left), prefetchMap(right);
    for (int stage = 0; stage < S.stages; ++stage) {
      Ring<S>::full(stage).init(1);
      Ring<S>::empty(stage).init(kWarps * S.rowGroups * S.cluster);
    }
    for (int consumer = 0; consumer < Shape::kConsumers; ++consumer)
      Ring<S>::turn(consumer).init(kWarps);
    publishBarriers();
  }
  if constexpr (S.cluster > 1)
    awaitClusterStart();
  else
    barrier();
}

template <Shape S>
ONNXC_DEVICE void produce(u32 tiles, u32 boxes, auto copyLeft, auto copyRight) {
  Ring<S> ring;
  u32 share = S.cluster > 1 ? clusterRank() * (S.rightBytes() / S.cluster) : 0;
  for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    ONNXC_UNROLL_BY(1)
    for (u32 box = 0; box < boxes; ++box, ring.nextBox()) {
      ONNXC_UNROLL_BY(1)
      for (u32 tap = 0; tap < S.taps; ++tap, ring.nextStage()) {
        PhaseBarrier full = ring.full(ring.stage);
        ring.empty(ring.stage).await(ring.parity ^ 1);
        full.arriveExpecting(S.rightBytes() + (tap == 0 ? S.boxRows * S.rowBytes : 0));
        if (tap == 0)
          copyLeft(tile, box, 0, ring.left(), full.address);
        copyRight(tile, box, tap, ring.right() + share, full.address);
      }
    }
  }
  // The other block's consumers arrive at these barriers, which must last until they have.
  if constexpr (S.cluster > 1)
    for (int i = 0; i < S.stages; ++i, ring.nextStage())
      ring.empty(ring.stage).await(ring.parity ^ 1);
}

/// Where a warp keeps a sum of its chunk. Neither its stores nor its loads meet in a bank.
template <Shape S>
ONNXC_DEVICE f32 *chunkAt(u32 row, u32 column) {
  u32 warp = threadIdx.x / kWarpSize - kWarpgroupSize / kWarpSize;
  u32 flip = S.chunkColumns() == 64 ? column / 32 : row % 2;
  u32 place = row * S.chunkColumns() + (column ^ row % 4 * 8 ^ flip * 4);
  return sharedPointer<f32>(sharedAt(S.chunksStart() + warp * S.chunkBytes() + place * sizeof(f32)));
}

/// Eight neighbouring sums of the warp's chunk.
template <Shape S>
ONNXC_DEVICE Array<f32, 8> sumsAt(u32 row, u32 column) {
  Array<f32, 4> low = load<4>(chunkAt<S>(row, column)), high = load<4>(chunkAt<S>(row, column + 4));
  return {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

template <typename T, Shape S>
struct Consumer {
  static constexpr int kMmaBytes = 32;
  static constexpr bool kTakesTurns = S.rowGroups == 1;

  u32 number, boxes;
  u32 turnParity = number ^ 1;
  u32 lane = threadIdx.x % kWarpSize;
  u32 firstRow = kTakesTurns ? 0 : number * (S.rows / S.rowGroups);
  Ring<S> ring = {};
  Array<f32, S.columns / 2> sums[S.slabs()];

  ONNXC_METHOD void pin() {
    ONNXC_UNROLL
    for (int slab = 0; slab < S.slabs(); ++slab)
      pinSums(sums[slab]);
  }

  /// One lane speaks for its warp, whose lanes run apart on the host.
  static ONNXC_METHOD void gatherLanes() {
#ifdef ONNXC_HOST
    warpBarrier();
#endif
  }

  ONNXC_METHOD void release(u32 stage) const {
    gatherLanes();
    if (S.cluster == 1 && lane == 0)
      ring.empty(stage).arrive();
    if (S.cluster > 1 && lane < S.cluster)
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
      ring.turn(number).await(turnParity);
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
      ring.turn(number ^ 1).arrive();
    waitMmas<0>();
    pin();
    release(before);
    if constexpr (kTakesTurns)
      ring.skipTile(boxes);
  }

  ONNXC_METHOD void run(u32 tiles, auto takeTile) {
    u32 tile = blockIdx.x;
    if (kTakesTurns && number == 1)
      tile += gridDim.x, ring.skipTile(boxes);
    for (; tile < tiles; tile += gridDim.x * (kTakesTurns ? 2 : 1))
      takeTile(tile, firstRow + threadIdx.x / kWarpSize % 4 * Shape::kWarpRows, *this);
  }
};

ONNXC_DEVICE void multiply(auto &consumer) { consumer.multiply(); }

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

/// A tile has `boxes` left boxes. The copies are functions (tile, box, tap, address, barrier).
/// `takeTile(tile, row, consumer)` calls `multiply`, and then `spill` for each chunk. The warp has the
/// 16 rows from `row` on, and the same of each further slab.
template <typename T, Shape S>
ONNXC_DEVICE void run(u32 tiles, u32 boxes, auto copyLeft, auto copyRight, auto takeTile) {
  // Through a shuffle, the compiler knows that the number is the same in the whole warp.
  u32 warp = shuffle(threadIdx.x / kWarpSize, 0), group = warp / (kWarpgroupSize / kWarpSize);
  if (group == 0) {
    giveRegisters();
    if (warp == 0 && isElected())
      produce<S>(tiles, boxes, copyLeft, copyRight);
  } else {
    takeRegisters();
    Consumer<T, S>{group - 1, boxes}.run(tiles, takeTile);
  }
}

} // namespace onnxc::persistent
