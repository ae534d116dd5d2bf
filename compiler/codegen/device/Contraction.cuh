// The product of two tiles, as a team of warps takes it.
#pragma once

#include "RegisterTile.cuh"

namespace onnxc::tile {

struct Contraction {
  /// Instructions along the sum.
  int steps;
  int team;
  bool warpgroups;
  /// The second factor's rows, and not its columns, are the terms.
  bool transposed;
  /// Otherwise it overwrites the sums.
  bool accumulates;
  /// From a split second factor's high pieces to its low ones.
  int lowPieces;
};

template <typename T>
constexpr bool kIsShared = false;
template <typename T, int RowBytes, int PanelBytes>
constexpr bool kIsShared<SharedOperand<T, RowBytes, PanelBytes>> = true;

/// The second factors of two instructions, for the 16 columns from `column` on.
template <Contraction C, typename Operand>
ONNXC_DEVICE Array<u32, 4> secondFragments(Operand b, int step, int column) {
  constexpr int kBytes = sizeof(typename Operand::Element), kRowBytes = Operand::kRowBytes;
  u32 lane = laneNumber();
  if constexpr (!C.transposed) {
    u32 row = lane / 16 * 8 + lane % 8, byte = lane / 8 % 2 * kPackBytes;
    return loadFragments(b.at(0, step * kMmaBytes).addressOf(row, byte) + column * kRowBytes);
  } else if constexpr (kBytes == 2) {
    return loadFragments<true>(b.at(0, column * 2).addressOf(lane % 16, lane / 16 * kPackBytes) +
                               step * 16 * kRowBytes);
  } else {
    // In the order that `convert` leaves.
    Array<u32, 4> words;
    ONNXC_UNROLL
    for (int i = 0; i < 4; ++i)
      words[i] = *sharedPointer<u32>(
          b.at(0, (column + i / 2 * 8) * 4).addressOf(lane % 4 * 2 + i % 2, lane / 4 * 4) +
          step * 8 * kRowBytes);
    return words;
  }
}

template <typename A, typename B, typename Sum>
ONNXC_DEVICE void addSixteenColumns(Sum *sums, const Array<u32, 4> &a, const Array<u32, 4> &b) {
  warpMma<A, B>(sums, a, b[0], b[1]);
  warpMma<A, B>(sums + 4, a, b[2], b[3]);
}

/// An instruction this narrow is over too soon to hide the making of the next one's factor, and a
/// fence before each would only stall. So all the factors are made first.
constexpr int kNarrowWidth = 64;

template <Contraction C, int Slabs, typename A>
ONNXC_DEVICE auto madeAtOnce(const A &a) {
  Fragments<typename A::Element, Slabs, C.steps> made;
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * C.steps; ++i)
    made.steps[i % Slabs][i / Slabs] = fragmentOf<C.team>(a, i % Slabs, i / Slabs);
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * C.steps; ++i)
    pinRegisters(made.steps[i % Slabs][i / Slabs]);
  beginMmas();
  return made;
}

/// With warpgroups it only starts the instructions, between `beginMmas` and `commitMmas`.
template <Contraction C, typename Sum, int Slabs, int Width, typename A, typename B>
ONNXC_DEVICE void contract(Sums<Sum, Slabs, Width> &sums, const A &a, const B &b) {
  if constexpr (C.warpgroups && Width <= kNarrowWidth && requires { A::kIsMadeOnDemand; })
    return contract<C>(sums, madeAtOnce<C, Slabs>(a), b);
  if constexpr (!C.warpgroups && !C.accumulates)
    sums = {};
  ONNXC_UNROLL
  for (int step = 0; step < C.steps; ++step) {
    B second = C.transposed ? b.at(16 * step, 0) : b.at(0, step * kMmaBytes);
    bool adds = C.accumulates || step > 0;
    if constexpr (C.warpgroups && kIsShared<A>) {
      ONNXC_UNROLL
      for (int slab = 0; slab < Slabs; ++slab)
        warpgroupMma(sums.slabs[slab], a.at(slab * kSlabRows, step * kMmaBytes), second, adds);
    } else {
      Array<u32, 4> first[Slabs];
      ONNXC_UNROLL
      for (int slab = 0; slab < Slabs; ++slab)
        first[slab] = fragmentOf<C.team>(a, slab, step);
      if constexpr (C.warpgroups) {
        // A factor that is made step by step overlaps the instructions of the step before.
        if constexpr (requires { A::kIsMadeOnDemand; }) {
          ONNXC_UNROLL
          for (int slab = 0; slab < Slabs; ++slab)
            pinRegisters(first[slab]);
          beginMmas();
        }
        ONNXC_UNROLL
        for (int slab = 0; slab < Slabs; ++slab)
          warpgroupMma<C.transposed>(sums.slabs[slab], first[slab], second, adds);
      } else {
        ONNXC_UNROLL
        for (int column = 0; column < Width; column += 16) {
          Array<u32, 4> words = secondFragments<C>(b, step, column);
          ONNXC_UNROLL
          for (int slab = 0; slab < Slabs; ++slab)
            addSixteenColumns<typename A::Element, typename B::Element>(
                &sums.slabs[slab][column / 2], first[slab], words);
        }
      }
    }
  }
}

template <Contraction C, int Count>
ONNXC_DEVICE void awaitPart(Array<f32, Count> &part) {
  if constexpr (C.warpgroups) {
    commitMmas();
    waitMmas<0>();
    pinRegisters(part);
  }
}

/// Tensor cores keep only some 14 bits of a sum of fp8 products. So each step's is added outside
/// them. It is done when it returns.
template <Contraction C, int Slabs, int Width>
ONNXC_DEVICE void contractInParts(Sums<f32, Slabs, Width> &sums, auto a, auto b) {
  ONNXC_UNROLL
  for (int slab = 0; slab < Slabs; ++slab) {
    Sums<f32, 1, Width> part;
    if constexpr (C.warpgroups)
      beginMmas();
    contract<Contraction{C.steps, C.team, C.warpgroups}>(part, a.at(slab * kSlabRows, 0), b);
    awaitPart<C>(part.slabs[0]);
    ONNXC_UNROLL
    for (int i = 0; i < Width / 2; ++i)
      sums.slabs[slab][i] = (C.accumulates ? sums.slabs[slab][i] : 0) + part.slabs[0][i];
  }
}

} // namespace onnxc::tile
