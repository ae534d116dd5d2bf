// softmax(score(q * k)) * v on tensor cores (sm_80), without the scores ever reaching memory.
//
// A row is a query: a position, of one of the heads that share their keys. With many rows, warps
// take different rows and walk over the keys together. With few, as in decoding, the keys are split
// over the warps and over a cluster's blocks, so that all loads are in flight at once.
#pragma once

#include "AttentionSoftmax.cuh"

namespace onnxc::attention {

/// Queries, keys or values. The first `copied` rows are in `buffer`, with aligned packs at
/// `offset(row, feature)`; `compute(row, feature)` gives `width` f32 of any other row.
template <typename Offset, typename Compute>
struct Operand {
  const void *buffer;
  int copied;
  Offset offset;
  Compute compute;
};

/// What one block does for its rows.
template <typename T, Shape S>
struct Block {
  static constexpr int kThreads = S.rowWarps * S.keyWarps * kWarpSize;
  static constexpr int kRows = S.rowWarps * kWarpRows;
  static constexpr int kStepKeys = S.keyWarps * S.warpKeys;
  /// How many steps' copies start before the first is used.
  static constexpr int kAhead = S.stages > 1 ? S.stages - 1 : 1;
  /// Copies are tracked apart, so that the values may still be on their way during the softmax.
  static constexpr bool kValuesLag = S.stages == 1 && !S.early;
  static constexpr int kPartFloats = RunningSoftmax<S>::kPartFloats;

  using Queries = Tile<T, kRows, S.features, false>;
  using Keys = Tile<T, kStepKeys, S.features, true>;
  using Values = Tile<T, kStepKeys, S.valueFeatures, true>;

  int firstRow, rows, keys;
  f32 rate;
  int rank = S.cluster > 1 ? clusterRank() : 0;
  // Through a shuffle, the compiler knows that the number is the same in the whole warp.
  u32 warp = S.warpgroups ? shuffle(threadIdx.x / kWarpSize, 0) : threadIdx.x / kWarpSize;
  int warpRow = warp % S.rowWarps * kWarpRows;
  int keyWarp = S.keyWarps > 1 ? warp / S.rowWarps : 0;
  SharedAddress memory = sharedAddress(sharedMemory<char>());
  RunningSoftmax<S> softmax = {};

  ONNXC_METHOD int firstKey(int step) const { return (step * S.cluster + rank) * kStepKeys; }
  ONNXC_METHOD Keys keysOf(u32 step) const {
    return {memory + Queries::kBytes + step % S.stages * (Keys::kBytes + Values::kBytes)};
  }
  ONNXC_METHOD Values valuesOf(u32 step) const { return {keysOf(step).start + Keys::kBytes}; }
  /// If so, the cluster's first block is enough.
  ONNXC_METHOD bool isAlone() const { return S.cluster == 1 || keys <= kStepKeys; }

  ONNXC_METHOD void copyStep(int step, const auto &k, const auto &v) const {
    if (firstKey(step) < keys) {
      keysOf(step).template copy<kThreads>(k.buffer, k.offset, firstKey(step), k.copied, keys);
      if constexpr (kValuesLag)
        commitCopies();
      valuesOf(step).template copy<kThreads>(v.buffer, v.offset, firstKey(step), v.copied, keys);
    }
    commitCopies();
  }

  ONNXC_METHOD void startCopies(const auto &q, const auto &k, const auto &v) const {
    auto copyQueries = [&]() ONNXC_LAMBDA {
      wait();
      Queries{memory}.template copy<kThreads>(q.buffer, q.offset, firstRow, q.copied, rows);
    };
    if constexpr (!S.early)
      copyQueries();
    ONNXC_UNROLL
    for (int step = 0; step < kAhead; ++step)
      copyStep(step, k, v);
    if constexpr (S.early) {
      copyQueries();
      commitCopies();
    }
    Queries{memory}.template compute<kThreads, 0, S.width>(q.compute, firstRow, q.copied, rows);
  }

  template <int Pending>
  ONNXC_METHOD void awaitCopies() const {
    waitCopies<Pending>();
    if constexpr (S.warpgroups)
      publishToMmas();
    barrier();
  }

  /// Leaves the step's keys in shared memory.
  ONNXC_METHOD void finishLoading(int step, const auto &k, const auto &v) const {
    constexpr int kLastWarp = kThreads - kWarpSize,
                  kWarpBefore = kLastWarp ? kLastWarp - kWarpSize : 0;
    keysOf(step).template compute<kThreads, kLastWarp, S.width>(k.compute, firstKey(step), k.copied,
                                                                keys);
    valuesOf(step).template compute<kThreads, kWarpBefore, S.width>(v.compute, firstKey(step),
                                                                    v.copied, keys);
    awaitCopies<S.early ? 0 : kValuesLag ? 1 : kAhead - 1>();
    if constexpr (S.stages > 1)
      copyStep(step + kAhead, k, v);
  }

  /// Calls `visit(half, column, row, key)` for each 8 consecutive keys of this lane's scores. The
  /// row is one that exists.
  ONNXC_METHOD void forEachRun(int firstOfWarp, auto visit) const {
    int lane = laneOfThread();
    ONNXC_UNROLL
    for (int run = 0; run < S.warpKeys / 32; ++run) {
      ONNXC_UNROLL
      for (int half = 0; half < 2; ++half)
        visit(half, run * 8, fn::min(firstRow + warpRow + lane / 4 + 8 * half, rows - 1),
              firstOfWarp + run * 32 + lane % 4 * 8);
    }
  }

  ONNXC_METHOD void takeStep(int step, const auto &k, const auto &v, auto bias, auto score) {
    int keyInStep = keyWarp * S.warpKeys, firstOfWarp = firstKey(step) + keyInStep;
    // Where registers allow, the bias arrives together with the keys.
    constexpr bool kBiasFirst = S.warpKeys <= 64;
    Array<f32, 8> biases[S.warpKeys / 32][2];
    if constexpr (kBiasFirst)
      forEachRun(firstOfWarp, [&](int half, int column, int row, int key)
                                  ONNXC_LAMBDA { biases[column / 8][half] = bias(row, key); });
    finishLoading(step, k, v);

    Sums<S.warpKeys> scores;
    multiplyKeys<T, S>(scores, Queries{memory}, warpRow, keysOf(step), keyInStep);
    forEachRun(firstOfWarp, [&](int half, int column, int row, int key) ONNXC_LAMBDA {
      Array<f32, 8> run = kBiasFirst ? biases[column / 8][half] : bias(row, key);
      ONNXC_UNROLL
      for (int i = 0; i < 8; ++i) {
        f32 &value = scores[sumIndex(half, column + i)];
        value = score(row, fn::min(key + i, keys - 1), value, run[i]);
      }
    });
    if (keys % kStepKeys != 0 && firstOfWarp + S.warpKeys > keys)
      forEachRun(firstOfWarp, [&](int half, int column, int, int key) ONNXC_LAMBDA {
        ONNXC_UNROLL
        for (int i = 0; i < 8; ++i)
          if (key + i >= keys)
            scores[sumIndex(half, column + i)] = -kInfinity;
      });
    softmax.weigh(scores, rate, /*isFirst=*/keys <= S.cluster * kStepKeys);

    if constexpr (kValuesLag)
      awaitCopies<0>();
    multiplyValues<T, S>(softmax.sums, scores, valuesOf(step), keyInStep);
  }

  /// Calls `visit(row, feature)` for each `width` features of the block's rows, among `Blocks`
  /// blocks.
  template <int Blocks>
  ONNXC_METHOD void forEachOutput(int block, auto visit) const {
    constexpr u32 kParts = S.valueFeatures / S.width;
    ONNXC_UNROLL
    for (u32 done = 0; done < kRows * kParts; done += Blocks * kThreads) {
      u32 i = done + block * kThreads + threadIdx.x;
      if (int(i / kParts) < fn::min(rows - firstRow, kRows))
        visit(i / kParts, i % kParts * S.width);
    }
  }

  /// Merges the parts that the warps and the cluster's blocks have of each row.
  ONNXC_METHOD void finish(auto output) const {
    f32 *parts = sharedMemory<f32>();
    auto read = [&](const f32 *part, int feature, int peakAt) ONNXC_LAMBDA {
      Array<f32, 2> peakAndTotal = load<2>(part + peakAt);
      return Part<S.width>{load<S.width>(part + feature), peakAndTotal[0], peakAndTotal[1]};
    };
    auto mergeWarps = [&](int row, int feature) ONNXC_LAMBDA {
      return mergeParts<S.keyWarps, S.width>(rate, [&](int i) ONNXC_LAMBDA {
        return read(parts + (i * kRows + row) * kPartFloats, feature, S.valueFeatures);
      });
    };
    auto normalize = [&](int row, int feature, Part<S.width> whole) ONNXC_LAMBDA {
      bool isZero = S.nanIsZero ? !(whole.total > 0) : keys == 0;
      f32 factor = fast::reciprocal(whole.total);
      ONNXC_UNROLL
      for (int i = 0; i < S.width; ++i)
        whole.sums[i] = isZero ? 0 : whole.sums[i] * factor;
      const f32 *y = whole.sums.values;
      if constexpr (S.width == 2)
        output(firstRow + row, feature, y[0], y[1]);
      else if constexpr (S.width == 4)
        output(firstRow + row, feature, y[0], y[1], y[2], y[3]);
      else
        output(firstRow + row, feature, y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7]);
    };

    waitCopies<0>(); // The parts overwrite the tiles.
    barrier();
    softmax.spill(parts + (keyWarp * kRows + warpRow) * kPartFloats, rows - firstRow - warpRow);
    if (isAlone()) {
      barrier();
      forEachOutput<1>(0, [&](int row, int feature)
                              ONNXC_LAMBDA { normalize(row, feature, mergeWarps(row, feature)); });
    } else if constexpr (S.cluster > 1) {
      // The block's own merge replaces the first warp's sums, but others still read that one's
      // peak.
      constexpr int kPeakAt = S.valueFeatures + (S.keyWarps > 1 ? 2 : 0);
      if constexpr (S.keyWarps > 1) {
        barrier();
        forEachOutput<1>(0, [&](int row, int feature) ONNXC_LAMBDA {
          Part<S.width> merged = mergeWarps(row, feature);
          store(parts + row * kPartFloats + feature, merged.sums);
          store(parts + row * kPartFloats + kPeakAt, Array<f32, 2>{merged.peak, merged.total},
                feature == 0);
        });
      }
      clusterBarrier();
      forEachOutput<S.cluster>(rank, [&](int row, int feature) ONNXC_LAMBDA {
        normalize(row, feature, mergeParts<S.cluster, S.width>(rate, [&](int i) ONNXC_LAMBDA {
                    return read(peerShared(parts, i) + row * kPartFloats, feature, kPeakAt);
                  }));
      });
      clusterBarrier(); // A block's shared memory ends with it.
    }
  }
};

/// Attends for a block's rows, from `firstRow` on, and does the `wait`.
///
/// `bias(row, key)` gives any term of the scores of 8 keys that does not depend on their products,
/// and must not access keys past the last. `score(row, key, product, bias)` times the positive
/// `scale` is the score. `output(row, feature, values...)` takes `width` results.
template <typename T, Shape S>
ONNXC_DEVICE void attend(int firstRow, int rows, int keys, f32 scale, const void *q, int qCopied,
                         const void *k, int kCopied, const void *v, int vCopied, auto qOffset,
                         auto qCompute, auto kOffset, auto kCompute, auto vOffset, auto vCompute,
                         auto bias, auto score, auto output) {
  Operand<decltype(qOffset), decltype(qCompute)> queries{q, qCopied, qOffset, qCompute};
  Operand<decltype(kOffset), decltype(kCompute)> keyRows{k, kCopied, kOffset, kCompute};
  Operand<decltype(vOffset), decltype(vCompute)> values{v, vCopied, vOffset, vCompute};
  Block<T, S> block{firstRow, rows, keys, scale * fast::kLog2E};
  if (block.isAlone() && block.rank != 0)
    return wait();

  block.startCopies(queries, keyRows, values);
  ONNXC_UNROLL_BY(1)
  for (int step = 0; block.firstKey(step) < keys; ++step) {
    block.takeStep(step, keyRows, values, bias, score);
    if (keys <= S.cluster * block.kStepKeys)
      break;
    if constexpr (S.stages == 1) {
      barrier();
      block.copyStep(step + 1, keyRows, values);
    }
  }
  block.finish(output);
}

} // namespace onnxc::attention
