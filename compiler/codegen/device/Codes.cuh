// Between f32 and codes of a byte. Both ways in round to the even neighbour, and saturate.
#pragma once

#include "Memory.cuh"
#include "Scalar.cuh"

namespace onnxc::fn {

template <typename T>
ONNXC_DEVICE T saturate(f32 x) {
#ifdef ONNXC_HOST
  return cast<T>(round(x));
#else
  i32 code;
  if constexpr (kIsSigned<T>)
    asm("cvt.rni.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
  else
    asm("cvt.rni.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
  return T(code);
#endif
}

ONNXC_DEVICE u8 toE4M3(f32 x) {
#if ONNXC_SM >= 89
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return u8(pair);
#else
  constexpr u32 kDroppedBits = 20, kBiases = 127 - 7;
  f32 size = min(abs(x), 448.0f);
  u32 bits = bitCast<u32>(size);
  bits += (1 << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1);
  u32 code = size < 0x1p-6f ? u32(round(size * 0x1p9f)) : (bits >> kDroppedBits) - (kBiases << 3);
  return x != x ? 0x7f : code | (bitCast<u32>(x) >> 24 & 0x80);
#endif
}

ONNXC_DEVICE f32 fromE4M3(u8 code) { return toF32(e4m3{code}); }

} // namespace onnxc::fn

namespace onnxc {

/// A word of codes, for which a GPU has instructions that convert and pack. `T` is i8, u8 or e4m3.
template <typename T>
ONNXC_DEVICE u32 packCodes(f32 a, f32 b, f32 c, f32 d) {
  u32 word;
  if constexpr (kIsSame<T, e4m3> && ONNXC_SM >= 89) {
#ifndef ONNXC_HOST
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
  } else if constexpr (kIsSame<T, e4m3>) {
    word = bitCast<u32>(Array<u8, 4>{fn::toE4M3(a), fn::toE4M3(b), fn::toE4M3(c), fn::toE4M3(d)});
  } else {
#ifdef ONNXC_HOST
    using fn::saturate;
    word =
        bitCast<u32>(Array<T, 4>{saturate<T>(a), saturate<T>(b), saturate<T>(c), saturate<T>(d)});
#else
#define ONNXC_PACK(type)                                                                           \
  asm("{ .reg .s32 a, b, c, d; .reg .b32 high;"                                                    \
      "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3;"                       \
      "cvt.rni.s32.f32 d, %4; cvt.pack.sat." type ".s32.b32 high, d, c, 0;"                        \
      "cvt.pack.sat." type ".s32.b32 %0, b, a, high; }"                                            \
      : "=r"(word)                                                                                 \
      : "f"(a), "f"(b), "f"(c), "f"(d))
    if constexpr (kIsSigned<T>)
      ONNXC_PACK("s8");
    else
      ONNXC_PACK("u8");
#undef ONNXC_PACK
#endif
  }
  return word;
}

/// Stores the codes of a multiple of four values.
template <typename T, typename Index, typename... Floats>
ONNXC_DEVICE void storeCodes(void *buffer, Index offset, bool mask, Floats... values) {
  const f32 all[] = {values...};
  Array<u32, sizeof...(values) / 4> words;
  ONNXC_UNROLL
  for (unsigned i = 0; i < sizeof...(values); i += 4)
    words[i / 4] = packCodes<T>(all[i], all[i + 1], all[i + 2], all[i + 3]);
  store(reinterpret_cast<u32 *>(static_cast<u8 *>(buffer) + offset), words, mask);
}

} // namespace onnxc
