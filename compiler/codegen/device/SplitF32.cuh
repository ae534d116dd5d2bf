// Products of f32 on tensor cores, with f32's accuracy.
//
// A factor is a high and a low piece in TF32, and a product is high * high + high * low + low *
// high. The tensor cores cut their sums off, so every 32 terms are added outside them.
#pragma once

#include "Contraction.cuh"

namespace onnxc::tile {

/// Low pieces are this much too large, so that those of the smallest f32 keep their digits.
constexpr f32 kLowScale = 512;

struct Pieces {
  Array<u32, 4> high, low;
};

/// An infinity is all in the low piece, and its high one is 1 of the same sign. So it meets only
/// the other factor's high piece, which is 0 only if that factor is.
ONNXC_DEVICE Pieces split(const Array<u32, 4> &words) {
  constexpr u32 kHalfPlace = 0x1000, kDigits = 0xffffe000, kSignedOne = 0xbf800000;
  constexpr f32 kRoundsToInfinity = 0x1.ffep127f;
  Pieces pieces;
  ONNXC_UNROLL
  for (int i = 0; i < 4; ++i) {
    f32 x = bitCast<f32>(words[i]);
    u32 rounded = words[i] + (fn::abs(x) < kRoundsToInfinity ? kHalfPlace : 0);
    pieces.high[i] = rounded & (fn::abs(x) < kInfinity ? kDigits : kSignedOne);
    pieces.low[i] = bitCast<u32>((x - bitCast<f32>(pieces.high[i])) * kLowScale);
  }
  return pieces;
}

/// Leaves the pack's high pieces in its place, and the low ones `LowPieces` bytes further on.
template <int LowPieces>
ONNXC_DEVICE void splitPack(SharedAddress at) {
  Pieces pieces = split(load<4>(sharedPointer<u32>(at)));
  store(sharedPointer<u32>(at), pieces.high);
  store(sharedPointer<u32>(at + LowPieces), pieces.low);
}

template <Contraction C, int Steps, int Count, typename B>
ONNXC_DEVICE void addSplitByWarpgroup(Array<f32, Count> &sums, Pieces (&a)[Steps], B b) {
  B low = {b.start, b.offset + C.lowPieces};
  Array<f32, Count> part;
  ONNXC_UNROLL
  for (int step = 0; step < Steps; ++step)
    pinRegisters(a[step].high), pinRegisters(a[step].low);
  beginMmas();
  ONNXC_UNROLL
  for (int step = 0; step < Steps; ++step) {
    warpgroupMma(part, a[step].low, b.at(0, step * kMmaBytes), step > 0);
    warpgroupMma(part, a[step].high, low.at(0, step * kMmaBytes), true);
  }
  awaitPart<C>(part);
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i)
    part[i] *= 1 / kLowScale;
  pinRegisters(part);
  beginMmas();
  ONNXC_UNROLL
  for (int step = 0; step < Steps; ++step)
    warpgroupMma(part, a[step].high, b.at(0, step * kMmaBytes), true);
  awaitPart<C>(part);
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i)
    sums[i] += part[i];
}

template <Contraction C, int Steps, int Count, typename B>
ONNXC_DEVICE void addSplitByWarp(Array<f32, Count> &sums, const Pieces (&a)[Steps], B b) {
  B low = {b.start, b.offset + C.lowPieces};
  ONNXC_UNROLL
  for (int column = 0; column < 2 * Count; column += 16) {
    Array<f32, 8> main = {}, cross = {};
    ONNXC_UNROLL
    for (int step = 0; step < Steps; ++step) {
      Array<u32, 4> high = secondFragments<C>(b, step, column);
      addSixteenColumns<tf32, tf32>(cross.values, a[step].low, high);
      addSixteenColumns<tf32, tf32>(main.values, a[step].high, high);
      addSixteenColumns<tf32, tf32>(cross.values, a[step].high,
                                    secondFragments<C>(low, step, column));
    }
    ONNXC_UNROLL
    for (int i = 0; i < 8; ++i)
      sums[column / 2 + i] += fn::fma(cross[i], 1 / kLowScale, main[i]);
  }
}

/// The first factor is split here, and the second has been. It is done when it returns.
template <Contraction C, int Slabs, int Width>
ONNXC_DEVICE void contractSplit(Sums<f32, Slabs, Width> &sums, const auto &a, auto b) {
  constexpr int kSteps = C.steps % 4 == 0 ? 4 : C.steps % 2 == 0 ? 2 : 1;
  if constexpr (!C.accumulates)
    sums = {};
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * C.steps / kSteps; ++i) {
    int slab = i % Slabs, first = i / Slabs * kSteps;
    Pieces pieces[kSteps];
    ONNXC_UNROLL
    for (int step = 0; step < kSteps; ++step)
      pieces[step] = split(fragmentOf<C.team>(a, slab, first + step));
    auto second = C.transposed ? b.at(8 * first, 0) : b.at(0, first * kMmaBytes);
    if constexpr (C.warpgroups)
      addSplitByWarpgroup<C>(sums.slabs[slab], pieces, second);
    else
      addSplitByWarp<C>(sums.slabs[slab], pieces, second);
  }
}

} // namespace onnxc::tile
