// A block's sums on their way to the epilogue, through shared memory. The parts of a split-K sum
// meet there: the blocks of a cluster divide the rows, and send each other's.
#pragma once

#include "Mailbox.cuh"
#include "TileFill.cuh"

namespace onnxc::ring {

struct Results {
  int start, mailbox;
  /// Those that a block finishes.
  int ownRows;
  /// In sums. It keeps the lanes that write a row in different banks.
  int pitch;
  int split, termWarps, team;
  /// Of the columns. With `Pairs` they are the sums' first dimension, and else their second.
  tile::Order order;

  constexpr int parts() const { return split * termWarps; }
};

template <Results R>
ONNXC_DEVICE SharedAddress resultAt(u32 tile, u32 part, u32 row, u32 column) {
  return sharedAt(R.start + (((tile * R.parts() + part) * R.ownRows + row) * R.pitch + column) * 4);
}

/// These two come before the wait.
template <Results R>
ONNXC_DEVICE void openMailbox(u32 expectedBytes) {
  Mailbox{sharedAt(R.mailbox)}.open(expectedBytes);
}
template <Results R>
ONNXC_DEVICE void awaitPeers() {
  Mailbox{sharedAt(R.mailbox)}.awaitPeers();
}

template <Results R>
ONNXC_DEVICE void receive() {
  Mailbox{sharedAt(R.mailbox)}.receive();
}

/// Where the team's sums are in the block's tile, and which part of the terms they are.
struct Share {
  u32 row, column, part;
};
ONNXC_DEVICE Share shareOf(u32 row, u32 column, u32 part) { return {row, column, part}; }

/// Leaves the sums in the shared memory of the blocks that own their rows.
template <Results R, int Tile, typename T, int Slabs, int Width>
ONNXC_DEVICE void deliver(tile::Sums<T, Slabs, Width> &sums, Share share) {
  auto put = [&](u32 row, u32 column, auto values) ONNXC_LAMBDA {
    row += share.row, column += share.column;
    if constexpr (R.split > 1)
      Mailbox{sharedAt(R.mailbox)}.send(
          row / R.ownRows,
          resultAt<R>(Tile, clusterRank() * R.termWarps + share.part, row % R.ownRows, column),
          values);
    else
      store(sharedPointer<T>(resultAt<R>(Tile, share.part, row, column)), values);
  };
  u32 quad = tile::laneNumber() / 4, inQuad = tile::laneNumber() % 4;
  ONNXC_UNROLL
  for (int slab = 0; slab < Slabs; ++slab) {
    u32 first = slab * tile::kSlabRows + tile::firstRowInTeam<R.team>();
    ONNXC_UNROLL
    for (int j = 0; j < Width / (R.order == tile::Order::Fours ? 8 : 4); ++j) {
      auto at = [&](int half, int i) ONNXC_LAMBDA { return sums.at(slab, half, i); };
      int half = j % 2, i = j / 2 * (R.order == tile::Order::Fours ? 4 : 2);
      if constexpr (R.order == tile::Order::Pairs)
        put(j / 2 * 8 + inQuad * 2 + j % 2, first + quad * 2, Array<T, 2>{at(0, j), at(1, j)});
      else if constexpr (R.order == tile::Order::Fours)
        put(first + half * 8 + quad, 4 * i + inQuad * 4,
            Array<T, 4>{at(half, i), at(half, i + 1), at(half, i + 2), at(half, i + 3)});
      else
        put(first + half * 8 + quad, 4 * i + inQuad * 2, Array<T, 2>{at(half, i), at(half, i + 1)});
    }
  }
}

/// `Width` neighbouring sums of one of the block's own rows.
template <Results R, int Tile, typename T, int Width>
ONNXC_DEVICE auto sumsAt(u32 row, u32 column) {
  Array<T, Width> sums = load<Width>(sharedPointer<T>(resultAt<R>(Tile, 0, row, column)));
  ONNXC_UNROLL
  for (int part = 1; part < R.parts(); ++part) {
    Array<T, Width> more = load<Width>(sharedPointer<T>(resultAt<R>(Tile, part, row, column)));
    ONNXC_UNROLL
    for (int i = 0; i < Width; ++i)
      sums[i] += more[i];
  }
  return asResults(sums);
}

} // namespace onnxc::ring
