// A ring of stages in shared memory, and the one thread that keeps it full through the copy engine.
#pragma once

#include "TensorCopy.cuh"

namespace onnxc::tma {

/// A stage has right tiles, which may be weights, and left ones. The steps of `taps` taps share one
/// left box, which each reads from a later row on. Resident tiles stay for all of a tile's steps.
struct Shape {
  /// Of warpgroups. If fewer than all share a tile they take turns, and one multiplies while the
  /// other stores.
  int consumers, sharers;
  /// The block has its multiprocessor to itself, and stays for many tiles. Any other block takes
  /// one tile, and is small enough to start while the kernel before still runs.
  bool persistent;
  /// What each consumer has when the producer's warpgroup has given up its own; or 0 for a producer
  /// that is only a warp.
  int registers;
  /// Blocks with the same right tiles, each of which loads a share of them for all.
  int multicast;
  /// Blocks that share a tile's steps, and the bytes that each then gets from all.
  int split, partsBytes;
  int stages, taps;
  /// So many that one is free whenever the stage of its first tap is.
  int leftSlots;
  int leftStart, leftBytes, tapBytes, rightStart, rightBytes, barriersStart;
  /// The bytes that the copies bring.
  int residentCopied, leftCopied, rightCopied;
  /// The right tiles may be read before `wait`.
  bool early;
  /// The left tiles are those of the step before, so there is one more step.
  bool leftLags;
  /// The producer's other warps split the right tiles into pieces, in both halves of their slot.
  bool splitsRight;
  /// Later tiles have fewer steps.
  bool shrinks;
  /// The sharers start their instructions in turn, so that one's softmax meets another's products.
  bool alternates;

  constexpr bool takesTurns() const { return consumers > sharers; }
};

/// A place in the ring.
template <Shape S>
struct Ring {
  u32 stage = 0, parity = 0, leftSlot = 0;

  static ONNXC_METHOD PhaseBarrier barrierAt(u32 i) { return {sharedAt(S.barriersStart + 8 * i)}; }
  static ONNXC_METHOD PhaseBarrier turn(u32 consumer) { return barrierAt(consumer); }
  static ONNXC_METHOD SharedAddress mailbox() { return barrierAt(3).address; }
  static ONNXC_METHOD PhaseBarrier residentFull() { return barrierAt(4); }
  static ONNXC_METHOD PhaseBarrier residentEmpty() { return barrierAt(5); }
  static ONNXC_METHOD PhaseBarrier full(u32 stage) { return barrierAt(6 + stage); }
  static ONNXC_METHOD PhaseBarrier empty(u32 stage) { return full(S.stages + stage); }
  static ONNXC_METHOD PhaseBarrier prepared(u32 stage) { return full(2 * S.stages + stage); }

  ONNXC_METHOD SharedAddress left() const {
    return sharedAt(S.leftStart + (S.taps == 1 ? stage : leftSlot) * S.leftBytes);
  }
  ONNXC_METHOD SharedAddress right() const { return sharedAt(S.rightStart + stage * S.rightBytes); }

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

/// Calls `take(tile)` for the block's tiles: every `Step`-th, from number `first` on. Where tiles
/// shrink, the blocks take every other round in reverse, and so end together.
template <Shape S, int Step = 1>
ONNXC_DEVICE void forEachTile(u32 tiles, u32 first, auto take) {
  if constexpr (!S.persistent) {
    take(blockIdx.x);
  } else {
    ONNXC_UNROLL_BY(1)
    for (u32 round = first;; round += Step) {
      u32 tile =
          round * gridDim.x + (S.shrinks && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (tile >= tiles)
        break;
      take(tile);
    }
  }
}

/// `boxesOf(tile)` gives the first box of a tile's steps, and how many it has. The copies are
/// functions (tile, box, tap, address, barrier).
template <typename Boxes, typename Resident, typename Left, typename Right>
struct Copies {
  Boxes boxesOf;
  Resident resident;
  Left left;
  Right right;
};
ONNXC_DEVICE auto copiesOf(auto boxes, auto resident, auto left, auto right) {
  return Copies<decltype(boxes), decltype(resident), decltype(left), decltype(right)>{
      boxes, resident, left, right};
}

/// It sees to its own `wait`.
template <Shape S>
ONNXC_DEVICE void produce(u32 tiles, const auto &copies) {
  auto hasLeft = [](u32 box, u32 tap) ONNXC_LAMBDA { return S.leftLags ? box > 0 : tap == 0; };
  auto open = [&](const Ring<S> &at, u32 tile, u32 box, u32 tap) ONNXC_LAMBDA {
    auto boxes = copies.boxesOf(tile);
    bool hasRight = !S.leftLags || box < u32(boxes[1]);
    PhaseBarrier full = at.full(at.stage);
    full.arriveExpecting((hasRight ? S.rightCopied : 0) + (hasLeft(box, tap) ? S.leftCopied : 0));
    if (hasRight)
      copies.right(tile, boxes[0] + box, tap, at.right(), full.address);
  };
  u32 opened = S.early ? fn::min(copies.boxesOf(blockIdx.x)[1] * S.taps, S.stages) : 0;
  ONNXC_UNROLL_BY(1)
  for (u32 step = 0; step < opened; ++step)
    open({step}, blockIdx.x, step / S.taps, step % S.taps);
  wait();

  Ring<S> ring;
  u32 residentParity = 1;
  forEachTile<S>(tiles, 0, [&](u32 tile) ONNXC_LAMBDA {
    auto boxes = copies.boxesOf(tile);
    ONNXC_UNROLL_BY(1)
    for (u32 box = 0; box < u32(boxes[1]) + S.leftLags; ++box, ring.nextBox()) {
      ONNXC_UNROLL_BY(1)
      for (u32 tap = 0; tap < S.taps; ++tap, ring.nextStage()) {
        if (opened > 0) {
          --opened;
        } else {
          ring.empty(ring.stage).await(ring.parity ^ 1);
          open(ring, tile, box, tap);
        }
        if (hasLeft(box, tap))
          copies.left(tile, boxes[0] + box - S.leftLags, 0, ring.left(),
                      ring.full(ring.stage).address);
      }
      // The first stage need not wait for the end of the tile before.
      if (S.residentCopied > 0 && box == 0) {
        ring.residentEmpty().await(residentParity);
        residentParity ^= 1;
        ring.residentFull().arriveExpecting(S.residentCopied);
        copies.resident(tile, 0, 0, sharedAt(0), ring.residentFull().address);
      }
    }
  });
  // The other block's consumers arrive at these barriers, which must last until they have.
  if constexpr (S.multicast > 1)
    for (int i = 0; i < S.stages; ++i, ring.nextStage())
      ring.empty(ring.stage).await(ring.parity ^ 1);
}

} // namespace onnxc::tma
