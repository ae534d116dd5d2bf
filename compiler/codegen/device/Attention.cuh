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

struct KeyRange {
  int first, end;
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
  /// The keys that any of the block's rows sees, and those of each of this lane's.
  KeyRange walked = {0, keys}, seen[2] = {walked, walked};

  ONNXC_METHOD int ownRow(int half) const {
    return fn::min(firstRow + warpRow + laneOfThread() / 4 + 8 * half, rows - 1);
  }

  ONNXC_METHOD void findKeys(auto band) {
    auto keysOfRow = [&](int row) ONNXC_LAMBDA {
      auto range = band(row);
      return KeyRange{range[0], range[1]};
    };
    KeyRange all = {keys, 0};
    auto include = [&](KeyRange more) ONNXC_LAMBDA {
      all = {fn::min(all.first, more.first), fn::max(all.end, more.end)};
    };
    ONNXC_UNROLL
    for (int row = 0; row < kRows; row += kWarpSize)
      include(keysOfRow(fn::min(firstRow + (row + laneOfThread()) % kRows, rows - 1)));
    ONNXC_UNROLL
    for (int lanes = 1; lanes < kWarpSize; lanes *= 2)
      include({shuffleXor(all.first, lanes), shuffleXor(all.end, lanes)});
    walked = {shuffle(all.first, 0) / kStepKeys * kStepKeys, shuffle(all.end, 0)};
    seen[0] = keysOfRow(ownRow(0));
    seen[1] = keysOfRow(ownRow(1));
  }

  ONNXC_METHOD int firstKey(int step) const {
    return walked.first + (step * S.cluster + rank) * kStepKeys;
  }
  ONNXC_METHOD bool hasStep(int step) const { return firstKey(step) < walked.end; }
  /// The compiler usually knows this, and then leaves out all that a second step needs.
  ONNXC_METHOD bool hasOneStep() const { return keys <= S.cluster * kStepKeys; }
  ONNXC_METHOD Keys keysOf(u32 step) const {
    return {memory + Queries::kBytes + step % S.stages * (Keys::kBytes + Values::kBytes)};
  }
  ONNXC_METHOD Values valuesOf(u32 step) const { return {keysOf(step).start + Keys::kBytes}; }
  /// If so, the cluster's first block is enough.
  ONNXC_METHOD bool isAlone() const { return S.cluster == 1 || keys <= kStepKeys; }

  ONNXC_METHOD void copy(auto tile, int step, const auto &operand) const {
    if (hasStep(step))
      tile.template copy<kThreads>(operand.buffer, operand.offset, firstKey(step), operand.copied,
                                   keys);
  }
  ONNXC_METHOD void copyStep(int step, const auto &k, const auto &v) const {
    copy(keysOf(step), step, k);
    if constexpr (kValuesLag)
      commitCopies();
    copy(valuesOf(step), step, v);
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

  ONNXC_METHOD void computeKeys(int step, const auto &k) const {
    keysOf(step).template compute<kThreads, kThreads - kWarpSize, S.width>(
        k.compute, firstKey(step), k.copied, keys);
  }
  ONNXC_METHOD void computeValues(int step, const auto &v) const {
    constexpr int kFirstThread = kThreads > kWarpSize ? kThreads - 2 * kWarpSize : 0;
    valuesOf(step).template compute<kThreads, kFirstThread, S.width>(v.compute, firstKey(step),
                                                                     v.copied, keys);
  }

  /// Calls `visit(half, column, key)` for each 8 consecutive keys of this lane's scores.
  ONNXC_METHOD void forEachRun(int step, auto visit) const {
    ONNXC_UNROLL
    for (int run = 0; run < S.warpKeys / 32; ++run) {
      ONNXC_UNROLL
      for (int half = 0; half < 2; ++half)
        visit(half, run * 8, firstKey(step) + keyInStep() + run * 32 + laneOfThread() % 4 * 8);
    }
  }
  ONNXC_METHOD int keyInStep() const { return keyWarp * S.warpKeys; }

  /// Where registers allow, the bias arrives together with the keys.
  static constexpr bool kBiasFirst = S.warpKeys <= 64;
  using Biases = Array<Array<f32, 8>, S.warpKeys / 16>;

  ONNXC_METHOD Biases loadBiases(int step, auto bias) const {
    Biases biases;
    if constexpr (kBiasFirst)
      forEachRun(step, [&](int half, int column, int key)
                           ONNXC_LAMBDA { biases[column / 4 + half] = bias(ownRow(half), key); });
    return biases;
  }

  /// Turns a step's products into weights, and returns the factors for the sums so far.
  ONNXC_METHOD Array<f32, 2> weigh(int step, Sums<S.warpKeys> &scores, const Biases &biases,
                                   auto bias, auto score) {
    forEachRun(step, [&](int half, int column, int key) ONNXC_LAMBDA {
      Array<f32, 8> b = kBiasFirst ? biases[column / 4 + half] : bias(ownRow(half), key);
      auto p = [&](int i) ONNXC_LAMBDA -> f32 & { return scores[sumIndex(half, column + i)]; };
      Array<f32, 8> run = score(ownRow(half), key, p(0), p(1), p(2), p(3), p(4), p(5), p(6), p(7),
                                b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]);
      ONNXC_UNROLL
      for (int i = 0; i < 8; ++i)
        p(i) = run[i];
    });
    int first = firstKey(step) + keyInStep();
    if ((S.banded || keys % kStepKeys != 0) &&
        (first < fn::max(seen[0].first, seen[1].first) ||
         first + S.warpKeys > fn::min(seen[0].end, seen[1].end)))
      forEachRun(step, [&](int half, int column, int key) ONNXC_LAMBDA {
        ONNXC_UNROLL
        for (int i = 0; i < 8; ++i)
          if ((S.banded && key + i < seen[half].first) || key + i >= seen[half].end)
            scores[sumIndex(half, column + i)] = -kInfinity;
      });
    return softmax.weigh(scores, rate, /*isFirst=*/hasOneStep());
  }

  ONNXC_METHOD void walk(const auto &k, const auto &v, auto bias, auto score) {
    ONNXC_UNROLL_BY(1)
    for (int step = 0; hasStep(step); ++step) {
      Biases biases = loadBiases(step, bias);
      computeKeys(step, k);
      computeValues(step, v);
      awaitCopies<S.early ? 0 : kValuesLag ? 1 : kAhead - 1>();
      if constexpr (S.stages > 1)
        copyStep(step + kAhead, k, v);

      Sums<S.warpKeys> scores;
      multiplyKeys<T, S>(scores, Queries{memory}, warpRow, keysOf(step), keyInStep());
      awaitProduct<S, 0>(scores);
      Array<f32, 2> factors = weigh(step, scores, biases, bias, score);
      if (!hasOneStep())
        softmax.rescale(factors);
      if constexpr (kValuesLag)
        awaitCopies<0>();
      multiplyValues<T, S>(softmax.sums, toFragments<T, S.warpKeys>(scores), valuesOf(step),
                           keyInStep());
      awaitProduct<S, 0>(softmax.sums);
      if (hasOneStep())
        break;
      if constexpr (S.stages == 1) {
        barrier();
        copyStep(step + 1, k, v);
      }
    }
  }

  /// FlashAttention-3's pipeline within a warpgroup. The values are a step behind the keys.
  ONNXC_METHOD void walkOverlapped(const auto &k, const auto &v, auto bias, auto score) {
    if (!hasStep(0))
      return;
    Sums<S.warpKeys> scores;
    Biases biases = loadBiases(0, bias);
    computeKeys(0, k);
    awaitCopies<0>();
    multiplyKeys<T, S>(scores, Queries{memory}, warpRow, keysOf(0), keyInStep());
    copy(keysOf(1), 1, k);
    commitCopies();
    awaitProduct<S, 0>(scores);
    weigh(0, scores, biases, bias, score);
    Fragments<S.warpKeys> weights = toFragments<T, S.warpKeys>(scores);

    int step = 1;
    ONNXC_UNROLL_BY(1)
    for (; hasStep(step); ++step) {
      biases = loadBiases(step, bias);
      computeKeys(step, k);
      computeValues(step - 1, v);
      awaitCopies<0>();
      multiplyKeys<T, S>(scores, Queries{memory}, warpRow, keysOf(step), keyInStep());
      multiplyValues<T, S>(softmax.sums, weights, valuesOf(step - 1), keyInStep());
      copy(keysOf(step + 1), step + 1, k);
      copy(valuesOf(step), step, v);
      commitCopies();
      awaitProduct<S, 1>(scores);
      Array<f32, 2> factors = weigh(step, scores, biases, bias, score);
      awaitProduct<S, 0>(softmax.sums);
      softmax.rescale(factors);
      weights = toFragments<T, S.warpKeys>(scores);
    }
    computeValues(step - 1, v);
    awaitCopies<0>();
    multiplyValues<T, S>(softmax.sums, weights, valuesOf(step - 1), keyInStep());
    awaitProduct<S, 0>(softmax.sums);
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
/// `band(row)` gives the first key that the row sees, and the one after its last. `bias(row, key)`
/// gives any term of the scores of 8 keys that does not depend on their products.
/// `score(row, key, products..., biases...)` times the positive `scale` is their scores. Neither
/// may access keys past the last. `output(row, feature, values...)` takes `width` results.
template <typename T, Shape S>
ONNXC_DEVICE void attend(int firstRow, int rows, int keys, f32 scale, const void *q, int qCopied,
                         const void *k, int kCopied, const void *v, int vCopied, auto qOffset,
                         auto qCompute, auto kOffset, auto kCompute, auto vOffset, auto vCompute,
                         auto band, auto bias, auto score, auto output) {
  Operand<decltype(qOffset), decltype(qCompute)> queries{q, qCopied, qOffset, qCompute};
  Operand<decltype(kOffset), decltype(kCompute)> keyRows{k, kCopied, kOffset, kCompute};
  Operand<decltype(vOffset), decltype(vCompute)> values{v, vCopied, vOffset, vCompute};
  Block<T, S> block{firstRow, rows, keys, scale * fast::kLog2E};
  if (block.isAlone() && block.rank != 0)
    return wait();

  if constexpr (S.banded)
    block.findKeys(band);
  block.startCopies(queries, keyRows, values);
  if constexpr (S.overlaps)
    block.walkOverlapped(keyRows, values, bias, score);
  else
    block.walk(keyRows, values, bias, score);
  block.finish(output);
}

} // namespace onnxc::attention
