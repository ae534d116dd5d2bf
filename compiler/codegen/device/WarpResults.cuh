// A consumer's sums on their way to the epilogue. Each warp passes a chunk at a time through shared
// memory of its own, so that a lane gets neighbouring columns, and no warp waits for another.
#pragma once

#include "TmaPipeline.cuh"

namespace onnxc::tma {

struct Chunks {
  int start, warps;
  /// A chunk has 16 of the sums' first dimension, and this many of their second.
  int width;
  /// The first dimension is the columns.
  bool transposed;

  /// Of a transposed chunk's rows. It keeps the lanes that write them in different banks.
  static constexpr int kPitch = 20;
  constexpr int bytes() const { return (transposed ? kPitch : tile::kWarpRows) * width * 4; }
};

/// Where a warp keeps a sum of its chunk. Neither its stores nor its loads meet in a bank.
template <Chunks C, int Tile, typename T>
ONNXC_DEVICE T *chunkAt(u32 row, u32 column) {
  constexpr u32 kWidth = C.width, kBanks = 32;
  u32 line = kWidth < kBanks ? row / (kBanks / kWidth) : row;
  u32 flip = kWidth > kBanks ? column / kBanks : line % 2;
  u32 place =
      C.transposed
          ? row * C.kPitch + column
          : row * kWidth + (column ^ line * 8 % (kWidth < kBanks ? kWidth : kBanks) ^ flip * 4);
  u32 chunk = Tile * C.warps + threadIdx.x / kWarpSize;
  return sharedPointer<T>(sharedAt(C.start + chunk * C.bytes() + place * sizeof(T)));
}

/// Hands one chunk of a slab to `sumsAt`, between two barriers of the warp.
template <Chunks C, int Tile, int Slab, int Chunk, typename T, int Slabs, int Width>
ONNXC_DEVICE void spill(tile::Sums<T, Slabs, Width> &sums) {
  ONNXC_UNROLL
  for (int j = 0; j < C.width / 4; ++j) {
    int half = j % 2, i = Chunk * C.width / 4 + j / 2 * 2;
    u32 first = laneNumber() / 4 + half * 8, second = j / 2 * 8 + laneNumber() % 4 * 2;
    Array<T, 2> pair = {sums.at(Slab, half, i), sums.at(Slab, half, i + 1)};
    if constexpr (C.transposed) {
      *chunkAt<C, Tile, T>(second, first) = pair[0];
      *chunkAt<C, Tile, T>(second + 1, first) = pair[1];
    } else {
      store(chunkAt<C, Tile, T>(first, second), pair);
    }
  }
}

/// Up to four neighbouring sums of the warp's chunk.
template <Chunks C, int Tile, typename T, int Width>
ONNXC_DEVICE auto sumsAt(u32 row, u32 column) {
  return asResults(load<Width>(chunkAt<C, Tile, T>(row, column)));
}

// The blocks of a split-K sum divide its second dimension. Each thread sends to the same thread of
// the other blocks, so the parts stay in the order of the registers.

template <Shape S, int Slabs, int OwnGroups>
ONNXC_DEVICE SharedAddress partAt(u32 start, u32 part, int slab, int group) {
  u32 line = (part * Slabs + slab) * OwnGroups + group;
  return sharedAt(start + (line * S.consumers * kWarpgroupSize + threadIdx.x) * kPackBytes);
}

template <Shape S, typename T, int Slabs, int Width>
ONNXC_DEVICE void sendParts(const Consumer<S> &, const tile::Sums<T, Slabs, Width> &sums,
                            u32 start) {
  constexpr int kOwnGroups = Width / 8 / S.split;
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * Width / 8; ++i) {
    int slab = i / (Width / 8), group = i % (Width / 8);
    const T *four = &sums.slabs[slab][4 * group];
    Mailbox{Ring<S>::mailbox()}.send(
        group / kOwnGroups,
        partAt<S, Slabs, kOwnGroups>(start, clusterRank(), slab, group % kOwnGroups),
        Array<T, 4>{four[0], four[1], four[2], four[3]});
  }
}

template <Shape S>
ONNXC_DEVICE void receiveParts(const Consumer<S> &) {
  Mailbox{Ring<S>::mailbox()}.receive();
}

/// Leaves the block's own share, summed over the cluster, as the first of the sums.
template <Shape S, typename T, int Slabs, int Width>
ONNXC_DEVICE void addParts(const Consumer<S> &, tile::Sums<T, Slabs, Width> &sums, u32 start) {
  constexpr int kOwnGroups = Width / 8 / S.split;
  ONNXC_UNROLL
  for (int i = 0; i < Slabs * kOwnGroups * S.split; ++i) {
    int part = i % S.split, group = i / S.split % kOwnGroups, slab = i / S.split / kOwnGroups;
    Array<T, 4> more =
        load<4>(sharedPointer<T>(partAt<S, Slabs, kOwnGroups>(start, part, slab, group)));
    ONNXC_UNROLL
    for (int j = 0; j < 4; ++j) {
      T &sum = sums.slabs[slab][4 * group + j];
      sum = part == 0 ? more[j] : sum + more[j];
    }
  }
}

} // namespace onnxc::tma
