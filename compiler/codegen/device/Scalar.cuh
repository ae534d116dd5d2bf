// The scalar functions of ir/graph/Enums.td, each under its name there in lower camel case.
#pragma once

#include "Types.cuh"

namespace onnxc::fn {

#ifdef ONNXC_HOST
#define ONNXC_LIBM(name) __builtin_##name
#else
#define ONNXC_LIBM(name) ::name
#endif
#define ONNXC_UNARY(name, libm)                                                                    \
  ONNXC_DEVICE f32 name(f32 x) { return ONNXC_LIBM(libm##f)(x); }                                  \
  ONNXC_DEVICE f64 name(f64 x) { return ONNXC_LIBM(libm)(x); }
#define ONNXC_BINARY(name, libm)                                                                   \
  ONNXC_DEVICE f32 name(f32 a, f32 b) { return ONNXC_LIBM(libm##f)(a, b); }                        \
  ONNXC_DEVICE f64 name(f64 a, f64 b) { return ONNXC_LIBM(libm)(a, b); }

ONNXC_UNARY(abs, fabs)
ONNXC_UNARY(floor, floor)
ONNXC_UNARY(ceil, ceil)
ONNXC_UNARY(round, rint)
ONNXC_UNARY(trunc, trunc)
ONNXC_UNARY(sqrt, sqrt)
ONNXC_UNARY(exp, exp)
ONNXC_UNARY(expm1, expm1)
ONNXC_UNARY(log, log)
ONNXC_UNARY(log1p, log1p)
ONNXC_UNARY(sin, sin)
ONNXC_UNARY(cos, cos)
ONNXC_UNARY(tan, tan)
ONNXC_UNARY(asin, asin)
ONNXC_UNARY(acos, acos)
ONNXC_UNARY(atan, atan)
ONNXC_UNARY(sinh, sinh)
ONNXC_UNARY(cosh, cosh)
ONNXC_UNARY(tanh, tanh)
ONNXC_UNARY(asinh, asinh)
ONNXC_UNARY(acosh, acosh)
ONNXC_UNARY(atanh, atanh)
ONNXC_UNARY(erf, erf)
ONNXC_BINARY(pow, pow)
ONNXC_BINARY(rem, fmod)
ONNXC_BINARY(copySign, copysign)
ONNXC_DEVICE f32 fma(f32 a, f32 b, f32 c) { return ONNXC_LIBM(fmaf)(a, b, c); }
ONNXC_DEVICE f64 fma(f64 a, f64 b, f64 c) { return ONNXC_LIBM(fma)(a, b, c); }
#ifdef ONNXC_HOST
template <typename T>
ONNXC_DEVICE T rsqrt(T x) {
  return 1 / sqrt(x);
}
#else
ONNXC_UNARY(rsqrt, rsqrt)
#endif
#undef ONNXC_LIBM
#undef ONNXC_UNARY
#undef ONNXC_BINARY

#define ONNXC_GENERIC                                                                              \
  template <typename T>                                                                            \
  ONNXC_DEVICE

// Signed integers wrap, which C++ promises only of unsigned ones. The compiler narrows these again.
ONNXC_GENERIC T add(T a, T b) { return T(u64(a) + u64(b)); }
ONNXC_GENERIC T sub(T a, T b) { return T(u64(a) - u64(b)); }
ONNXC_GENERIC T mul(T a, T b) { return T(u64(a) * u64(b)); }
ONNXC_GENERIC T neg(T x) { return T(0 - u64(x)); }
ONNXC_GENERIC T abs(T x) { return x < 0 ? neg(x) : x; }

ONNXC_GENERIC T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }
ONNXC_GENERIC T sigmoid(T x) {
  T small = exp(-abs(x)); // exp(-x) would overflow where the result is still above zero.
  return (x < 0 ? small : 1) / (1 + small);
}
ONNXC_GENERIC bool isNan(T x) { return x != x; }
ONNXC_GENERIC bool isInf(T x) { return abs(x) == kInfinity; }

ONNXC_GENERIC T min(T a, T b) { return a < b || a != a ? a : b; }
ONNXC_GENERIC T max(T a, T b) { return a > b || a != a ? a : b; }
#if ONNXC_SM >= 80
ONNXC_DEVICE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
ONNXC_DEVICE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Dividing the lowest integer by -1 would trap.
ONNXC_GENERIC T div(T a, T b) { return b == 0 ? 0 : kIsSigned<T> && b == T(-1) ? neg(a) : a / b; }
ONNXC_GENERIC T rem(T a, T b) { return b == 0 ? a : kIsSigned<T> && b == T(-1) ? 0 : a % b; }

/// Whether rounding a quotient down differs from rounding it toward zero.
ONNXC_GENERIC bool opposes(T remainder, T divisor) {
  return (remainder < 0 && divisor > 0) || (remainder > 0 && divisor < 0);
}
ONNXC_GENERIC T mod(T a, T b) {
  T remainder = rem(a, b);
  return opposes(remainder, b) ? remainder + b : remainder;
}
ONNXC_GENERIC T floorDiv(T a, T b) {
  if constexpr (kIsFloat<T>)
    return floor(a / b);
  else
    return div(a, b) - opposes(rem(a, b), b);
}

ONNXC_GENERIC T pow(T base, T exponent) {
  // Only the reciprocals of 1 and -1 are integers.
  if (exponent < 0 && base != 1 && base != T(-1))
    return 0;
  T result = 1;
  for (u64 bits = exponent < 0 ? exponent & 1 : exponent; bits; bits >>= 1, base = mul(base, base))
    if (bits & 1)
      result = mul(result, base);
  return result;
}

ONNXC_GENERIC T shl(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : 0; }
ONNXC_GENERIC T shr(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(a >> b) : 0; }

ONNXC_GENERIC f32 roundF16(T x) { return toF32(cast<f16>(x)); }
ONNXC_GENERIC f32 roundBF16(T x) { return toF32(cast<bf16>(x)); }
#undef ONNXC_GENERIC

/// The sine or cosine of a value of f16, to a few units of f32's last place. The general functions
/// branch for huge angles, which keeps a thread's elements from overlapping.
template <bool Cosine>
ONNXC_DEVICE f32 waveOfF16(f32 x) {
  constexpr f32 kRounder = 0x1.8p23f, kInversePi = 0.318309886f;
  f32 shifted = fma(x, kInversePi, Cosine ? -0.5f : 0.f) + kRounder;
  f32 halfTurns = shifted - kRounder + (Cosine ? 0.5f : 0.f);
  // Pi in three parts (Cody and Waite), and then a polynomial that is fitted up to a quarter turn.
  f32 rest = fma(halfTurns, -1.5099579e-7f, fma(halfTurns, -3.1415925f, x));
  rest = fma(halfTurns, -1.0780601e-14f, rest);
  f32 square = rest * rest, p = fma(2.60676052e-6f, square, -1.98101625e-4f);
  p = fma(fma(fma(p, square, 8.33307579e-3f), square, -0.166666597f), square, 1.f);
  return bitCast<f32>(bitCast<u32>(rest * p) ^ (bitCast<u32>(shifted) + Cosine) << 31);
}

} // namespace onnxc::fn

/// Accurate enough for a result that is stored in f16.
namespace onnxc::fast {

constexpr f32 kLog2E = 1.44269504f;

#ifdef ONNXC_HOST
#define ONNXC_UNARY(name, instruction, exact)                                                      \
  ONNXC_DEVICE f32 name(f32 x) { return exact; }
ONNXC_DEVICE f32 div(f32 a, f32 b) { return a / b; }
#else
#define ONNXC_UNARY(name, instruction, exact)                                                      \
  ONNXC_DEVICE f32 name(f32 x) {                                                                   \
    asm(instruction " %0, %0;" : "+f"(x));                                                         \
    return x;                                                                                      \
  }
ONNXC_DEVICE f32 div(f32 a, f32 b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
ONNXC_UNARY(exp2, "ex2.approx.ftz.f32", __builtin_exp2f(x))
ONNXC_UNARY(reciprocal, "rcp.approx.ftz.f32", 1 / x)
ONNXC_UNARY(sqrt, "sqrt.approx.f32", fn::sqrt(x))
ONNXC_UNARY(rsqrt, "rsqrt.approx.f32", fn::rsqrt(x))
ONNXC_UNARY(tanh, "tanh.approx.f32", fn::tanh(x))
#undef ONNXC_UNARY

ONNXC_DEVICE f32 exp(f32 x) { return exp2(x * kLog2E); }
ONNXC_DEVICE f32 sigmoid(f32 x) { return reciprocal(1 + exp(-x)); }

/// 1 - 2^(-t * p(t)) for t = |x|, where p is fitted to within 1e-6 of erf and grows without bound.
ONNXC_DEVICE f32 erf(f32 x) {
  f32 t = fn::abs(x);
  f32 p = fn::fma(0.00294416867f, t, -0.0295900791f);
  p = fn::fma(fn::fma(fn::fma(p, t, 0.148665669f), t, 0.91850935f), t, 1.62788901f);
  return fn::copySign(1 - exp2(-t * p), x);
}

} // namespace onnxc::fast
