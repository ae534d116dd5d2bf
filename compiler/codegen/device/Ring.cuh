// The multistage pipeline: a ring of stages that all threads fill, by cp.async or through
// registers.
//
// A kernel calls `open`, `wait` and `start`; and then, for each step, `acquire` and `refill`.
#pragma once

#include "TileFill.cuh"

namespace onnxc::ring {
using tile::Action;

struct Shape {
  int stages, start, stageBytes;
  bool warpgroups;
  /// The loads before the wait, and those after it, are all copies.
  bool copiesEarly, copiesLate;
};

/// `early` and `late` are functions (action, stage, step) that start a stage's loads; the first
/// may run before the wait. `append` and `prepare` are functions (stage, step) that finish it,
/// before and after this thread's copies are in. A stage is given by its address.
template <typename Early, typename Late, typename Append, typename Prepare>
struct Fills {
  Early early;
  Late late;
  Append append;
  Prepare prepare;
};
ONNXC_DEVICE auto fillsOf(auto early, auto late, auto append, auto prepare) {
  return Fills<decltype(early), decltype(late), decltype(append), decltype(prepare)>{
      early, late, append, prepare};
}

template <Shape S, typename AnyFills>
struct Ring {
  AnyFills fills;
  int steps;
  u32 stage = 0, before = 0;

  static ONNXC_METHOD SharedAddress addressOf(u32 stage) {
    return sharedAt(S.start + stage * S.stageBytes);
  }
  ONNXC_METHOD void fill(u32 stage, int step) const {
    fills.early(tile::kCopy, addressOf(stage), step);
    fills.late(tile::kCopy, addressOf(stage), step);
  }
};

template <Shape S, bool OnlyCopies>
ONNXC_DEVICE void forFirstSteps(auto visit) {
  // Loads through registers are only in flight together if they are unrolled.
  constexpr int kUnroll = !OnlyCopies || S.stages <= 4 ? S.stages : 1;
  ONNXC_UNROLL_BY(kUnroll)
  for (int step = 0; step < S.stages; ++step)
    visit(step);
}

/// Does what can be done before the wait. Of `sharers` blocks with the same weights, this is number
/// `sharer`. Between them they bring what does not fit in the stages into the L2 cache.
template <Shape S, typename AnyFills>
ONNXC_DEVICE auto open(AnyFills fills, int steps, int sharer, int sharers) {
  Ring<S, AnyFills> ring = {fills, steps};
  forFirstSteps<S, S.copiesEarly>([&](int step) ONNXC_LAMBDA {
    if (step < steps)
      fills.early(tile::kCopy, ring.addressOf(step), step);
  });
  if (S.copiesEarly && sharers > 0) {
    ONNXC_UNROLL_BY(1)
    for (int step = S.stages + sharer; step < steps; step += sharers)
      fills.early(tile::kPrefetch, 0, step);
  }
  if constexpr (S.copiesLate)
    fills.late(tile::kLocate, 0, 0);
  return ring;
}

template <Shape S, typename AnyFills>
ONNXC_DEVICE void start(const Ring<S, AnyFills> &ring) {
  forFirstSteps<S, S.copiesLate>([&](int step) ONNXC_LAMBDA {
    if (step < ring.steps)
      ring.fills.late(tile::kCopy, ring.addressOf(step), step);
    commitCopies();
  });
}

/// Waits until the step's stage is whole, and gives its address. `prepareOthers` is for the tiles
/// that were copied before the first step.
template <Shape S, typename AnyFills>
ONNXC_DEVICE SharedAddress acquire(const Ring<S, AnyFills> &ring, int step, auto prepareOthers) {
  if (S.stages == 1 && step > 0) {
    barrier();
    ring.fill(0, step);
    commitCopies();
  }
  ring.fills.append(ring.addressOf(ring.stage), step);
  if (step == 0) {
    waitCopies<S.stages - 1>();
    prepareOthers();
  } else {
    waitCopies<(S.stages > 2 ? S.stages - 2 : 0)>();
  }
  ring.fills.prepare(ring.addressOf(ring.stage), step);
  if constexpr (S.warpgroups)
    publishToMmas();
  barrier();
  return ring.addressOf(ring.stage);
}

/// Fills the stage of the step before again. With `StillRead`, that step's instructions may not
/// have ended, and this step's are one group.
template <bool StillRead, Shape S, typename AnyFills>
ONNXC_DEVICE void refill(Ring<S, AnyFills> &ring, int step) {
  if (S.stages > 1 && step > 0) {
    if (int next = step - 1 + S.stages; ring.steps > S.stages && next < ring.steps) {
      if constexpr (StillRead) {
        waitMmas<1>();
        barrier();
      }
      ring.fill(ring.before, next);
    }
    commitCopies();
  }
  ring.before = ring.stage;
  ring.stage = ring.stage + 1 == S.stages ? 0 : ring.stage + 1;
}

} // namespace onnxc::ring
