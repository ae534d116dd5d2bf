// Weights of 4 or 8 bits, which become f16 or bf16 between shared memory and the tensor cores.
#pragma once

#include "RegisterTile.cuh"

namespace onnxc::tile {

#ifdef ONNXC_HOST
/// Each hexadecimal digit of `picks` chooses one of the eight bytes of `low` and `high`.
ONNXC_DEVICE u32 permuteBytes(u32 low, u32 high, u32 picks) {
  u32 word = 0;
  for (int i = 0; i < 4; ++i)
    word |= u32((u64(high) << 32 | low) >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}
ONNXC_DEVICE u32 maskAndSet(u32 word, u32 mask, u32 bits) { return (word & mask) | bits; }
#else
ONNXC_DEVICE u32 permuteBytes(u32 low, u32 high, u32 picks) {
  return __byte_perm(low, high, picks);
}
/// The compiler would take two instructions for two constants.
ONNXC_DEVICE u32 maskAndSet(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}
#endif

/// On pairs of f16.
ONNXC_DEVICE u32 subtractPair(u32 codes, u32 zeros) {
#ifdef ONNXC_HOST
  auto code = bitCast<Array<f16, 2>>(codes), zero = bitCast<Array<f16, 2>>(zeros);
  return packPair<f16>(toF32(code[0]) - toF32(zero[0]), toF32(code[1]) - toF32(zero[1]));
#else
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(codes) : "r"(zeros));
  return codes;
#endif
}

/// (codes - zeros) * scale, on pairs of f16. The scale is a pair of f16 if T is, or else an f32.
template <typename T>
ONNXC_DEVICE u32 scalePair(u32 codes, u32 zeros, u32 scale) {
  codes = subtractPair(codes, zeros);
#ifndef ONNXC_HOST
  if constexpr (kIsSame<T, f16>) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(codes) : "r"(scale));
    return codes;
  }
#endif
  auto centred = bitCast<Array<f16, 2>>(codes);
  f32 factor = kIsSame<T, f16> ? toF32(f16{u16(scale)}) : bitCast<f32>(scale);
  return packPair<T>(toF32(centred[0]) * factor, toF32(centred[1]) * factor);
}

/// Where a scale is rounded to f16, the codes are made smaller by this power of two and the scale
/// larger. It is then as large as its weights, and underflows no sooner than they do.
template <typename T, typename Scale, int Bits>
constexpr int kShiftOfCodes = kIsSame<T, f16> && !kIsSame<Scale, f16> ? Bits - 1 : 0;

/// A code needs no conversion: as the last digits of an f16 it adds itself to 1024, and four bits
/// further up to 64. The zero point takes those away again.
template <typename T, typename Code, int Shift>
struct CodesAsF16 {
  static constexpr bool kIsSigned = kIsSame<Code, i8>;
  static constexpr f32 kGain = 1 << Shift;

  /// The f16 that takes a code in.
  ONNXC_DEVICE constexpr u32 base(bool isHigh) {
    return (isHigh ? 0x5400 : 0x6400) - Shift * 0x400;
  }
  /// The zero point is a whole number that fits a code.
  ONNXC_DEVICE u32 zeros(f32 zero, bool isFirstHigh, bool isSecondHigh) {
    zero += kIsSigned ? 128 : 0;
    return packPair<f16>((zero + (isFirstHigh ? 64 : 1024)) / kGain,
                         (zero + (isSecondHigh ? 64 : 1024)) / kGain);
  }
  /// For `scalePair`.
  ONNXC_DEVICE u32 scales(f32 scale) {
    return kIsSame<T, f16> ? packPair<f16>(scale * kGain, scale * kGain) : bitCast<u32>(scale);
  }
};

template <typename T, typename Scale, int Bits, int Slabs, int Steps, typename Codes>
struct Widened {
  using Element = T;
  static constexpr int kBits = Bits;
  static constexpr bool kIsMadeOnDemand = true;
  using AsF16 = CodesAsF16<T, typename Codes::Element, kShiftOfCodes<T, Scale, Bits>>;
  static constexpr bool kIsSigned = AsF16::kIsSigned;
  /// The two f16 that a pair of codes is added to.
  static constexpr u32 kBase = AsF16::base(Bits == 4) << 16 | AsF16::base(false);

  Codes codes;
  /// For each of the lane's two rows.
  u32 zeros[Slabs][Steps][2], scales[Slabs][Steps][2];
};

template <typename Factor>
ONNXC_DEVICE Factor widen(auto codes) {
  return {codes};
}

template <int Slab, int Step, int Half, typename Factor>
ONNXC_DEVICE void setScale(Factor &factor, f32 scale, f32 zero) {
  factor.zeros[Slab][Step][Half] = Factor::AsF16::zeros(zero, false, Factor::kBits == 4);
  factor.scales[Slab][Step][Half] = Factor::AsF16::scales(scale);
}

template <int Team, typename T, typename Scale, int Bits, int Slabs, int Steps, typename Codes>
ONNXC_DEVICE Array<u32, 4> fragmentOf(const Widened<T, Scale, Bits, Slabs, Steps, Codes> &factor,
                                      int slab, int step) {
  constexpr int kStepsInPack = 8 / Bits;
  u32 quarter = laneNumber() % 4, firstRow = firstRowInTeam<Team>() + laneNumber() / 4;
  Array<u32, 4> pairs;
  ONNXC_UNROLL
  for (int i = 0; i < 4; ++i) {
    int half = i % 2, eight = i / 2;
    SharedAddress pack =
        factor.codes.at(0, step / kStepsInPack * kPackBytes).addressOf(firstRow, 0) +
        (slab * kSlabRows + 8 * half) * Codes::kRowBytes;
    u32 codes;
    if constexpr (Bits == 4) {
      u32 word = load<4>(sharedPointer<u32>(pack))[step % 2 * 2 + eight];
      codes = maskAndSet(permuteBytes(word, 0, quarter * 0x1111), 0x00f0000f, factor.kBase);
    } else {
      u32 two = *sharedPointer<u16>(pack + 8 * eight + 2 * quarter);
      codes = permuteBytes(factor.kIsSigned ? two ^ 0x8080 : two, factor.kBase >> 24, 0x4140);
    }
    pairs[i] = scalePair<T>(codes, factor.zeros[slab][step][half], factor.scales[slab][step][half]);
  }
  return pairs;
}

} // namespace onnxc::tile
