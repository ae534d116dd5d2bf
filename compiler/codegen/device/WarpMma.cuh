// One warp's tensor-core instructions (sm_80).
//
// A fragment is an 8x8 matrix of f16 or bf16 with a word in each lane: lane l has row l / 4,
// columns 2 * (l % 4) and the next.
#pragma once

#include "SharedTile.cuh"

namespace onnxc {

/// An f32 of which the tensor cores ignore the lowest 13 bits. It takes the place of two f16.
struct tf32 {
  u32 bits;
};
ONNXC_DEVICE f32 toF32(tf32 x) { return bitCast<f32>(x.bits & ~0x1fffu); }
ONNXC_DEVICE tf32 toTF32(f32 x) {
#ifdef ONNXC_HOST
  return {bitCast<u32>(x) + (x == x ? 0x1000 : 0)};
#else
  tf32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result.bits) : "f"(x));
  return result;
#endif
}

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
/// A row of 16 elements, from the fragments `low` and `high` of a warp's words.
template <typename T, int N>
static inline Array<f32, 16> fragmentRow(const Array<u32, N> *lanes, int row, int low, int high) {
  Array<u32, 8> words;
  for (int i = 0; i < 8; ++i)
    words[i] = lanes[4 * row + i % 4][i < 4 ? low : high];
  Array<f32, 16> values = {};
  auto elements = bitCast<Array<T, sizeof(words) / sizeof(T)>>(words);
  for (unsigned i = 0; i < sizeof(words) / sizeof(T); ++i)
    values[i] = toF32(elements[i]);
  return values;
}
} // namespace host
#endif

/// sums[m][n] += the sum of a[m][k] * b[n][k], for 16 m, 8 n and 16 k.
///
/// The fragments of `a` go down, then across; `b0` and `b1` are the two halves of k. Lane l has
/// four sums: columns 2 * (l % 4) and the next of row l / 4, then of row l / 4 + 8.
template <typename T>
ONNXC_DEVICE void warpMma(f32 *sums, const Array<u32, 4> &a, u32 b0, u32 b1) {
#ifdef ONNXC_HOST
  const auto *lanes = host::gatherWarp(Array<u32, 6>{a[0], a[1], a[2], a[3], b0, b1});
  int lane = host::self->rank % kWarpSize;
  for (int i = 0; i < 4; ++i) {
    Array<f32, 16> row = host::fragmentRow<T>(lanes, lane / 4, i / 2, i / 2 + 2);
    Array<f32, 16> column = host::fragmentRow<T>(lanes, lane % 4 * 2 + i % 2, 4, 5);
    for (int k = 0; k < 16; ++k)
      sums[i] += row[k] * column[k];
  }
#else
#define ONNXC_MMA(depth, type)                                                                     \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32 "                         \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsSame<T, f16>)
    ONNXC_MMA("k16", "f16");
  else if constexpr (kIsSame<T, bf16>)
    ONNXC_MMA("k16", "bf16");
  else
    ONNXC_MMA("k8", "tf32");
#undef ONNXC_MMA
#endif
}

} // namespace onnxc
