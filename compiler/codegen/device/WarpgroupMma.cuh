// The tensor-core instructions of a warpgroup, which is four consecutive warps (sm_90a).
//
// They run in the background: `beginMmas`, any `warpgroupMma`, `commitMmas`, and `waitMmas` before
// the sums are used or the operands overwritten.
#pragma once

#include "WarpMma.cuh"

namespace onnxc {

constexpr int kWarpgroupSize = 4 * kWarpSize;

/// A place in a swizzled tile: the unswizzled address of an operand's first element.
template <int RowBytes>
struct TileOperand {
  SharedAddress start;
  /// Added to `start`. A constant here costs nothing.
  u32 offset = 0;

  ONNXC_METHOD u64 descriptor() const {
    constexpr u64 kEightRows = 8 * RowBytes / kPackBytes;
    constexpr u64 kSwizzleMode = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
    u32 low = ((start / kPackBytes & 0x3fff) | u32(kEightRows << 16)) + offset / kPackBytes;
    return kSwizzleMode << 62 | kEightRows << 32 | low;
  }
};

#ifdef ONNXC_HOST

namespace host {

using Floats = f32 __attribute__((vector_size(32)));

template <typename T, int RowBytes>
static inline Floats packAt(TileOperand<RowBytes> tile, int row, int pack) {
  using Halves = _Float16 __attribute__((vector_size(kPackBytes)));
  using Bits = u16 __attribute__((vector_size(kPackBytes)));
  using Words = u32 __attribute__((vector_size(32)));
  Bits bits;
  SharedAddress address =
      swizzle<RowBytes>(tile.start + tile.offset + row * RowBytes + pack * kPackBytes);
  if constexpr (kIsSame<T, tf32>) {
    const tf32 *four = sharedPointer<tf32>(address);
    return Floats{toF32(four[0]), toF32(four[1]), toF32(four[2]), toF32(four[3])};
  }
  __builtin_memcpy(&bits, sharedPointer<T>(address), kPackBytes);
  if constexpr (kIsSame<T, bf16>)
    return Floats(__builtin_convertvector(bits, Words) << 16);
#if defined(__F16C__) && !defined(__clang__)
  using Shorts = short __attribute__((vector_size(kPackBytes)));
  return __builtin_ia32_vcvtph2ps256(Shorts(bits)); // GCC would convert them one by one.
#else
  return __builtin_convertvector(Halves(bits), Floats);
#endif
}

/// The warpgroup's threads divide an operand's packs among them.
template <int RowBytes>
static inline void requirePublished(TileOperand<RowBytes> tile, int rows, int packs) {
  for (int i = self->rank % kWarpgroupSize; i < rows * packs; i += kWarpgroupSize)
    self->requireFenced(self, swizzle<RowBytes>(tile.start + tile.offset + i / packs * RowBytes +
                                                i % packs * kPackBytes));
}

/// `a` holds the thread's two rows, as two packs each.
template <typename T, int N, bool Transposed, int RowBytes>
__attribute__((noinline)) static void multiplyRows(f32 *sums, const Array<Floats, 4> &a,
                                                   TileOperand<RowBytes> b, bool accumulate) {
  requirePublished(b, Transposed ? 16 : N, Transposed ? N / 8 : 2);
  int firstColumn = self->rank % 4 * 2;
  for (int i = 0; i < N / 4; ++i) {
    int n = i / 2 * 8 + firstColumn + i % 2;
    Floats column[2];
    if constexpr (Transposed) {
      for (int k = 0; k < 16; ++k)
        column[k / 8][k % 8] = packAt<T>(b, k, n / 8)[n % 8];
    } else {
      column[0] = packAt<T>(b, n, 0), column[1] = packAt<T>(b, n, 1);
    }
    for (int half = 0; half < 2; ++half) {
      Floats p = a[2 * half] * column[0] + a[2 * half + 1] * column[1];
      p += __builtin_shufflevector(p, p, 4, 5, 6, 7, 0, 1, 2, 3);
      p += __builtin_shufflevector(p, p, 2, 3, 0, 1, 6, 7, 4, 5);
      f32 &sum = sums[i / 2 * 4 + 2 * half + i % 2];
      sum = (accumulate ? sum : 0) + p[0] + p[1];
    }
  }
}

} // namespace host

ONNXC_DEVICE void publishToMmas() { host::self->fenceProxy(host::self); }
ONNXC_DEVICE void beginMmas() {}
ONNXC_DEVICE void commitMmas() {}
template <int Pending>
ONNXC_DEVICE void waitMmas() {}
template <int N>
ONNXC_DEVICE void pinSums(Array<f32, N> &) {}

template <typename T, int Count, int RowBytes>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, TileOperand<RowBytes> a,
                               TileOperand<RowBytes> b, bool accumulate = true) {
  host::requirePublished(a, 64, 2);
  int thread = host::self->rank % kWarpgroupSize;
  int row = thread / kWarpSize * 16 + thread % kWarpSize / 4;
  Array<host::Floats, 4> rows;
  for (int i = 0; i < 4; ++i)
    rows[i] = host::packAt<T>(a, row + i / 2 * 8, i % 2);
  host::multiplyRows<T, 2 * Count, false>(sums.values, rows, b, accumulate);
}

template <typename T, bool Transposed = false, int Count, int RowBytes>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, const Array<u32, 4> &a,
                               TileOperand<RowBytes> b, bool accumulate = true) {
  const Array<u32, 4> *lanes = host::gatherWarp(a);
  Array<host::Floats, 4> rows;
  for (int half = 0; half < 2; ++half) {
    Array<f32, 16> row = host::fragmentRow<T>(lanes, host::self->rank % 32 / 4, half, half + 2);
    __builtin_memcpy(&rows[2 * half], &row, sizeof(row));
  }
  host::multiplyRows<T, 2 * Count, Transposed>(sums.values, rows, b, accumulate);
}

#else

/// The tensor cores read through the async proxy. So this comes after a thread's stores to a tile
/// and after the wait for its copies, and before the barrier that hands the tile over.
ONNXC_DEVICE void publishToMmas() { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }
ONNXC_DEVICE void beginMmas() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
ONNXC_DEVICE void commitMmas() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

/// Waits for all but this warp's latest `Pending` groups.
template <int Pending>
ONNXC_DEVICE void waitMmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

/// Keeps the compiler from moving arithmetic on the sums across this point. It belongs after
/// `waitMmas`, and before `beginMmas` if they were just written.
template <int N>
ONNXC_DEVICE void pinSums(Array<f32, N> &sums) {
  ONNXC_UNROLL
  for (int i = 0; i < N; ++i)
    asm volatile("" : "+f"(sums[i]) : : "memory");
}

// Inline PTX has no arrays, so each width spells out its registers.
// clang-format off
#define ONNXC_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define ONNXC_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define ONNXC_NAMES_32 ONNXC_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define ONNXC_NAMES_48 ONNXC_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define ONNXC_NAMES_64 ONNXC_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define ONNXC_NAMES_80 ONNXC_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define ONNXC_NAMES_96 ONNXC_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define ONNXC_NAMES_112 ONNXC_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define ONNXC_NAMES_128 ONNXC_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define ONNXC_NAMES_144 ONNXC_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define ONNXC_NAMES_160 ONNXC_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define ONNXC_NAMES_176 ONNXC_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define ONNXC_NAMES_192 ONNXC_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define ONNXC_NAMES_208 ONNXC_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define ONNXC_NAMES_224 ONNXC_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define ONNXC_NAMES_240 ONNXC_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define ONNXC_NAMES_256 ONNXC_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define ONNXC_SUMS_16 ONNXC_FOUR(0), ONNXC_FOUR(4)
#define ONNXC_SUMS_32 ONNXC_SUMS_16, ONNXC_FOUR(8), ONNXC_FOUR(12)
#define ONNXC_SUMS_48 ONNXC_SUMS_32, ONNXC_FOUR(16), ONNXC_FOUR(20)
#define ONNXC_SUMS_64 ONNXC_SUMS_48, ONNXC_FOUR(24), ONNXC_FOUR(28)
#define ONNXC_SUMS_80 ONNXC_SUMS_64, ONNXC_FOUR(32), ONNXC_FOUR(36)
#define ONNXC_SUMS_96 ONNXC_SUMS_80, ONNXC_FOUR(40), ONNXC_FOUR(44)
#define ONNXC_SUMS_112 ONNXC_SUMS_96, ONNXC_FOUR(48), ONNXC_FOUR(52)
#define ONNXC_SUMS_128 ONNXC_SUMS_112, ONNXC_FOUR(56), ONNXC_FOUR(60)
#define ONNXC_SUMS_144 ONNXC_SUMS_128, ONNXC_FOUR(64), ONNXC_FOUR(68)
#define ONNXC_SUMS_160 ONNXC_SUMS_144, ONNXC_FOUR(72), ONNXC_FOUR(76)
#define ONNXC_SUMS_176 ONNXC_SUMS_160, ONNXC_FOUR(80), ONNXC_FOUR(84)
#define ONNXC_SUMS_192 ONNXC_SUMS_176, ONNXC_FOUR(88), ONNXC_FOUR(92)
#define ONNXC_SUMS_208 ONNXC_SUMS_192, ONNXC_FOUR(96), ONNXC_FOUR(100)
#define ONNXC_SUMS_224 ONNXC_SUMS_208, ONNXC_FOUR(104), ONNXC_FOUR(108)
#define ONNXC_SUMS_240 ONNXC_SUMS_224, ONNXC_FOUR(112), ONNXC_FOUR(116)
#define ONNXC_SUMS_256 ONNXC_SUMS_240, ONNXC_FOUR(120), ONNXC_FOUR(124)
#define ONNXC_EACH_WIDTH(X, ...) \
  X(__VA_ARGS__, 16, "%8", "%9", "%10", "%11", "%12", "%13", "%14") \
  X(__VA_ARGS__, 32, "%16", "%17", "%18", "%19", "%20", "%21", "%22") \
  X(__VA_ARGS__, 48, "%24", "%25", "%26", "%27", "%28", "%29", "%30") \
  X(__VA_ARGS__, 64, "%32", "%33", "%34", "%35", "%36", "%37", "%38") \
  X(__VA_ARGS__, 80, "%40", "%41", "%42", "%43", "%44", "%45", "%46") \
  X(__VA_ARGS__, 96, "%48", "%49", "%50", "%51", "%52", "%53", "%54") \
  X(__VA_ARGS__, 112, "%56", "%57", "%58", "%59", "%60", "%61", "%62") \
  X(__VA_ARGS__, 128, "%64", "%65", "%66", "%67", "%68", "%69", "%70") \
  X(__VA_ARGS__, 144, "%72", "%73", "%74", "%75", "%76", "%77", "%78") \
  X(__VA_ARGS__, 160, "%80", "%81", "%82", "%83", "%84", "%85", "%86") \
  X(__VA_ARGS__, 176, "%88", "%89", "%90", "%91", "%92", "%93", "%94") \
  X(__VA_ARGS__, 192, "%96", "%97", "%98", "%99", "%100", "%101", "%102") \
  X(__VA_ARGS__, 208, "%104", "%105", "%106", "%107", "%108", "%109", "%110") \
  X(__VA_ARGS__, 224, "%112", "%113", "%114", "%115", "%116", "%117", "%118") \
  X(__VA_ARGS__, 240, "%120", "%121", "%122", "%123", "%124", "%125", "%126") \
  X(__VA_ARGS__, 256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
#define ONNXC_WGMMA(type, depth, n, flag, operands, ...) \
  if constexpr (2 * Count == n && kIsSame<T, type>) \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, " flag ", 0;" \
                 "wgmma.mma_async.sync.aligned.m64n" #n depth ".f32." #type "." #type \
                 " {" ONNXC_NAMES_##n "}, " operands "; }" \
                 : ONNXC_SUMS_##n \
                 : "r"(u32(accumulate)), "l"(b.descriptor()), __VA_ARGS__);
#define ONNXC_FROM_TILE(type, depth, orders, n, flag, second, first, ...) \
  ONNXC_WGMMA(type, depth, n, flag, first ", " second ", add, 1, 1" orders, "l"(a.descriptor()))
#define ONNXC_FROM_FRAGMENTS(type, n, flag, second, a0, a1, a2, a3, order) \
  ONNXC_WGMMA(type, "k16", n, flag, "{" a0 "," a1 "," a2 "," a3 "}, " second ", add, 1, 1, " order, \
              "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(Transposed)))
// clang-format on

/// sums[m][n] += the sum of a[m][k] * b[n][k], for 64 m, 2 * Count n and 32 bytes of k. Each warp
/// has 16 rows, and a lane has four sums for every 8 columns, placed as for `warpMma`.
template <typename T, int Count, int RowBytes>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, TileOperand<RowBytes> a,
                               TileOperand<RowBytes> b, bool accumulate = true) {
  static_assert(Count % 8 == 0 && Count <= 128);
  ONNXC_EACH_WIDTH(ONNXC_FROM_TILE, f16, "k16", ", 0, 0")
  ONNXC_EACH_WIDTH(ONNXC_FROM_TILE, bf16, "k16", ", 0, 0")
  ONNXC_EACH_WIDTH(ONNXC_FROM_TILE, tf32, "k8", "")
}

/// The same with `a` in fragments, as for `warpMma`. If `Transposed`, the tile holds b[k][n], and
/// one of its rows has all of n.
template <typename T, bool Transposed = false, int Count, int RowBytes>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, const Array<u32, 4> &a,
                               TileOperand<RowBytes> b, bool accumulate = true) {
  static_assert(Count % 8 == 0 && Count <= 128 && (!Transposed || 4 * Count <= RowBytes));
  ONNXC_EACH_WIDTH(ONNXC_FROM_FRAGMENTS, f16)
  ONNXC_EACH_WIDTH(ONNXC_FROM_FRAGMENTS, bf16)
}

#endif

} // namespace onnxc
