// What a plugin's source may take for granted, with no toolkit beside NVRTC and on the host target.
// Its kernels become device functions, which a generated kernel calls.
#pragma once

#include "Prelude.cuh"

#undef __global__
#undef __launch_bounds__
#define __global__ __device__
#define __launch_bounds__(...)

#ifdef ONNXC_HOST
#include "HostCuda.cuh"
#else
#define ONNXC_EXTERN_SHARED extern __shared__
#define ONNXC_AT_DYNAMIC_SHARED

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;

#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffu
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX 0x7fffffffffffffffl
#define INT64_MIN (-INT64_MAX - 1)
#define M_E 2.718281828459045
#define M_PI 3.141592653589793
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif

namespace std {
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::size_t;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t;
} // namespace std

namespace onnxc {

/// Arithmetic on it is in f32.
template <typename Stored>
struct NarrowFloat {
  Stored stored;

  NarrowFloat() = default;
  ONNXC_METHOD NarrowFloat(f32 x) : stored(cast<Stored>(x)) {}
  ONNXC_METHOD operator f32() const { return toF32(stored); }
  ONNXC_METHOD NarrowFloat &operator+=(f32 x) { return *this = *this + x; }
  ONNXC_METHOD NarrowFloat &operator-=(f32 x) { return *this = *this - x; }
  ONNXC_METHOD NarrowFloat &operator*=(f32 x) { return *this = *this * x; }
  ONNXC_METHOD NarrowFloat &operator/=(f32 x) { return *this = *this / x; }
};

template <typename Narrow>
struct alignas(4) NarrowPair {
  Narrow x, y;
};

/// On a grid of one axis.
template <typename T>
ONNXC_DEVICE void fillWithZeros(T *elements, i64 count) {
  if (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < count)
    elements[i] = T(0);
}

} // namespace onnxc

using __half = onnxc::NarrowFloat<onnxc::f16>;
using __half2 = onnxc::NarrowPair<__half>;
using __nv_bfloat16 = onnxc::NarrowFloat<onnxc::bf16>;
using __nv_bfloat162 = onnxc::NarrowPair<__nv_bfloat16>;
using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;

ONNXC_DEVICE float __half2float(__half x) { return x; }
ONNXC_DEVICE __half __float2half(float x) { return x; }
ONNXC_DEVICE __half __float2half_rn(float x) { return x; }
ONNXC_DEVICE float __bfloat162float(__nv_bfloat16 x) { return x; }
ONNXC_DEVICE __nv_bfloat16 __float2bfloat16(float x) { return x; }
ONNXC_DEVICE __nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
ONNXC_DEVICE float2 __half22float2(__half2 x) { return {x.x, x.y}; }
ONNXC_DEVICE __half2 __float22half2_rn(float2 x) { return {x.x, x.y}; }
ONNXC_DEVICE __half2 __floats2half2_rn(float x, float y) { return {x, y}; }

#define ONNXC_NARROW_OPERATOR(name, symbol)                                                        \
  template <typename Stored>                                                                       \
  ONNXC_DEVICE onnxc::NarrowFloat<Stored> name(onnxc::NarrowFloat<Stored> a,                       \
                                               onnxc::NarrowFloat<Stored> b) {                     \
    return a symbol b;                                                                             \
  }
ONNXC_NARROW_OPERATOR(__hadd, +)
ONNXC_NARROW_OPERATOR(__hsub, -)
ONNXC_NARROW_OPERATOR(__hmul, *)
ONNXC_NARROW_OPERATOR(__hdiv, /)

#ifndef ONNXC_HOST
template <typename Stored>
ONNXC_DEVICE onnxc::NarrowFloat<Stored> __ldg(const onnxc::NarrowFloat<Stored> *address) {
  return *address;
}
#endif
