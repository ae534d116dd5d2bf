// Tiles in a warp's registers.
//
// A team is the four warps that share an instruction on sm_90, or fewer if the block has no more.
// Each has 16 rows of each of the team's slabs of 64.
#pragma once

#include "WarpgroupMma.cuh"

namespace onnxc::tile {

constexpr int kWarpRows = 16, kSlabRows = 64;

ONNXC_DEVICE u32 laneNumber() { return threadIdx.x % kWarpSize; }
/// Through a shuffle, the compiler knows that the number is the same in the whole warp.
ONNXC_DEVICE u32 warpNumber() { return shuffle(threadIdx.x / kWarpSize, 0); }
template <int Team>
ONNXC_DEVICE u32 firstRowInTeam() {
  return threadIdx.x / kWarpSize % Team * kWarpRows;
}

/// A lane has two rows of each slab, which are its halves, and a quarter of their columns.
template <typename T, int Slabs, int Width>
struct Sums {
  Array<T, Width / 2> slabs[Slabs];

  /// The lane's `i`-th sum of a row.
  ONNXC_METHOD T &at(int slab, int half, int i) {
    return slabs[slab][i / 2 * 4 + half * 2 + i % 2];
  }
};

template <typename Tile>
ONNXC_DEVICE Tile zeros() {
  return {};
}
/// For a tile that the next instruction overwrites.
template <typename Tile>
ONNXC_DEVICE Tile undefined() {
  Tile tile;
  return tile;
}

template <typename T, int Slabs, int Width>
ONNXC_DEVICE void pin(Sums<T, Slabs, Width> &sums) {
  ONNXC_UNROLL
  for (int slab = 0; slab < Slabs; ++slab)
    pinRegisters(sums.slabs[slab]);
}

/// All that the lane has of one row.
template <int Slab, int Half, typename T, int Slabs, int Width>
ONNXC_DEVICE Array<T, Width / 4> readRow(Sums<T, Slabs, Width> &sums) {
  Array<T, Width / 4> row;
  ONNXC_UNROLL
  for (int i = 0; i < Width / 4; ++i)
    row[i] = sums.at(Slab, Half, i);
  return row;
}

template <int Slab, int Half>
ONNXC_DEVICE void writeRow(auto &sums, auto... values) {
  int i = 0;
  ((sums.at(Slab, Half, i++) = values), ...);
}

/// A first factor, as instructions take it: 32 bytes of each row in a step.
template <typename T, int Slabs, int Steps>
struct Fragments {
  using Element = T;
  Array<u32, 4> steps[Slabs][Steps];
};

template <int Team, typename T, int Slabs, int Steps>
ONNXC_DEVICE Array<u32, 4> fragmentOf(const Fragments<T, Slabs, Steps> &factor, int slab,
                                      int step) {
  return factor.steps[slab][step];
}

template <int Team, typename T, int RowBytes, int PanelBytes>
ONNXC_DEVICE Array<u32, 4> fragmentOf(SharedOperand<T, RowBytes, PanelBytes> factor, int slab,
                                      int step) {
  u32 row = firstRowInTeam<Team>() + laneNumber() % 16, byte = laneNumber() / 16 * kPackBytes;
  return loadFragments(factor.at(0, step * kMmaBytes).addressOf(row, byte) +
                       slab * kSlabRows * RowBytes);
}

/// Narrow sums lie in the lanes just as a first factor must. Those of 32 bits would have to change
/// lanes; they stay, and the second factor's rows are read in the same order.
template <typename T, int Slabs, int Steps, int Width>
ONNXC_DEVICE void convert(Fragments<T, Slabs, Steps> &factor, const Sums<f32, Slabs, Width> &sums) {
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * Steps * 4; ++i) {
    int slab = i / (Steps * 4), step = i / 4 % Steps, word = i % 4;
    if constexpr (kIsNarrow<T>)
      factor.steps[slab][step][word] = packPair<T>(sums.slabs[slab][8 * step + 2 * word],
                                                   sums.slabs[slab][8 * step + 2 * word + 1]);
    else
      factor.steps[slab][step][word] =
          bitCast<u32>(sums.slabs[slab][4 * step + word % 2 * 2 + word / 2]);
  }
}

template <typename Operand>
ONNXC_DEVICE Operand operandAt(SharedAddress start, u32 offset) {
  return {start, offset};
}

} // namespace onnxc::tile
