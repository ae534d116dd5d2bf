// The online softmax of flash attention, for a warp's 16 rows.
#pragma once

#include "RegisterTile.cuh"

namespace onnxc::tile {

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

/// A score's weight is 2^(rate * (score - peak)). Each array has both of the lane's rows.
struct Softmax {
  f32 peak[2] = {-kInfinity, -kInfinity};
  /// Of this lane's weights alone.
  f32 total[2] = {};
  /// They take earlier sums to the latest peaks, if the last step has moved those.
  f32 factors[2] = {};
  bool moved = false;

  ONNXC_METHOD f32 totalOfRow(int half) const {
    f32 pair = total[half] + shuffleXor(total[half], 1);
    return pair + shuffleXor(pair, 2);
  }
};

/// The terms that each of the lane's rows sees.
struct Band {
  int first[2], end[2];
};
ONNXC_DEVICE Band bandOf(int first0, int first1, int end0, int end1) {
  return {{first0, first1}, {end0, end1}};
}

/// The scores are of the terms from `start` on, of which a lane has runs of `Run`.
template <int Run, int Width>
ONNXC_DEVICE void hideOutside(Sums<f32, 1, Width> &scores, const Band &band, int start) {
  if (start >= fn::max(band.first[0], band.first[1]) &&
      start + Width <= fn::min(band.end[0], band.end[1]))
    return;
  int own = start + laneNumber() % 4 * Run;
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half) {
    int first = band.first[half] - own, end = band.end[half] - own;
    ONNXC_UNROLL
    for (int i = 0; i < Width / 4; ++i)
      if (int term = i / Run * 4 * Run + i % Run;
          (band.first[half] > 0 && term < first) || term >= end)
        scores.at(0, half, i) = -kInfinity;
  }
}

/// Turns scores into weights. As in FlashAttention-4, the peaks lag behind until a weight would
/// grow too large, so most steps exchange nothing between lanes, and rescale nothing.
template <bool IsFirst, int Width>
ONNXC_DEVICE void weigh(Sums<f32, 1, Width> &scores, Softmax &softmax, f32 rate) {
  constexpr f32 kLargestOffset = 1024, kLargestExponent = 8;
  f32 highest[2], shifts[2], offsets[2];
  bool isPast = false;
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half) {
    f32 two[2] = {softmax.peak[half], scores.at(0, half, 0)};
    ONNXC_UNROLL
    for (int i = 1; i < Width / 4; ++i)
      two[i % 2] = larger(two[i % 2], scores.at(0, half, i));
    highest[half] = larger(two[0], two[1]);
    isPast |= highest[half] - softmax.peak[half] > kLargestExponent / rate;
  }
  softmax.moved = IsFirst || warpAny(isPast);
  if (softmax.moved) {
    ONNXC_UNROLL
    for (int half = 0; half < 2; ++half) {
      f32 peak = larger(highest[half], shuffleXor(highest[half], 1));
      peak = larger(peak, shuffleXor(peak, 2));
      softmax.factors[half] =
          IsFirst ? 0 : fast::exp2((softmax.peak[half] - shiftFor(peak)) * rate);
      softmax.total[half] *= softmax.factors[half];
      softmax.peak[half] = peak;
    }
  }
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half)
    shifts[half] = shiftFor(softmax.peak[half]), offsets[half] = -shifts[half] * rate;
  // One FMA for each score is enough, unless rounding the offset would lose the scores.
  if (larger(fn::abs(offsets[0]), fn::abs(offsets[1])) > kLargestOffset) {
    offsets[0] = offsets[1] = 0;
    ONNXC_UNROLL
    for (int i = 0; i < Width / 2; ++i)
      scores.at(0, i % 2, i / 2) -= shifts[i % 2];
  }
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half) {
    f32 added[2];
    ONNXC_UNROLL
    for (int i = 0; i < Width / 4; ++i) {
      f32 &score = scores.at(0, half, i);
      score = fast::exp2(fn::fma(score, rate, offsets[half]));
      added[i % 2] = i < 2 ? score : added[i % 2] + score;
    }
    softmax.total[half] += added[0] + added[1];
  }
}

template <int Width>
ONNXC_DEVICE void rescale(Sums<f32, 1, Width> &sums, const Softmax &softmax) {
  if (!softmax.moved)
    return;
  ONNXC_UNROLL
  for (int i = 0; i < Width / 2; ++i)
    sums.slabs[0][i] *= softmax.factors[i / 2 % 2];
}

/// For a warp that has seen all the terms, of which there is at least one.
template <bool NanIsZero, int Width>
ONNXC_DEVICE void normalize(Sums<f32, 1, Width> &sums, const Softmax &softmax) {
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half) {
    f32 total = softmax.totalOfRow(half), factor = fast::reciprocal(total);
    ONNXC_UNROLL
    for (int i = 0; i < Width / 4; ++i)
      sums.at(0, half, i) = NanIsZero && !(total > 0) ? 0 : sums.at(0, half, i) * factor;
  }
}

} // namespace onnxc::tile
