// A block's part of a matrix product or a convolution, on tensor cores (sm_80).
//
// A kernel calls `prepare`, `wait` and `multiply`, and then reads the result with `sumsAt`. Its
// operands are functions (action, address, row, step, tap, pack) that put one pack in shared
// memory.
#pragma once

#include "Mailbox.cuh"
#include "MatmulTiles.cuh"

namespace onnxc::matmul {

/// A warpgroup's part of the block's result.
template <typename T, Shape S>
struct Accumulator {
  static constexpr int kRows = S.rows / S.rowGroups, kColumns = S.columns / S.columnGroups;
  /// The instructions' first operand is cut into slabs of 64 rows; their second is taken whole.
  static constexpr int kSlabRows = 64, kMmaBytes = 32;
  static constexpr int kSlabs = (S.swapped ? kColumns : kRows) / kSlabRows;
  static constexpr int kWidth = S.swapped ? kRows : kColumns;

  // Through a shuffle, the compiler knows that the number is the same in the whole warp.
  u32 group = S.threads() > kWarpgroupSize ? shuffle(threadIdx.x / kWarpgroupSize, 0) : 0;
  u32 firstRow = group % S.rowGroups * kRows;
  u32 firstColumn = group / S.rowGroups % S.columnGroups * kColumns;
  u32 depthGroup = S.depthGroups > 1 ? group / (S.rowGroups * S.columnGroups) : 0;
  u32 lane = threadIdx.x % kWarpSize, warpRow = threadIdx.x / kWarpSize % 4 * 16;
  Array<f32, kWidth / 2> sums[kSlabs] = {};

  using Operand = TileOperand<S.rowBytes>;

  ONNXC_METHOD Array<u32, 4> fragments(Operand tile, u32 row, u32 pack) const {
    return loadFragments(
        swizzle<S.rowBytes>(tile.start + tile.offset + row * S.rowBytes + pack * kPackBytes));
  }

  ONNXC_METHOD void add(Operand first, Operand second) {
    if constexpr (S.warpgroups) {
      ONNXC_UNROLL
      for (int slab = 0; slab < kSlabs; ++slab)
        warpgroupMma<T>(sums[slab],
                        Operand{first.start, first.offset + slab * kSlabRows * S.rowBytes}, second);
    } else {
      Array<u32, 4> a[kSlabs];
      ONNXC_UNROLL
      for (int slab = 0; slab < kSlabs; ++slab)
        a[slab] = fragments(first, slab * kSlabRows + warpRow + lane % 16, lane / 16);
      ONNXC_UNROLL
      for (int n = 0; n < kWidth; n += 16) {
        Array<u32, 4> b = fragments(second, n + lane / 16 * 8 + lane % 8, lane / 8 % 2);
        ONNXC_UNROLL
        for (int slab = 0; slab < kSlabs; ++slab) {
          warpMma<T>(&sums[slab][n / 2], a[slab], b[0], b[1]);
          warpMma<T>(&sums[slab][n / 2 + 4], a[slab], b[2], b[3]);
        }
      }
    }
  }

  ONNXC_METHOD void addStage(u32 stage, auto skippedBy) {
    SharedAddress tiles = stageAt<S>(stage) + depthGroup * kMmaBytes;
    if constexpr (S.warpgroups)
      beginMmas();
    ONNXC_UNROLL
    for (u32 tap = 0; tap < S.taps; ++tap) {
      ONNXC_UNROLL
      for (u32 byte = 0; byte < S.rowBytes; byte += S.depthGroups * kMmaBytes) {
        Operand left{tiles + firstRow * S.rowBytes, u32(skippedBy(tap)) * S.rowBytes + byte};
        Operand right{tiles + firstColumn * S.rowBytes,
                      S.leftBytes() + tap * S.columns * S.rowBytes + byte};
        add(S.swapped ? right : left, S.swapped ? left : right);
      }
    }
    if constexpr (S.warpgroups)
      commitMmas();
  }

  ONNXC_METHOD void pin() {
    ONNXC_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab)
      pinSums(sums[slab]);
  }

  /// Calls `visit(row, column, values)` for each run of neighbouring columns that this lane has.
  ONNXC_METHOD void forEachRun(auto visit) const {
    ONNXC_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      u32 top = slab * kSlabRows + warpRow;
      ONNXC_UNROLL
      for (int i = 0; i < kWidth / (S.swapped ? 4 : 8); ++i) {
        if constexpr (S.swapped) {
          const f32 *s = &sums[slab][i / 2 * 4 + i % 2];
          visit(firstRow + i / 2 * 8 + lane % 4 * 2 + i % 2, firstColumn + top + lane / 4 * 2,
                Array<f32, 2>{s[0], s[2]});
        } else {
          const f32 *s = &sums[slab][i / 2 * 8 + i % 2 * 2];
          visit(firstRow + top + i % 2 * 8 + lane / 4, firstColumn + i / 2 * 16 + lane % 4 * 4,
                Array<f32, 4>{s[0], s[1], s[4], s[5]});
        }
      }
    }
  }
};

template <Shape S>
ONNXC_DEVICE SharedAddress resultAt(u32 part, u32 row, u32 column) {
  return stageAt<S>(0) + S.resultStart() +
         ((part * S.ownRows() + row) * S.pitch() + column) * sizeof(f32);
}

template <Shape S>
ONNXC_DEVICE Mailbox mailbox() {
  return {stageAt<S>(0) + S.resultEnd()};
}

/// Calls `visit(i)` for the steps that fill the stages at first.
template <Shape S, Fill How>
ONNXC_DEVICE void forFirstSteps(auto visit) {
  // Loads through registers are only in flight together if they are unrolled.
  constexpr int kUnroll = How >= Fill::Compute || S.stages <= 4 ? S.stages : 1;
  ONNXC_UNROLL_BY(kUnroll)
  for (int i = 0; i < S.stages; ++i)
    visit(i);
}

/// What can be done before the wait. The block takes `steps` steps, from `first` on.
///
/// Of `sharers` blocks with the same right operand, this is number `sharer`. Between them they
/// bring what does not fit in the stages into the L2 cache, unless `sharers` is 0.
template <Shape S>
ONNXC_DEVICE void prepare(int first, int steps, int sharer, int sharers, auto left, auto right) {
  if constexpr (S.split > 1) {
    int rows = fn::min(fn::max(S.rows - clusterRank() * S.ownRows(), 0), S.ownRows());
    mailbox<S>().open(S.parts() * rows * S.columns * sizeof(f32));
  }
  if constexpr (S.early) {
    forFirstSteps<S, S.right>([&](int i) ONNXC_LAMBDA {
      if (i < steps)
        visitRight<S>(right, kCopy, i, first + i);
    });
    if (S.right < Fill::Compute && sharers > 0) {
      ONNXC_UNROLL_BY(1)
      for (int i = S.stages + sharer; i < steps; i += sharers)
        visitRight<S>(right, kPrefetch, 0, first + i);
    }
  }
  if constexpr (S.left < Fill::Compute)
    visitLeft<S>(left, kLocate, 0, first);
  if constexpr (S.split > 1)
    mailbox<S>().awaitPeers();
}

/// Leaves the sums in the shared memory of the blocks that own their rows.
template <typename T, Shape S>
ONNXC_DEVICE void deliver(const Accumulator<T, S> &accumulator) {
  if constexpr (S.split > 1) {
    u32 part = clusterRank() * S.depthGroups + accumulator.depthGroup;
    accumulator.forEachRun([&](u32 row, u32 column, auto values) ONNXC_LAMBDA {
      mailbox<S>().send(row / S.ownRows(), resultAt<S>(part, row % S.ownRows(), column), values);
    });
    mailbox<S>().receive();
  } else {
    barrier();
    accumulator.forEachRun([&](u32 row, u32 column, auto values) ONNXC_LAMBDA {
      store(sharedPointer<f32>(resultAt<S>(accumulator.depthGroup, row, column)), values);
    });
    barrier();
  }
}

/// `skippedBy(tap)` is the row of the left tile at which the tap starts.
template <typename T, Shape S>
ONNXC_DEVICE void multiply(int first, int steps, auto left, auto right, auto rewriteLeft,
                           auto rewriteRight, auto skippedBy) {
  forFirstSteps<S, S.left>([&](int i) ONNXC_LAMBDA {
    if (i < steps) {
      if constexpr (!S.early)
        visitRight<S>(right, kCopy, i, first + i);
      visitLeft<S>(left, kCopy, i, first + i);
    }
    commitCopies();
  });

  Accumulator<T, S> accumulator;
  accumulator.pin();
  u32 stage = 0, before = 0;
  ONNXC_UNROLL_BY(1)
  for (int i = 0; i < steps; ++i) {
    if (i == 0)
      waitCopies<S.stages - 1>();
    else
      waitCopies<(S.stages > 2 ? S.stages - 2 : 0)>();
    if constexpr (S.left == Fill::Rewrite)
      visitLeft<S>(rewriteLeft, kCopy, stage, first + i);
    if constexpr (S.right == Fill::Rewrite)
      visitRight<S>(rewriteRight, kCopy, stage, first + i);
    constexpr bool kRounds = kIsSame<T, tf32>;
    auto roundPack = [](Action, SharedAddress at, auto...) ONNXC_LAMBDA { roundPackToTF32(at); };
    if constexpr (kRounds && S.left == Fill::Copy)
      visitLeft<S>(roundPack, kCopy, stage, 0);
    if constexpr (kRounds && S.right == Fill::Copy)
      visitRight<S>(roundPack, kCopy, stage, 0);
    if constexpr (S.warpgroups)
      publishToMmas();
    barrier();
    accumulator.addStage(stage, skippedBy);

    // While the tensor cores work on this stage, the one before is filled again.
    if (int next = i - 1 + S.stages; steps > S.stages && i > 0 && next < steps) {
      if constexpr (S.warpgroups) {
        waitMmas<1>();
        barrier();
      }
      visitRight<S>(right, kCopy, before, first + next);
      visitLeft<S>(left, kCopy, before, first + next);
    }
    if (i > 0)
      commitCopies();
    before = stage;
    stage = stage + 1 == S.stages ? 0 : stage + 1;
  }
  if constexpr (S.warpgroups)
    waitMmas<0>();
  accumulator.pin();
  deliver(accumulator);
}

/// `Width` neighbouring sums of one of the block's own rows.
template <Shape S, int Width>
ONNXC_DEVICE auto sumsAt(u32 row, u32 column) {
  Array<f32, Width> sums = load<Width>(sharedPointer<f32>(resultAt<S>(0, row, column)));
  ONNXC_UNROLL
  for (int part = 1; part < S.parts(); ++part) {
    Array<f32, Width> more = load<Width>(sharedPointer<f32>(resultAt<S>(part, row, column)));
    ONNXC_UNROLL
    for (int i = 0; i < Width; ++i)
      sums[i] += more[i];
  }
  if constexpr (Width == 1)
    return sums[0];
  else
    return sums;
}

} // namespace onnxc::matmul
