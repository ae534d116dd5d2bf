// The warp-specialized pipeline (sm_90a). One thread, the producer, keeps a ring of stages full
// through the copy engine. Up to three warpgroups, the consumers, multiply and finish the results.
//
// A kernel is one call of `run`. For a tile, a consumer calls `begin`; then for each step
// `acquire`, `issued` and `release`; and then `passTurn` and `end`.
#pragma once

#include "Mailbox.cuh"
#include "SplitF32.cuh"
#include "TmaRing.cuh"

namespace onnxc::tma {
using tile::laneNumber;

constexpr u32 kGroupWarps = kWarpgroupSize / kWarpSize, kSpareWarps = kGroupWarps - 1;

#ifdef ONNXC_HOST
ONNXC_DEVICE bool isElected() { return laneNumber() == 0; }
/// One lane speaks for its warp, whose lanes run apart on the host.
ONNXC_DEVICE void gatherLanes() { warpBarrier(); }
template <int Count>
ONNXC_DEVICE void keepRegisters() {}
template <int Count>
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
template <int Count>
ONNXC_DEVICE void keepRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}
template <int Count>
ONNXC_DEVICE void takeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}
#endif

ONNXC_DEVICE void arriveForWarp(PhaseBarrier barrier) {
  gatherLanes();
  if (laneNumber() == 0)
    barrier.arrive();
}

template <Shape S>
struct Consumer {
  u32 number;
  Ring<S> ring = {};
  u32 turnParity = number == 0, residentParity = 0, tap = 0, before = 0;

  ONNXC_METHOD void awaitTurn() {
    ring.turn(number).await(turnParity);
    turnParity ^= 1;
  }
  ONNXC_METHOD void giveTurn() const {
    arriveForWarp(ring.turn(number + 1 == S.consumers ? 0 : number + 1));
  }
  ONNXC_METHOD void free(u32 stage) const {
    if constexpr (S.multicast == 1)
      arriveForWarp(ring.empty(stage));
    else if (gatherLanes(); laneNumber() < S.multicast)
      ring.empty(stage).arriveAt(laneNumber());
  }
};

template <Shape S>
ONNXC_DEVICE void begin(Consumer<S> &consumer) {
  if constexpr (S.takesTurns())
    consumer.awaitTurn();
  if constexpr (S.residentCopied > 0) {
    consumer.ring.residentFull().await(consumer.residentParity);
    consumer.residentParity ^= 1;
  }
}

/// Gives the addresses of the step's left and right tiles.
template <Shape S>
ONNXC_DEVICE Array<i32, 2> acquire(Consumer<S> &consumer) {
  const Ring<S> &ring = consumer.ring;
  ring.full(ring.stage).await(ring.parity);
  if constexpr (S.splitsRight)
    ring.prepared(ring.stage).await(ring.parity);
  if constexpr (S.alternates)
    consumer.awaitTurn();
  return {i32(ring.left() + consumer.tap * S.tapBytes), i32(ring.right())};
}

template <Shape S>
ONNXC_DEVICE void issued(const Consumer<S> &consumer) {
  if constexpr (S.alternates)
    consumer.giveTurn();
}

/// With `StillRead`, the step's instructions go on as one group, and the stage before is freed.
template <bool StillRead, Shape S>
ONNXC_DEVICE void release(Consumer<S> &consumer, int step) {
  if constexpr (StillRead) {
    waitMmas<1>();
    if (step > 0)
      consumer.free(consumer.before);
    consumer.before = consumer.ring.stage;
  } else {
    consumer.free(consumer.ring.stage);
  }
  consumer.ring.nextStage();
  if (S.taps > 1 && ++consumer.tap == S.taps)
    consumer.tap = 0, consumer.ring.nextBox();
}

/// When all the steps that read the resident tiles have been started, and any such read has ended.
template <Shape S>
ONNXC_DEVICE void passTurn(const Consumer<S> &consumer) {
  if constexpr (S.takesTurns())
    consumer.giveTurn();
  if constexpr (S.residentCopied > 0 && S.persistent)
    arriveForWarp(consumer.ring.residentEmpty());
}

/// When all the instructions have ended.
template <bool StillRead, Shape S>
ONNXC_DEVICE void end(Consumer<S> &consumer, u32 boxes) {
  if constexpr (StillRead && S.persistent)
    consumer.free(consumer.before);
  if constexpr (S.takesTurns())
    consumer.ring.skip(boxes);
}

/// The work of the producer's spare warps.
template <Shape S>
ONNXC_DEVICE void splitStages(u32 tiles, const auto &copies) {
  constexpr u32 kHalf = S.rightBytes / 2, kRound = kSpareWarps * kWarpSize * kPackBytes;
  u32 own = (threadIdx.x % kWarpgroupSize - kWarpSize) * kPackBytes;
  Ring<S> ring;
  forEachTile<S>(tiles, 0, [&](u32 tile) ONNXC_LAMBDA {
    ONNXC_UNROLL_BY(1)
    for (int steps = copies.boxesOf(tile)[1] * S.taps; steps > 0; --steps, ring.nextStage()) {
      ring.full(ring.stage).await(ring.parity);
      // Each pack is loaded while the one before is split.
      const u32 *packs = sharedPointer<u32>(ring.right() + own);
      Array<u32, 4> next = load<4>(packs, own < kHalf);
      ONNXC_UNROLL
      for (u32 done = 0; done < kHalf; done += kRound) {
        tile::Pieces pieces = tile::split(next);
        if (u32 later = done + kRound; later < kHalf)
          next = load<4>(packs + later / 4, later + kRound <= kHalf || later + own < kHalf);
        bool exists = done + kRound <= kHalf || done + own < kHalf;
        store(sharedPointer<u32>(ring.right() + own + done), pieces.high, exists);
        store(sharedPointer<u32>(ring.right() + own + done + kHalf), pieces.low, exists);
      }
      publishToMmas();
      warpBarrier();
      arriveForWarp(ring.prepared(ring.stage));
    }
  });
}

template <Shape S>
ONNXC_DEVICE void openBarriers() {
  using Barriers = Ring<S>;
  u32 i = threadIdx.x;
  if (i < (S.stages > S.consumers ? S.stages : S.consumers)) {
    if (S.stages >= S.consumers || i < S.stages) {
      Barriers::full(i).init(1);
      Barriers::empty(i).init(kGroupWarps * S.sharers * S.multicast);
      if constexpr (S.splitsRight)
        Barriers::prepared(i).init(kSpareWarps);
    }
    if ((S.takesTurns() || S.alternates) && i < S.consumers)
      Barriers::turn(i).init(kGroupWarps);
    if (S.residentCopied > 0 && i == 0)
      Barriers::residentFull().init(1), Barriers::residentEmpty().init(kGroupWarps * S.sharers);
    publishBarriers();
  }
  if constexpr (S.split > 1) {
    Mailbox{Barriers::mailbox()}.open(S.partsBytes);
    Mailbox{Barriers::mailbox()}.awaitPeers();
  } else if constexpr (S.multicast > 1) {
    awaitClusterStart();
  } else {
    barrier();
  }
}

/// `consume(tile, warp, consumer)` gets the warp's number among those that share the tile.
template <Shape S>
ONNXC_DEVICE void run(u32 tiles, const auto &copies, auto prefetchMaps, auto consume) {
  constexpr u32 kProducerWarp = S.consumers * kGroupWarps;
  if (threadIdx.x == kProducerWarp * kWarpSize)
    prefetchMaps();
  openBarriers<S>();
  u32 warp = tile::warpNumber();
  if (warp >= kProducerWarp) {
    if constexpr (S.registers > 0)
      keepRegisters<(S.consumers > 2 ? 32 : 40)>();
    if (warp == kProducerWarp) {
      if (isElected())
        produce<S>(tiles, copies);
    } else if constexpr (S.splitsRight) {
      splitStages<S>(tiles, copies);
    }
  } else {
    if constexpr (S.registers > 0)
      takeRegisters<S.registers>();
    wait();
    Consumer<S> consumer = {warp / kGroupWarps};
    u32 first = S.takesTurns() ? consumer.number : 0;
    if (first > 0)
      consumer.ring.skip(copies.boxesOf(blockIdx.x)[1]);
    forEachTile<S, S.consumers / S.sharers>(tiles, first, [&](u32 tile) ONNXC_LAMBDA {
      consume(tile, warp % (S.sharers * kGroupWarps), consumer);
    });
  }
}

} // namespace onnxc::tma
