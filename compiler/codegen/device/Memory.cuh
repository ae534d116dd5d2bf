// Loads and stores of N consecutive elements, aligned to their total size or to 16 bytes.
#pragma once

#include "Types.cuh"

namespace onnxc {

enum class Load {
  Plain,
  /// Through the read-only cache. Only for weights: it may move above `wait`.
  Constant,
  /// Likewise, and never moved below a `wait` that follows it.
  Early,
  /// Likewise, for a matrix that is read once: the L2 cache drops it first.
  Streamed,
  /// Sees what other blocks wrote before an `arrive`.
  Coherent,
};

namespace detail {

/// How many bytes of an access go in one instruction.
template <int Bytes>
constexpr int kPieceBytes = Bytes % 16 == 0 ? 16 : Bytes & -Bytes;

#ifndef ONNXC_HOST
template <int Bytes>
struct Piece;
template <>
struct Piece<1> {
  using Type = u8;
};
template <>
struct Piece<2> {
  using Type = u16;
};
template <>
struct Piece<4> {
  using Type = u32;
};
template <>
struct Piece<8> {
  using Type = uint2;
};
template <>
struct Piece<16> {
  using Type = uint4;
};

#define ONNXC_LOAD_PIECE(instruction, ...)                                                         \
  if constexpr (sizeof(P) == 16)                                                                   \
    asm volatile(instruction ".v4.u32 {%0, %1, %2, %3}, [%4];"                                     \
                 : "=r"(piece.x), "=r"(piece.y), "=r"(piece.z), "=r"(piece.w)                      \
                 : "l"(address)__VA_ARGS__);                                                       \
  else if constexpr (sizeof(P) == 8)                                                               \
    asm volatile(instruction ".v2.u32 {%0, %1}, [%2];"                                             \
                 : "=r"(piece.x), "=r"(piece.y)                                                    \
                 : "l"(address)__VA_ARGS__);                                                       \
  else if constexpr (sizeof(P) == 4)                                                               \
    asm volatile(instruction ".u32 %0, [%1];" : "=r"(piece) : "l"(address)__VA_ARGS__);            \
  else if constexpr (sizeof(P) == 2)                                                               \
    asm volatile(instruction ".u16 %0, [%1];" : "=h"(piece) : "l"(address)__VA_ARGS__);            \
  else {                                                                                           \
    u16 wide;                                                                                      \
    asm volatile(instruction ".u8 %0, [%1];" : "=h"(wide) : "l"(address)__VA_ARGS__);              \
    piece = u8(wide);                                                                              \
  }

template <Load Kind, typename P>
ONNXC_DEVICE P loadPiece(const P *address) {
  P piece;
  if constexpr (Kind == Load::Plain) {
    piece = *address;
  } else if constexpr (Kind == Load::Constant) {
    piece = __ldg(address);
  } else if constexpr (Kind == Load::Early) {
    ONNXC_LOAD_PIECE("ld.global.nc")
  } else if constexpr (Kind == Load::Streamed) {
    ONNXC_LOAD_PIECE("ld.global.cs")
  } else {
    ONNXC_LOAD_PIECE("ld.global.cg", : "memory")
  }
  return piece;
}
#undef ONNXC_LOAD_PIECE
#endif

} // namespace detail

/// Zeros, with no access, unless `mask`.
template <int N, Load Kind = Load::Plain, typename T>
ONNXC_DEVICE Array<T, N> load(const T *address, bool mask = true) {
  constexpr int kBytes = N * sizeof(T), kPiece = detail::kPieceBytes<kBytes>;
#ifdef ONNXC_HOST
  Array<T, N> values = {};
  if (mask) {
    if constexpr (N > 1)
      host::requireAligned(address, kPiece);
    __builtin_memcpy(&values, address, kBytes);
  }
  return values;
#else
  using Piece = typename detail::Piece<kPiece>::Type;
  Array<Piece, kBytes / kPiece> pieces = {};
  if (mask) {
    ONNXC_UNROLL
    for (int i = 0; i < kBytes / kPiece; ++i)
      pieces[i] = detail::loadPiece<Kind>(reinterpret_cast<const Piece *>(address) + i);
  }
  if constexpr (sizeof(T) < 4 && kPiece >= 4) {
    // Otherwise the words are split inside the branch, and each load waits for the one before.
    auto words = bitCast<Array<u32, kBytes / 4>>(pieces);
    ONNXC_UNROLL
    for (int i = 0; i < kBytes / 4; ++i)
      asm("" : "+r"(words[i]));
    return bitCast<Array<T, N>>(words);
  } else {
    return bitCast<Array<T, N>>(pieces);
  }
#endif
}

/// Casts the values to the memory's type.
template <typename T, typename From, int N>
ONNXC_DEVICE void store(T *address, const Array<From, N> &values, bool mask = true) {
  constexpr int kBytes = N * sizeof(T), kPiece = detail::kPieceBytes<kBytes>;
  if (!mask)
    return;
  Array<T, N> stored = castEach<T>(values);
#ifdef ONNXC_HOST
  if constexpr (N > 1)
    host::requireAligned(address, kPiece);
  __builtin_memcpy(address, &stored, kBytes);
  host::noteStore(address, kBytes);
#else
  using Piece = typename detail::Piece<kPiece>::Type;
  auto pieces = bitCast<Array<Piece, kBytes / kPiece>>(stored);
  ONNXC_UNROLL
  for (int i = 0; i < kBytes / kPiece; ++i)
    reinterpret_cast<Piece *>(address)[i] = pieces[i];
#endif
}

/// Asks for the address's line to be brought into the L2 cache.
ONNXC_DEVICE void prefetch(const void *address, bool mask = true) {
#ifndef ONNXC_HOST
  if (mask)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

/// Likewise for the block's share of these bytes, which start at a multiple of 16 (sm_90). Only the
/// blocks that start first take one.
ONNXC_DEVICE void prefetchShare(const char *start, u32 bytes) {
#if ONNXC_SM >= 90
  constexpr u32 kMostBlocks = 128, kLineBytes = 128, kMostLines = 768;
  if ((threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.y | blockIdx.z) != 0)
    return;
  // At its start, a division would hold the thread's warp up.
  u32 log2 = 31 - __clz(min(gridDim.x, kMostBlocks)), blocks = 1 << log2;
  u32 share = min(bytes / kLineBytes >> log2, kMostLines) * kLineBytes;
  if (share > 0 && blockIdx.x < blocks)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 :
                 : "l"(start + blockIdx.x * share), "r"(share));
#endif
}

/// The block's shared memory, which starts at a multiple of 1024 bytes.
template <typename T>
ONNXC_DEVICE T *sharedMemory(int byteOffset = 0) {
#ifdef ONNXC_HOST
  char *blockMemory = host::self->shared;
#else
  extern __shared__ __align__(1024) char blockMemory[];
#endif
  return reinterpret_cast<T *>(blockMemory + byteOffset);
}

/// Generated code takes several results as an array, and one as itself.
template <typename T, int Count>
ONNXC_DEVICE auto asResults(Array<T, Count> values) {
  if constexpr (Count == 1)
    return values[0];
  else
    return values;
}

} // namespace onnxc
