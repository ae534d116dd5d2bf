// Scalar types, arrays of them, and conversions.
#pragma once

#ifdef ONNXC_HOST
#include "Host.cuh"
#define ONNXC_KERNEL static
#define ONNXC_DEVICE static inline
#define ONNXC_METHOD inline
#define ONNXC_LAMBDA
#define ONNXC_UNROLL
#define ONNXC_UNROLL_BY(count)
#define ONNXC_SM 0
#else
#define ONNXC_KERNEL extern "C" __global__
#define ONNXC_DEVICE static __device__ __forceinline__
#define ONNXC_METHOD __device__ __forceinline__
#define ONNXC_LAMBDA __attribute__((always_inline))
#define ONNXC_PRAGMA(text) _Pragma(#text)
#define ONNXC_UNROLL ONNXC_PRAGMA(unroll)
#define ONNXC_UNROLL_BY(count) ONNXC_PRAGMA(unroll count)
#define ONNXC_SM (__CUDA_ARCH__ / 10)
#endif

namespace onnxc {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These two are only stored: `cast` them to f32 to compute.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// An f32 of which the tensor cores ignore the lowest 13 bits.
struct tf32 {
  u32 bits;
};
/// float8e4m3fn, which has no infinity.
struct e4m3 {
  u8 bits;
};

template <typename A, typename B>
constexpr bool kIsSame = false;
template <typename T>
constexpr bool kIsSame<T, T> = true;
template <typename T>
constexpr bool kIsNarrow = kIsSame<T, f16> || kIsSame<T, bf16>;
template <typename T>
constexpr bool kIsFloat = kIsSame<T, f32> || kIsSame<T, f64>;
template <typename T>
constexpr bool kIsSigned = T(-1) < T(0);

template <typename T, int N>
struct Array {
  T values[N];
  ONNXC_METHOD T &operator[](int i) { return values[i]; }
  ONNXC_METHOD const T &operator[](int i) const { return values[i]; }
};

template <typename To, typename From>
ONNXC_DEVICE To bitCast(const From &from) {
  return __builtin_bit_cast(To, from);
}

constexpr f32 kInfinity = __builtin_bit_cast(f32, 0x7f800000);
constexpr f32 kNan = __builtin_bit_cast(f32, 0x7fc00000);

ONNXC_DEVICE f32 toF32(bf16 x) { return bitCast<f32>(u32(x.bits) << 16); }

ONNXC_DEVICE f32 toF32(f16 x) {
#ifdef ONNXC_HOST
  return __builtin_bit_cast(_Float16, x);
#else
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
#endif
}

ONNXC_DEVICE f16 toF16(f32 x) {
#ifdef ONNXC_HOST
  return __builtin_bit_cast(f16, _Float16(x));
#else
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#endif
}

ONNXC_DEVICE bf16 toBF16(f32 x) {
#if ONNXC_SM >= 80
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
#else
  u32 bits = bitCast<u32>(x);
  return {x != x ? u16(0x7fff) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

ONNXC_DEVICE f32 toF32(tf32 x) { return bitCast<f32>(x.bits & ~0x1fffu); }

ONNXC_DEVICE tf32 toTF32(f32 x) {
#if ONNXC_SM >= 80
  tf32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result.bits) : "f"(x));
  return result;
#else
  return {bitCast<u32>(x) + (x == x ? 0x1000 : 0)};
#endif
}

ONNXC_DEVICE f32 toF32(e4m3 x) {
#if ONNXC_SM >= 89
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
  return toF32(f16{u16(pair)});
#else
  u32 size = x.bits & 0x7f;
  return size == 0x7f ? kNan : toF32(f16{u16((x.bits & 0x80) << 8 | size << 7)}) * 256;
#endif
}

/// Rounds an inexact value to the odd neighbour, so that rounding again gives the nearest value.
ONNXC_DEVICE f32 roundToOdd(f64 x) {
  f32 nearest = f32(x);
  if (f64(nearest) == x || x != x)
    return nearest;
  bool awayFromZero = (f64(nearest) > x) == (x > 0);
  return bitCast<f32>((bitCast<u32>(nearest) - awayFromZero) | 1);
}

/// Drops the fraction. A value out of range gives the nearest integer of the type, and NaN the
/// lowest of an i32 or i64, as on x86, and else 0.
template <typename To, typename From>
ONNXC_DEVICE To floatToInteger(From x) {
  constexpr To highest = To(~0ull >> (64 - 8 * sizeof(To) + kIsSigned<To>));
  constexpr To lowest = To(~highest);
  if (sizeof(To) < 4 && x != x)
    return 0;
  return x >= From(highest) ? highest : x > From(lowest) ? To(x) : lowest;
}

/// ONNX's Cast.
template <typename To, typename From>
ONNXC_DEVICE To cast(From x) {
  if constexpr (kIsSame<To, From>)
    return x;
  else if constexpr (kIsNarrow<From>)
    return cast<To>(toF32(x));
  else if constexpr (kIsNarrow<To> && !kIsSame<From, f32>)
    return cast<To>(roundToOdd(f64(x)));
  else if constexpr (kIsSame<To, f16>)
    return toF16(x);
  else if constexpr (kIsSame<To, bf16>)
    return toBF16(x);
  else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kIsSame<To, bool>)
    return floatToInteger<To>(x);
  // A GPU converts at an eighth of the rate at which it adds, and weights are many.
  else if constexpr (kIsSame<To, f32> && kIsSame<From, u8>)
    return bitCast<f32>(0x4b000000u | x) - 0x1p23f;
  else if constexpr (kIsSame<To, f32> && kIsSame<From, i8>)
    return bitCast<f32>(0x4b000080u ^ u8(x)) - (0x1p23f + 128);
  else
    return To(x);
}

/// Two f16 or bf16 in a word, `low` first in memory.
template <typename T>
ONNXC_DEVICE u32 packPair(f32 low, f32 high) {
#if ONNXC_SM >= 80
  u32 word;
  if constexpr (kIsSame<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return cast<T>(low).bits | u32(cast<T>(high).bits) << 16;
#endif
}

/// Casts each element.
template <typename To, typename From, int N>
ONNXC_DEVICE Array<To, N> castEach(const Array<From, N> &from) {
  if constexpr (kIsSame<To, From>) {
    return from;
  } else if constexpr (ONNXC_SM >= 80 && kIsNarrow<To> && kIsSame<From, f32> && N % 2 == 0) {
    Array<u32, N / 2> words;
    ONNXC_UNROLL
    for (int i = 0; i < N / 2; ++i)
      words[i] = packPair<To>(from[2 * i], from[2 * i + 1]);
    return bitCast<Array<To, N>>(words);
  } else {
    Array<To, N> result;
    ONNXC_UNROLL
    for (int i = 0; i < N; ++i)
      result[i] = cast<To>(from[i]);
    return result;
  }
}

} // namespace onnxc
