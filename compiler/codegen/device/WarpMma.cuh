// One warp's tensor-core instructions.
//
// A fragment is 8 rows of 16 bytes, with a word in each lane: lane l has word l % 4 of row l / 4.
#pragma once

#include "SharedTile.cuh"

namespace onnxc {

/// An instruction takes this many bytes of each row of its factors.
constexpr int kMmaBytes = 32;

template <typename T>
constexpr bool kIsInt8 = kIsSame<T, i8> || kIsSame<T, u8>;

/// Loads four fragments. Lane l gives the address of row l % 8 of fragment l / 8.
template <bool Transposed = false>
ONNXC_DEVICE Array<u32, 4> loadFragments(SharedAddress row) {
  Array<u32, 4> words;
#ifdef ONNXC_HOST
  const SharedAddress *rows = host::gatherWarp(row);
  int lane = host::self->rank % kWarpSize;
  host::requireAligned(sharedPointer<u16>(row), kPackBytes);
  for (int f = 0; f < 4; ++f) {
    auto at = [&](int i, int j) -> u32 {
      return sharedPointer<u16>(rows[8 * f + (Transposed ? j : i)])[Transposed ? i : j];
    };
    words[f] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
  }
  warpBarrier(); // Else a lane could overwrite a row that another has yet to read.
#else
#define ONNXC_LDMATRIX(order)                                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                    \
               : "r"(row)                                                                          \
               : "memory")
  if constexpr (Transposed)
    ONNXC_LDMATRIX(".trans");
  else
    ONNXC_LDMATRIX("");
#undef ONNXC_LDMATRIX
#endif
  return words;
}

#ifdef ONNXC_HOST
namespace host {

using Floats = f32 __attribute__((vector_size(32)));

/// The elements of one row of an instruction's factor.
template <typename T>
using Terms = Array<Floats, kMmaBytes / sizeof(T) / 8>;

template <typename T>
static inline Terms<T> termsOf(const Array<u32, 8> &words) {
  Terms<T> terms;
  auto elements = bitCast<Array<T, kMmaBytes / sizeof(T)>>(words);
#if defined(__F16C__) && !defined(__clang__)
  // GCC would convert them one by one.
  using Shorts = short __attribute__((vector_size(kPackBytes)));
  if constexpr (kIsSame<T, f16>) {
    auto packs = bitCast<Array<Shorts, 2>>(words);
    return {__builtin_ia32_vcvtph2ps256(packs[0]), __builtin_ia32_vcvtph2ps256(packs[1])};
  }
#else
  if constexpr (kIsSame<T, f16>) {
    using Halves = _Float16 __attribute__((vector_size(kPackBytes)));
    auto packs = bitCast<Array<Halves, 2>>(words);
    return {__builtin_convertvector(packs[0], Floats), __builtin_convertvector(packs[1], Floats)};
  }
#endif
  for (unsigned i = 0; i < kMmaBytes / sizeof(T); ++i) {
    if constexpr (kIsInt8<T>)
      terms[i / 8][i % 8] = elements[i];
    else
      terms[i / 8][i % 8] = toF32(elements[i]);
  }
  return terms;
}

/// From the fragments `low` and `high` of a warp's words.
template <typename T, int N>
static inline Terms<T> fragmentRow(const Array<u32, N> *lanes, int row, int low, int high) {
  Array<u32, 8> words;
  for (int i = 0; i < 8; ++i)
    words[i] = lanes[4 * row + i % 4][i < 4 ? low : high];
  return termsOf<T>(words);
}

/// With TF32 factors the sum is cut off, as on the GPU. Narrower ones would hide that.
template <typename Sum, int N>
static inline Sum addProducts(Sum sum, const Array<Floats, N> &a, const Array<Floats, N> &b) {
  if constexpr (N == 1) {
    f64 exact = sum;
    for (int i = 0; i < 8; ++i)
      exact += f64(a[0][i]) * b[0][i];
    f32 nearest = f32(exact);
    bool isFarther = fn::abs(f64(nearest)) > fn::abs(exact) && !fn::isInf(nearest);
    return bitCast<f32>(bitCast<u32>(nearest) - isFarther);
  } else {
    Floats p = a[0] * b[0];
    for (int i = 1; i < N; ++i)
      p += a[i] * b[i];
    p += __builtin_shufflevector(p, p, 4, 5, 6, 7, 0, 1, 2, 3);
    p += __builtin_shufflevector(p, p, 2, 3, 0, 1, 6, 7, 4, 5);
    return sum + Sum(p[0] + p[1]);
  }
}

} // namespace host
#else

/// The part of an instruction's name that its factors decide, and the flags that wgmma then needs.
template <typename A, typename B>
struct MmaTypes;
#define ONNXC_MMA_TYPES(A, B, depth, types, sum, flags, transposition)                             \
  template <>                                                                                      \
  struct MmaTypes<A, B> {                                                                          \
    static constexpr char kOfWarp[] = "k" #depth ".row.col." sum types "." sum;                    \
    static constexpr char kOfWarpgroup[] = "k" #depth "." sum types;                               \
    static constexpr char kFromTile[] = flags transposition transposition;                         \
    static constexpr char kFromFragments[] = flags transposition;                                  \
  };
ONNXC_MMA_TYPES(f16, f16, 16, ".f16.f16", "f32", ", 1, 1", ", 0")
ONNXC_MMA_TYPES(bf16, bf16, 16, ".bf16.bf16", "f32", ", 1, 1", ", 0")
ONNXC_MMA_TYPES(tf32, tf32, 8, ".tf32.tf32", "f32", ", 1, 1", "")
ONNXC_MMA_TYPES(e4m3, e4m3, 32, ".e4m3.e4m3", "f32", ", 1, 1", "")
ONNXC_MMA_TYPES(i8, i8, 32, ".s8.s8", "s32", " ", "")
ONNXC_MMA_TYPES(i8, u8, 32, ".s8.u8", "s32", " ", "")
ONNXC_MMA_TYPES(u8, i8, 32, ".u8.s8", "s32", " ", "")
ONNXC_MMA_TYPES(u8, u8, 32, ".u8.u8", "s32", " ", "")
#undef ONNXC_MMA_TYPES

#endif

/// sums[m][n] += the sum of a[m][k] * b[n][k], for 16 m, 8 n and 32 bytes of k.
///
/// The fragments of `a` go down, then across; `b0` and `b1` are the two halves of k. Lane l has
/// four sums: columns 2 * (l % 4) and the next of row l / 4, then of row l / 4 + 8.
template <typename A, typename B, typename Sum>
ONNXC_DEVICE void warpMma(Sum *sums, const Array<u32, 4> &a, u32 b0, u32 b1) {
#ifdef ONNXC_HOST
  const auto *lanes = host::gatherWarp(Array<u32, 6>{a[0], a[1], a[2], a[3], b0, b1});
  int lane = host::self->rank % kWarpSize;
  for (int i = 0; i < 4; ++i)
    sums[i] = host::addProducts(sums[i], host::fragmentRow<A>(lanes, lane / 4, i / 2, i / 2 + 2),
                                host::fragmentRow<B>(lanes, lane % 4 * 2 + i % 2, 4, 5));
#elif ONNXC_SM < 80
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#else
#define ONNXC_MMA(kind)                                                                            \
  asm("mma.sync.aligned.m16n8%10 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1),                              \
        "C"(MmaTypes<A, B>::kOfWarp))
  if constexpr (kIsSame<Sum, f32>)
    ONNXC_MMA("+f");
  else
    ONNXC_MMA("+r");
#undef ONNXC_MMA
#endif
}

} // namespace onnxc
