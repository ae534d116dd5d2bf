// The sum of the squares of each row of a product's left factor, which an RMSNorm needs. The
// threads take them from the tiles in shared memory, while the tensor cores multiply those.
#pragma once

#include "Mailbox.cuh"

namespace onnxc::tile {

struct SquaresShape {
  int rows, rowBytes, panels;
  /// Those that share the tile. A block may have several such teams.
  int threads;
  /// Each team has a float here, for each row and each block that shares the terms.
  int start, split, mailbox;
  /// No barrier of the block comes before they are read; and they are written for many tiles.
  bool needsBarrier, repeats;

  constexpr int lanesOfRow() const {
    int lanes = 1;
    while (2 * lanes * rows <= threads && 2 * lanes * kPackBytes <= rowBytes)
      lanes *= 2;
    return lanes;
  }
  constexpr int rounds() const { return (rows * lanesOfRow() + threads - 1) / threads; }
};

/// Four for each row, so that an addition need not wait for the one before.
template <SquaresShape S>
struct Squares {
  Array<f32, 4> parts[S.rounds()];
};

/// Calls `visit(round, row, exists)` for the rows that the thread has a part of.
template <SquaresShape S>
ONNXC_DEVICE void forOwnRows(auto visit) {
  constexpr int kRowsOfRound = S.threads / S.lanesOfRow(), kRounds = S.rounds();
  ONNXC_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    u32 row = threadIdx.x % S.threads / S.lanesOfRow() + round * kRowsOfRound;
    visit(round, row, (round + 1) * kRowsOfRound <= S.rows || row < S.rows);
  }
}

template <SquaresShape S, typename Operand>
ONNXC_DEVICE void addSquares(Squares<S> &squares, Operand tile) {
  using T = typename Operand::Element;
  constexpr int kPacks = S.rowBytes / kPackBytes / S.lanesOfRow(), kTerms = kPackBytes / sizeof(T);
  forOwnRows<S>([&](int round, u32 row, bool exists) ONNXC_LAMBDA {
    if (!exists)
      return;
    Array<T, kTerms> packs[S.panels * kPacks];
    ONNXC_UNROLL
    for (int i = 0; i < S.panels * kPacks; ++i) {
      u32 byte = (threadIdx.x % S.lanesOfRow() * kPacks + i % kPacks) * kPackBytes;
      packs[i] =
          load<kTerms>(sharedPointer<T>(tile.at(0, i / kPacks * S.rowBytes).addressOf(row, byte)));
    }
    ONNXC_UNROLL
    for (int i = 0; i < S.panels * kPacks * kTerms; ++i) {
      f32 term = toF32(packs[i / kTerms][i % kTerms]), &part = squares.parts[round][i % 4];
      part = fn::fma(term, term, part);
    }
  });
}

template <SquaresShape S>
ONNXC_DEVICE SharedAddress squaresAddress(u32 part, u32 row) {
  return sharedAt(S.start + ((threadIdx.x / S.threads * S.split + part) * S.rows + row) * 4);
}

/// Leaves the block's part in the shared memory of each block that shares the terms.
template <SquaresShape S>
ONNXC_DEVICE void shareSquares(const Squares<S> &squares) {
  constexpr int kLanes = S.lanesOfRow();
  if constexpr (S.repeats)
    namedBarrier(1 + threadIdx.x / S.threads, S.threads);
  forOwnRows<S>([&](int round, u32 row, bool exists) ONNXC_LAMBDA {
    const Array<f32, 4> &parts = squares.parts[round];
    Array<f32, 1> sum = {(parts[0] + parts[1]) + (parts[2] + parts[3])};
    ONNXC_UNROLL
    for (int apart = 1; apart < kLanes; apart *= 2)
      sum[0] += shuffleXor(sum[0], apart);
    if constexpr (S.split == 1) {
      store(sharedPointer<f32>(squaresAddress<S>(0, row)), sum,
            exists && threadIdx.x % kLanes == 0);
    } else if (exists) {
      for (int rank = threadIdx.x % kLanes; rank < S.split; rank += kLanes)
        Mailbox{sharedAt(S.mailbox)}.send(rank, squaresAddress<S>(clusterRank(), row), sum);
    }
  });
  if constexpr (S.needsBarrier)
    namedBarrier(1 + threadIdx.x / S.threads, S.threads);
}

template <SquaresShape S>
ONNXC_DEVICE f32 squaresAt(u32 row) {
  f32 sum = *sharedPointer<f32>(squaresAddress<S>(0, row));
  ONNXC_UNROLL
  for (int part = 1; part < S.split; ++part)
    sum += *sharedPointer<f32>(squaresAddress<S>(part, row));
  return sum;
}

} // namespace onnxc::tile
