// The online softmax: a row's sums over some of its keys, and how such parts are merged.
#pragma once

#include "AttentionTiles.cuh"

namespace onnxc::attention {

/// Ignores a NaN, which reaches the row's total anyway.
ONNXC_DEVICE f32 larger(f32 a, f32 b) {
#ifdef ONNXC_HOST
  return b > a || a != a ? b : a;
#else
  return fmaxf(a, b);
#endif
}

/// What to subtract from a row's scores. While they are all -inf, that must not give NaN.
ONNXC_DEVICE f32 shiftFor(f32 peak) { return peak == -kInfinity ? 0 : peak; }

/// A lane has two rows of each group of four sums: the first two are of `half` 0.
ONNXC_DEVICE int sumIndex(int half, int column) { return column / 2 * 4 + half * 2 + column % 2; }

/// A warp's 16 rows. A score's weight is 2^(rate * (score - peak)).
template <Shape S>
struct RunningSoftmax {
  static constexpr f32 kLargestOffset = 1024;

  Sums<(S.valueFeatures + kMmaDepth - 1) / kMmaDepth * kMmaDepth> sums = {};
  f32 peak[2] = {-kInfinity, -kInfinity};
  /// Of this lane's weights alone.
  f32 total[2] = {};

  /// Turns scores into weights. Returns the factors that take the sums to the new peaks.
  ONNXC_METHOD Array<f32, 2> weigh(Sums<S.warpKeys> &scores, f32 rate, bool isFirst) {
    Array<f32, 2> factors;
    ONNXC_UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 highest[2] = {peak[half], scores[2 * half]};
      ONNXC_UNROLL
      for (int i = 1; i < S.warpKeys / 4; ++i)
        highest[i % 2] = larger(highest[i % 2], scores[sumIndex(half, i)]);
      f32 newPeak = larger(highest[0], highest[1]);
      newPeak = larger(newPeak, shuffleXor(newPeak, 1));
      newPeak = larger(newPeak, shuffleXor(newPeak, 2));
      f32 shift = shiftFor(newPeak), offset = -shift * rate, added[2] = {};
      // One FMA for each score is enough, unless rounding the offset would lose the scores.
      if (fn::abs(offset) > kLargestOffset) {
        offset = 0;
        ONNXC_UNROLL
        for (int i = 0; i < S.warpKeys / 4; ++i)
          scores[sumIndex(half, i)] -= shift;
      }
      ONNXC_UNROLL
      for (int i = 0; i < S.warpKeys / 4; ++i) {
        f32 &score = scores[sumIndex(half, i)];
        score = fast::exp2(fn::fma(score, rate, offset));
        added[i % 2] += score;
      }
      factors[half] = isFirst ? 0 : fast::exp2((peak[half] - shift) * rate);
      total[half] = fn::fma(total[half], factors[half], added[0] + added[1]);
      peak[half] = newPeak;
    }
    return factors;
  }

  ONNXC_METHOD void rescale(Array<f32, 2> factors) {
    ONNXC_UNROLL
    for (int i = 0; i < S.valueFeatures / 2; ++i)
      sums[i] *= factors[i / 2 % 2];
  }

  /// A part of a row in shared memory is its sums, its peak and total, and padding.
  static constexpr int kPartFloats = S.valueFeatures + 8;

  /// Writes the parts of the first `rows` rows.
  ONNXC_METHOD void spill(f32 *parts, int rows) const {
    int lane = laneOfThread();
    ONNXC_UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 rowTotal = total[half] + shuffleXor(total[half], 1);
      rowTotal += shuffleXor(rowTotal, 2);
      int row = lane / 4 + 8 * half;
      if (row >= rows)
        continue;
      f32 *mine = parts + row * kPartFloats + lane % 4 * 2;
      ONNXC_UNROLL
      for (int i = 0; i < S.valueFeatures / 8; ++i) {
        const f32 *pair = &sums[i * 4 + 2 * half];
        store(mine + 8 * i, Array<f32, 2>{pair[0], pair[1]});
      }
      store(mine + S.valueFeatures, Array<f32, 2>{peak[half], rowTotal});
    }
  }
};

/// `Width` features of a row.
template <int Width>
struct Part {
  Array<f32, Width> sums;
  f32 peak, total;
};

template <int Count, int Width, typename Read>
ONNXC_DEVICE Part<Width> mergeParts(f32 rate, Read read) {
  if constexpr (Count == 1)
    return read(0);
  Part<Width> parts[Count], merged = {{}, -kInfinity, 0};
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i) {
    parts[i] = read(i);
    merged.peak = larger(merged.peak, parts[i].peak);
  }
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i) {
    f32 factor = fast::exp2((parts[i].peak - shiftFor(merged.peak)) * rate);
    merged.total += factor * parts[i].total;
    ONNXC_UNROLL
    for (int j = 0; j < Width; ++j)
      merged.sums[j] = fn::fma(factor, parts[i].sums[j], merged.sums[j]);
  }
  return merged;
}

} // namespace onnxc::attention
