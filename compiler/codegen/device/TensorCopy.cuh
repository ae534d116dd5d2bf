// The copy engine, TMA (sm_90): one thread asks for a box of a tensor, which lands as a swizzled
// tile.
#pragma once

#include "PhaseBarrier.cuh"

namespace onnxc {

#ifdef ONNXC_HOST

#define ONNXC_BY_VALUE const
using host::TensorMap;

namespace host {

/// The box lands at once, which is as early as it may overwrite what a reader still needs.
__attribute__((noinline)) static void copyBox(const TensorMap &map, SharedAddress to,
                                              PhaseBarrier landed, int rank, const i32 *corner) {
  long width = map.dimensions[0].stride, rowBytes = width * map.dimensions[0].box, rows = 1;
  requireAligned(map.start, kPackBytes);
  requireAligned(sharedPointer<char>(to), 8 * rowBytes);
  if (corner[0] * width % kPackBytes != 0)
    fault("a box starts at a misaligned address");
  for (unsigned d = 0; d < map.rank; ++d) {
    if (map.dimensions[d].extent < 1 || (d > 0 && map.dimensions[d].stride % kPackBytes != 0))
      fault("a tensor map is one that the driver refuses");
    rows *= d > 0 ? map.dimensions[d].box : 1;
  }
  char *shared = peerShared(sharedPointer<char>(0), rank);
  for (long row = 0; row < rows; ++row) {
    long offset = 0, rest = row;
    bool isInside = true;
    for (unsigned d = 1; d < map.rank; rest /= map.dimensions[d++].box) {
      long position = corner[d] + rest % map.dimensions[d].box * map.dimensions[d].step;
      isInside &= position >= 0 && position < map.dimensions[d].extent;
      offset += position * map.dimensions[d].stride;
    }
    for (long byte = 0; byte < rowBytes; byte += width) {
      long position = corner[0] + byte / width, address = to + row * rowBytes + byte;
      char *element = shared + (address ^ (address >> 3 & (rowBytes - kPackBytes)));
      if (isInside && position >= 0 && position < map.dimensions[0].extent)
        __builtin_memcpy(element, map.start + offset + position * width, width);
      else
        __builtin_memset(element, 0, width);
      if (map.roundsToTf32)
        *reinterpret_cast<tf32 *>(element) = toTF32(*reinterpret_cast<f32 *>(element));
    }
  }
  landed.account(rank, 0, -rows * rowBytes);
}

} // namespace host

ONNXC_DEVICE void prefetchMap(const TensorMap *) {}

template <int Blocks, typename... Index>
ONNXC_DEVICE void copyBox(const TensorMap *map, SharedAddress to, SharedAddress landed,
                          Index... corner) {
  i32 coordinates[] = {corner...};
  for (int rank = 0; rank < Blocks; ++rank)
    host::copyBox(*map, to, {landed}, Blocks == 1 ? clusterRank() : rank, coordinates);
}

#else

#define ONNXC_BY_VALUE const __grid_constant__
struct alignas(64) TensorMap {
  u64 opaque[16];
};

ONNXC_DEVICE void prefetchMap(const TensorMap *map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(map) : "memory");
}

/// Starts to copy the box at `corner` to a tile, with zeros for all that is outside the tensor. Its
/// bytes count at the barrier `landed`. With several `Blocks`, it goes to each of the cluster's.
template <int Blocks, typename... Index>
ONNXC_DEVICE void copyBox(const TensorMap *map, SharedAddress to, SharedAddress landed,
                          Index... corner) {
  i32 c[5] = {corner...};
#define ONNXC_COPY(rank, options, coordinates, blocks)                                             \
  asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::"    \
               "bytes" options " [%0], [%1, {" coordinates "}], [%2]" blocks ";"                   \
               :                                                                                   \
               : "r"(to), "l"(map), "r"(landed), "h"(u16((1 << Blocks) - 1)), "r"(c[0]),           \
                 "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4])                                        \
               : "memory")
#define ONNXC_RANK(rank, coordinates)                                                              \
  if constexpr (sizeof...(corner) == rank && Blocks == 1)                                          \
    ONNXC_COPY(rank, "", coordinates, "");                                                         \
  if constexpr (sizeof...(corner) == rank && Blocks > 1)                                           \
    ONNXC_COPY(rank, ".multicast::cluster", coordinates, ", %3");
  ONNXC_RANK(1, "%4")
  ONNXC_RANK(2, "%4, %5")
  ONNXC_RANK(3, "%4, %5, %6")
  ONNXC_RANK(4, "%4, %5, %6, %7")
  ONNXC_RANK(5, "%4, %5, %6, %7, %8")
#undef ONNXC_RANK
#undef ONNXC_COPY
}

#endif

} // namespace onnxc
