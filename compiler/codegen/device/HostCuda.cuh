// CUDA's keywords, vectors, intrinsics and atomics, for a plugin that runs on the CPU.
#pragma once

#include "Threads.cuh"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

// A CPU thread runs one block at a time.
#define __shared__ thread_local
extern "C" {
alignas(1024) __thread char onnxcDynamicShared[228 << 10];
}
#define ONNXC_EXTERN_SHARED extern __thread
#define ONNXC_AT_DYNAMIC_SHARED asm("onnxcDynamicShared")

constexpr int warpSize = onnxc::kWarpSize;

#define ONNXC_VECTORS(name, T)                                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                               \
  struct name##3 { T x, y, z; };                                                                   \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                    \
  ONNXC_DEVICE name##2 make_##name##2(T x, T y) { return {x, y}; }                                 \
  ONNXC_DEVICE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                         \
  ONNXC_DEVICE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
ONNXC_VECTORS(char, signed char)
ONNXC_VECTORS(uchar, unsigned char)
ONNXC_VECTORS(short, short)
ONNXC_VECTORS(ushort, unsigned short)
ONNXC_VECTORS(int, int)
ONNXC_VECTORS(uint, unsigned)
ONNXC_VECTORS(float, float)
ONNXC_VECTORS(double, double)

//===- Arithmetic -===//

// Like CUDA's, these pass over a NaN.
ONNXC_DEVICE auto min(auto a, auto b) { return +b < +a || a != a ? +b : +a; }
ONNXC_DEVICE auto max(auto a, auto b) { return +b > +a || a != a ? +b : +a; }

// The C library declares some of the fast forms' names, and does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
ONNXC_DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }
ONNXC_DEVICE double rsqrt(double x) { return 1 / sqrt(x); }
ONNXC_DEVICE float __fadd_rn(float a, float b) { return a + b; }
ONNXC_DEVICE float __fsub_rn(float a, float b) { return a - b; }
ONNXC_DEVICE float __fmul_rn(float a, float b) { return a * b; }
ONNXC_DEVICE float __fdiv_rn(float a, float b) { return a / b; }
ONNXC_DEVICE float __fdividef(float a, float b) { return a / b; }
ONNXC_DEVICE float __frcp_rn(float x) { return 1 / x; }
ONNXC_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
ONNXC_DEVICE int __float2int_rz(float x) { return x != x ? 0 : onnxc::floatToInteger<int>(x); }
ONNXC_DEVICE int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
ONNXC_DEVICE int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
ONNXC_DEVICE int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
ONNXC_DEVICE int __float_as_int(float x) { return onnxc::bitCast<int>(x); }
ONNXC_DEVICE unsigned __float_as_uint(float x) { return onnxc::bitCast<unsigned>(x); }
ONNXC_DEVICE float __int_as_float(int x) { return onnxc::bitCast<float>(x); }
ONNXC_DEVICE float __uint_as_float(unsigned x) { return onnxc::bitCast<float>(x); }
ONNXC_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
ONNXC_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
ONNXC_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
ONNXC_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
ONNXC_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
ONNXC_DEVICE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
ONNXC_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

//===- Memory -===//

ONNXC_DEVICE auto __ldg(const auto *address) { return *address; }
ONNXC_DEVICE void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
ONNXC_DEVICE void __threadfence_block() {}

#define ONNXC_ATOMIC(name, result)                                                                 \
  template <typename T>                                                                            \
  ONNXC_DEVICE T name(T *address, auto operand) {                                                  \
    T old, next, value = operand;                                                                  \
    __atomic_load(address, &old, __ATOMIC_RELAXED);                                                \
    do                                                                                             \
      next = (result);                                                                             \
    while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED,                \
                                      __ATOMIC_RELAXED));                                          \
    return old;                                                                                    \
  }
ONNXC_ATOMIC(atomicAdd, old + value)
ONNXC_ATOMIC(atomicSub, old - value)
ONNXC_ATOMIC(atomicExch, value)
ONNXC_ATOMIC(atomicMin, min(old, value))
ONNXC_ATOMIC(atomicMax, max(old, value))
ONNXC_ATOMIC(atomicAnd, (old & value))
ONNXC_ATOMIC(atomicOr, old | value)
ONNXC_ATOMIC(atomicXor, old ^ value)
ONNXC_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T>
ONNXC_DEVICE T atomicCAS(T *address, auto expected, auto value) {
  T old = expected;
  __atomic_compare_exchange_n(address, &old, T(value), false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return old;
}

//===- Threads. Whatever the mask, all of a warp that has not returned must take part. -===//

ONNXC_DEVICE void __syncthreads() { onnxc::barrier(); }
ONNXC_DEVICE int __syncthreads_or(int flag) { return onnxc::barrierAny(flag); }
ONNXC_DEVICE int __syncthreads_and(int flag) { return !onnxc::barrierAny(!flag); }
ONNXC_DEVICE void __syncwarp(unsigned = ~0u) { onnxc::warpBarrier(); }

namespace onnxc::host {
ONNXC_DEVICE int lane() { return self->rank % kWarpSize; }
} // namespace onnxc::host

// The sign makes a float of a narrow value, which CUDA's own overloads give back unchanged too.
ONNXC_DEVICE auto __shfl_sync(unsigned, auto value, int source, int width = warpSize) {
  return onnxc::shuffle(+value, (onnxc::host::lane() & -width) | (source & (width - 1)));
}
ONNXC_DEVICE auto __shfl_up_sync(unsigned, auto value, int by, int width = warpSize) {
  int lane = onnxc::host::lane();
  return onnxc::shuffle(+value, lane % width >= by ? lane - by : lane);
}
ONNXC_DEVICE auto __shfl_down_sync(unsigned, auto value, int by, int width = warpSize) {
  int lane = onnxc::host::lane();
  return onnxc::shuffle(+value, lane % width + by < width ? lane + by : lane);
}
ONNXC_DEVICE auto __shfl_xor_sync(unsigned, auto value, int bits, int width = warpSize) {
  int lane = onnxc::host::lane();
  return onnxc::shuffle(+value, (lane ^ bits) / width > lane / width ? lane : lane ^ bits);
}

ONNXC_DEVICE unsigned __ballot_sync(unsigned mask, int flag) {
  // What a lane left behind when it returned is from an earlier exchange.
  struct Vote {
    uint64_t exchange;
    bool flag;
  };
  const onnxc::host::Dim3 &block = blockIdx;
  uint64_t exchange = (((uint64_t(block.z) * gridDim.y + block.y) * gridDim.x + block.x) << 32) +
                      onnxc::host::self->numExchanges + 1;
  const Vote *votes = onnxc::host::gatherWarp(Vote{exchange, flag != 0});
  unsigned bits = 0;
  for (int lane = 0; lane < warpSize; ++lane)
    bits |= unsigned(votes[lane].exchange == exchange && votes[lane].flag) << lane;
  return bits & mask;
}
ONNXC_DEVICE int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }
ONNXC_DEVICE int __all_sync(unsigned mask, int flag) { return __ballot_sync(mask, !flag) == 0; }
