// A ring of stages in shared memory, and the one thread that keeps it full through the copy engine.
#pragma once

#include "TensorCopy.cuh"
#include "TmaShape.h"

namespace onnxc::tma {

ONNXC_DEVICE SharedAddress sharedAt(u32 byte) { return sharedAddress(sharedMemory<char>()) + byte; }

/// A place in the ring.
template <Shape S>
struct Ring {
  u32 stage = 0, parity = 0, leftSlot = 0;

  static ONNXC_METHOD PhaseBarrier barrierAt(u32 i) {
    return {sharedAt(S.barriersStart() + 8 * i)};
  }
  static ONNXC_METHOD PhaseBarrier full(u32 stage) { return barrierAt(stage); }
  static ONNXC_METHOD PhaseBarrier empty(u32 stage) { return barrierAt(S.stages + stage); }
  /// Two more are the consumers' own.
  static ONNXC_METHOD PhaseBarrier spare(u32 i) { return barrierAt(2 * S.stages + i); }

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
  ONNXC_METHOD void nextBox() { leftSlot = leftSlot + 1 == S.leftSlots ? 0 : leftSlot + 1; }
  ONNXC_METHOD void skip(u32 boxes) {
    stage += boxes * S.taps;
    parity ^= stage / S.stages % 2;
    stage %= S.stages;
    leftSlot = (leftSlot + boxes) % S.leftSlots;
  }
};

/// A block's part of the product: each of its tiles takes the left boxes from `firstBox` on.
struct Work {
  u32 tiles, firstBox, boxes;
};

/// The copies are functions (tile, box, tap, address, barrier). It sees to its own `wait`.
template <Shape S>
ONNXC_DEVICE void produce(Work work, auto copyLeft, auto copyRight) {
  u32 share = S.multicast > 1 ? clusterRank() * (S.rightBytes() / S.multicast) : 0;
  auto open = [&](const Ring<S> &at, u32 tile, u32 box, u32 tap) ONNXC_LAMBDA {
    PhaseBarrier full = at.full(at.stage);
    full.arriveExpecting(S.rightBytes() + (tap == 0 ? S.boxRows * S.rowBytes : 0));
    copyRight(tile, work.firstBox + box, tap, at.right() + share, full.address);
  };
  u32 steps = work.boxes * S.taps, opened = S.early ? fn::min(steps, u32(S.stages)) : 0;
  ONNXC_UNROLL_BY(1)
  for (u32 step = 0; step < opened; ++step)
    open({step}, blockIdx.x, step / S.taps, step % S.taps);
  wait();

  Ring<S> ring;
  u32 tile = blockIdx.x;
  do {
    ONNXC_UNROLL_BY(1)
    for (u32 box = 0; box < work.boxes; ++box, ring.nextBox()) {
      ONNXC_UNROLL_BY(1)
      for (u32 tap = 0; tap < S.taps; ++tap, ring.nextStage()) {
        if (opened > 0) {
          --opened;
        } else {
          ring.empty(ring.stage).await(ring.parity ^ 1);
          open(ring, tile, box, tap);
        }
        if (tap == 0)
          copyLeft(tile, work.firstBox + box, 0, ring.left(), ring.full(ring.stage).address);
      }
    }
  } while (S.persistent && (tile += gridDim.x) < work.tiles);
  // The other block's consumers arrive at these barriers, which must last until they have.
  if constexpr (S.multicast > 1)
    for (int i = 0; i < S.stages; ++i, ring.nextStage())
      ring.empty(ring.stage).await(ring.parity ^ 1);
}

} // namespace onnxc::tma
