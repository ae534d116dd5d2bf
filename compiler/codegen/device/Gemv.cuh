// A matrix times up to eight vectors on tensor cores.
//
// In a step, the four lanes of a quad each take one pack of a row. An instruction's terms may come
// in any order that both factors share, so no lane needs another's bytes.
#pragma once

#include "Widen.cuh"

namespace onnxc::gemv {

using Pack = Array<u32, 4>;

template <typename T, typename Index>
ONNXC_DEVICE void copyPack(u8 *packs, int place, const T *matrix, Index offset, bool mask) {
  copyAsync(sharedAddress(packs) + place * kPackBytes, matrix + offset, mask);
}

/// For all that the warp has started.
ONNXC_DEVICE void awaitPacks() {
  commitCopies();
  waitCopies<0>();
  warpBarrier();
}

ONNXC_DEVICE Pack readPack(const u8 *packs, int place) {
  return load<4>(reinterpret_cast<const u32 *>(packs + place * kPackBytes));
}

/// What a lane has of a row or a vector in one step, as pairs of T.
template <int Bits>
using Pairs = Array<u32, 64 / Bits>;

/// The lane's packs lie four packs apart.
template <int Packs, typename T, typename Index>
ONNXC_DEVICE Array<u32, 4 * Packs> readVector(const T *staged, Index offset) {
  Array<Pack, Packs> packs;
  ONNXC_UNROLL
  for (int i = 0; i < Packs; ++i)
    packs[i] = load<4>(reinterpret_cast<const u32 *>(staged + offset) + 16 * i);
  return bitCast<Array<u32, 4 * Packs>>(packs);
}

/// An f16 holds each of them exactly.
ONNXC_DEVICE Pairs<8> widenE4M3(Pack pack) {
  Pairs<8> pairs;
  ONNXC_UNROLL
  for (int i = 0; i < 8; ++i) {
    u16 two = pack[i / 2] >> i % 2 * 16;
#if !defined(ONNXC_HOST) && ONNXC_SM >= 89
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pairs[i]) : "h"(two));
#else
    pairs[i] = packPair<f16>(toF32(e4m3{u8(two)}), toF32(e4m3{u8(two >> 8)}));
#endif
  }
  return pairs;
}

/// Gives (code - zero) * scale, with no scale unless `Scales`. Codes of 4 bits pair up with those
/// four terms on, which stand at the same place in the word's other half.
template <typename T, typename Scale, typename Code, int Bits, bool Scales>
ONNXC_DEVICE Pairs<Bits> widen(Pack pack, f32 zero, f32 scale) {
  using AsF16 = tile::CodesAsF16<T, Code, Scales ? tile::kShiftOfCodes<T, Scale, Bits> : 0>;
  constexpr u32 kLow = AsF16::base(false) * 0x10001, kHigh = AsF16::base(true) * 0x10001;
  u32 lowZeros = AsF16::zeros(zero, false, false), highZeros = AsF16::zeros(zero, true, true);
  u32 scales = AsF16::scales(scale);
  Pairs<Bits> pairs;
  ONNXC_UNROLL
  for (int i = 0; i < 64 / Bits; ++i) {
    u32 word = pack[i / (16 / Bits)];
    bool isHigh = Bits == 4 && i % 2;
    u32 codes = Bits == 4
                    ? tile::maskAndSet(word >> i % 4 / 2 * 8, isHigh ? 0x00f000f0 : 0x000f000f,
                                       isHigh ? kHigh : kLow)
                    : tile::permuteBytes(kIsSame<Code, i8> ? word ^ 0x80808080 : word, kLow >> 24,
                                         i % 2 ? 0x4342 : 0x4140);
    u32 zeros = isHigh ? highZeros : lowZeros;
    pairs[i] = Scales ? tile::scalePair<T>(codes, zeros, scales) : tile::subtractPair(codes, zeros);
  }
  return pairs;
}

/// The products of the lane's two rows with the vectors, placed as for `warpMma`.
template <typename Row, typename Vector, int Count, typename Sum>
ONNXC_DEVICE Array<Sum, 4> multiply(const Array<u32, Count> &first, const Array<u32, Count> &second,
                                    const Array<u32, Count> &vector, Sum sum0, Sum sum1, Sum sum2,
                                    Sum sum3) {
  Array<Sum, 4> sums = {sum0, sum1, sum2, sum3};
  ONNXC_UNROLL
  for (int i = 0; i < Count; i += 2)
    warpMma<Row, Vector>(sums.values, {first[i], second[i], first[i + 1], second[i + 1]}, vector[i],
                         vector[i + 1]);
  return sums;
}

} // namespace onnxc::gemv
