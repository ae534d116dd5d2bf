// The tensor-core instructions of a warpgroup, which is four consecutive warps (sm_90a).
//
// They run in the background: `beginMmas`, any `warpgroupMma`, `commitMmas`, and `waitMmas` before
// the sums are used or the operands overwritten.
#pragma once

#include "WarpMma.cuh"

namespace onnxc {

constexpr int kWarpgroupSize = 4 * kWarpSize;

#ifdef ONNXC_HOST

namespace host {

template <typename T, int RowBytes, int PanelBytes>
static inline Terms<T> rowOf(SharedOperand<T, RowBytes, PanelBytes> tile, int row) {
  Array<u32, 8> words;
  for (int pack = 0; pack < 2; ++pack)
    __builtin_memcpy(&words[4 * pack], sharedPointer<u32>(tile.addressOf(row, pack * kPackBytes)),
                     kPackBytes);
  return termsOf<T>(words);
}

template <typename T, int RowBytes, int PanelBytes>
static inline Terms<T> columnOf(SharedOperand<T, RowBytes, PanelBytes> tile, int column) {
  Array<u16, 16> elements;
  for (int k = 0; k < 16; ++k)
    elements[k] = *sharedPointer<u16>(tile.at(k, 2 * column).addressOf(0, 0));
  return termsOf<T>(bitCast<Array<u32, 8>>(elements));
}

/// The warpgroup's threads divide an operand's packs among them.
static inline void requirePublished(auto tile, int rows, int packs) {
  for (int i = self->rank % kWarpgroupSize; i < rows * packs; i += kWarpgroupSize)
    self->requireFenced(self, tile.at(i / packs, i % packs * kPackBytes).addressOf(0, 0));
}

/// `a` holds the thread's two rows.
template <bool Transposed, typename Sum>
__attribute__((noinline)) static void multiplyRows(Sum *sums, int columns, const auto &a, auto b,
                                                   bool accumulate) {
  requirePublished(b, Transposed ? 16 : columns, Transposed ? columns / 8 : 2);
  for (int i = 0; i < columns / 4; ++i) {
    int n = i / 2 * 8 + self->rank % 4 * 2 + i % 2;
    auto column = Transposed ? columnOf(b, n) : rowOf(b, n);
    for (int half = 0; half < 2; ++half) {
      Sum &sum = sums[i / 2 * 4 + 2 * half + i % 2];
      sum = addProducts(accumulate ? sum : 0, a[half], column);
    }
  }
}

} // namespace host

ONNXC_DEVICE void publishToMmas() { host::self->fenceProxy(host::self); }
ONNXC_DEVICE void beginMmas() {}
ONNXC_DEVICE void commitMmas() {}
template <int Pending>
ONNXC_DEVICE void waitMmas() {}
template <typename T, int N>
ONNXC_DEVICE void pinRegisters(Array<T, N> &) {}

template <typename Sum, int Count, typename A, int RowBytes, int PanelBytes>
ONNXC_DEVICE void warpgroupMma(Array<Sum, Count> &sums, SharedOperand<A, RowBytes, PanelBytes> a,
                               auto b, bool accumulate) {
  host::requirePublished(a, 64, 2);
  int thread = host::self->rank % kWarpgroupSize;
  int row = thread / kWarpSize * 16 + thread % kWarpSize / 4;
  host::Terms<A> rows[] = {host::rowOf(a, row), host::rowOf(a, row + 8)};
  host::multiplyRows<false>(sums.values, 2 * Count, rows, b, accumulate);
}

template <bool Transposed = false, int Count, typename Operand>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, const Array<u32, 4> &a, Operand b,
                               bool accumulate) {
  using T = typename Operand::Element;
  const Array<u32, 4> *lanes = host::gatherWarp(a);
  int row = host::self->rank % kWarpSize / 4;
  host::Terms<T> rows[] = {host::fragmentRow<T>(lanes, row, 0, 2),
                           host::fragmentRow<T>(lanes, row, 1, 3)};
  host::multiplyRows<Transposed>(sums.values, 2 * Count, rows, b, accumulate);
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

/// Keeps the compiler from moving arithmetic on them across this point. It belongs after
/// `waitMmas`, and before `beginMmas` if they were just written.
template <typename T, int N>
ONNXC_DEVICE void pinRegisters(Array<T, N> &values) {
  ONNXC_UNROLL
  for (int i = 0; i < N; ++i) {
    if constexpr (kIsSame<T, f32>)
      asm volatile("" : "+f"(values[i]) : : "memory");
    else
      asm volatile("" : "+r"(values[i]) : : "memory");
  }
}

template <typename T, int RowBytes, int PanelBytes>
ONNXC_DEVICE u64 descriptorOf(SharedOperand<T, RowBytes, PanelBytes> tile) {
  constexpr u64 kEightRows = 8 * RowBytes / kPackBytes;
  constexpr u64 kSwizzleMode = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  u32 low = ((tile.start / kPackBytes & 0x3fff) | u32(PanelBytes / kPackBytes << 16)) +
            tile.offset / kPackBytes;
  return kSwizzleMode << 62 | kEightRows << 32 | low;
}

constexpr char kTransposedFlags[] = ", 1, 1, 1";

// Inline PTX has no arrays, so each width spells out its registers.
// clang-format off
#define ONNXC_EIGHT(k, i) k(sums[i]), k(sums[i + 1]), k(sums[i + 2]), k(sums[i + 3]), \
                          k(sums[i + 4]), k(sums[i + 5]), k(sums[i + 6]), k(sums[i + 7])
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
#define ONNXC_SUMS_16(k) ONNXC_EIGHT(k, 0)
#define ONNXC_SUMS_32(k) ONNXC_SUMS_16(k), ONNXC_EIGHT(k, 8)
#define ONNXC_SUMS_48(k) ONNXC_SUMS_32(k), ONNXC_EIGHT(k, 16)
#define ONNXC_SUMS_64(k) ONNXC_SUMS_48(k), ONNXC_EIGHT(k, 24)
#define ONNXC_SUMS_80(k) ONNXC_SUMS_64(k), ONNXC_EIGHT(k, 32)
#define ONNXC_SUMS_96(k) ONNXC_SUMS_80(k), ONNXC_EIGHT(k, 40)
#define ONNXC_SUMS_112(k) ONNXC_SUMS_96(k), ONNXC_EIGHT(k, 48)
#define ONNXC_SUMS_128(k) ONNXC_SUMS_112(k), ONNXC_EIGHT(k, 56)
#define ONNXC_SUMS_144(k) ONNXC_SUMS_128(k), ONNXC_EIGHT(k, 64)
#define ONNXC_SUMS_160(k) ONNXC_SUMS_144(k), ONNXC_EIGHT(k, 72)
#define ONNXC_SUMS_176(k) ONNXC_SUMS_160(k), ONNXC_EIGHT(k, 80)
#define ONNXC_SUMS_192(k) ONNXC_SUMS_176(k), ONNXC_EIGHT(k, 88)
#define ONNXC_SUMS_208(k) ONNXC_SUMS_192(k), ONNXC_EIGHT(k, 96)
#define ONNXC_SUMS_224(k) ONNXC_SUMS_208(k), ONNXC_EIGHT(k, 104)
#define ONNXC_SUMS_240(k) ONNXC_SUMS_224(k), ONNXC_EIGHT(k, 112)
#define ONNXC_SUMS_256(k) ONNXC_SUMS_240(k), ONNXC_EIGHT(k, 120)
#define ONNXC_EACH_WIDTH(X, kind) \
  X(kind, 16, "%8", "%9", "%10", "%11", "%12", "%13", "%14", "%15") \
  X(kind, 32, "%16", "%17", "%18", "%19", "%20", "%21", "%22", "%23") \
  X(kind, 48, "%24", "%25", "%26", "%27", "%28", "%29", "%30", "%31") \
  X(kind, 64, "%32", "%33", "%34", "%35", "%36", "%37", "%38", "%39") \
  X(kind, 80, "%40", "%41", "%42", "%43", "%44", "%45", "%46", "%47") \
  X(kind, 96, "%48", "%49", "%50", "%51", "%52", "%53", "%54", "%55") \
  X(kind, 112, "%56", "%57", "%58", "%59", "%60", "%61", "%62", "%63") \
  X(kind, 128, "%64", "%65", "%66", "%67", "%68", "%69", "%70", "%71") \
  X(kind, 144, "%72", "%73", "%74", "%75", "%76", "%77", "%78", "%79") \
  X(kind, 160, "%80", "%81", "%82", "%83", "%84", "%85", "%86", "%87") \
  X(kind, 176, "%88", "%89", "%90", "%91", "%92", "%93", "%94", "%95") \
  X(kind, 192, "%96", "%97", "%98", "%99", "%100", "%101", "%102", "%103") \
  X(kind, 208, "%104", "%105", "%106", "%107", "%108", "%109", "%110", "%111") \
  X(kind, 224, "%112", "%113", "%114", "%115", "%116", "%117", "%118", "%119") \
  X(kind, 240, "%120", "%121", "%122", "%123", "%124", "%125", "%126", "%127") \
  X(kind, 256, "%128", "%129", "%130", "%131", "%132", "%133", "%134", "%135")
#define ONNXC_WGMMA(kind, n, types, flag, operands, flags, ...) \
  if constexpr (2 * Count == n) \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, " flag ", 0;" \
                 "wgmma.mma_async.sync.aligned.m64n" #n types " {" ONNXC_NAMES_##n "}, " \
                 operands ", add" flags "; }" \
                 : ONNXC_SUMS_##n(kind) \
                 : "C"(Types::kOfWarpgroup), "r"(u32(accumulate)), "l"(descriptorOf(b)), __VA_ARGS__);
#define ONNXC_FROM_TILE(kind, n, types, flag, second, flags, first, ...) \
  ONNXC_WGMMA(kind, n, types, flag, first ", " second, flags, "C"(Types::kFromTile), \
              "l"(descriptorOf(a)))
#define ONNXC_FROM_FRAGMENTS(kind, n, types, flag, second, flags, a0, a1, a2, a3) \
  ONNXC_WGMMA(kind, n, types, flag, "{" a0 "," a1 "," a2 "," a3 "}, " second, flags, \
              "C"(Transposed ? kTransposedFlags : Types::kFromFragments), \
              "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
// clang-format on

/// sums[m][n] += the sum of a[m][k] * b[n][k], for 64 m, 2 * Count n and 32 bytes of k. Each warp
/// has 16 rows, and a lane has four sums for every 8 columns, placed as for `warpMma`.
template <typename Sum, int Count, typename A, int RowBytes, int PanelBytes, typename Operand>
ONNXC_DEVICE void warpgroupMma(Array<Sum, Count> &sums, SharedOperand<A, RowBytes, PanelBytes> a,
                               Operand b, bool accumulate) {
  static_assert(Count % 8 == 0 && Count <= 128);
  using Types = MmaTypes<A, typename Operand::Element>;
  if constexpr (kIsSame<Sum, f32>) {
    ONNXC_EACH_WIDTH(ONNXC_FROM_TILE, "+f")
  } else {
    ONNXC_EACH_WIDTH(ONNXC_FROM_TILE, "+r")
  }
}

/// The same with `a` in fragments, as for `warpMma`. If `Transposed`, the tile holds b[k][n].
template <bool Transposed = false, int Count, typename Operand>
ONNXC_DEVICE void warpgroupMma(Array<f32, Count> &sums, const Array<u32, 4> &a, Operand b,
                               bool accumulate) {
  static_assert(Count % 8 == 0 && Count <= 128);
  using Types = MmaTypes<typename Operand::Element, typename Operand::Element>;
  ONNXC_EACH_WIDTH(ONNXC_FROM_FRAGMENTS, "+f")
}

#endif

} // namespace onnxc
