// The sum of each row of a product's left factor, and of its squares, which a norm needs. The
// threads take them from the tiles in shared memory, while the tensor cores multiply those.
#pragma once

#include "Mailbox.cuh"

namespace onnxc::tile {

struct MomentShape {
  int rows, rowBytes, panels;
  /// Those that share the tile. A block may have several such teams.
  int threads;
  /// Each team has a pair of floats here, for each row and each block that shares the terms.
  int start, split, mailbox;
  /// An RMS norm needs only the squares.
  bool withSums;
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

/// Two of each, so that an addition need not wait for the one before.
template <MomentShape M>
struct Moments {
  Array<f32, 2> sums[M.rounds()], squares[M.rounds()];
};

/// Calls `visit(round, row, exists)` for the rows that the thread has a part of.
template <MomentShape M>
ONNXC_DEVICE void forOwnRows(auto visit) {
  constexpr int kRowsOfRound = M.threads / M.lanesOfRow(), kRounds = M.rounds();
  ONNXC_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    u32 row = threadIdx.x % M.threads / M.lanesOfRow() + round * kRowsOfRound;
    visit(round, row, (round + 1) * kRowsOfRound <= M.rows || row < M.rows);
  }
}

template <MomentShape M, typename Operand>
ONNXC_DEVICE void addMoments(Moments<M> &moments, Operand tile) {
  using T = typename Operand::Element;
  constexpr int kPacks = M.rowBytes / kPackBytes / M.lanesOfRow(), kTerms = kPackBytes / sizeof(T);
  forOwnRows<M>([&](int round, u32 row, bool exists) ONNXC_LAMBDA {
    if (!exists)
      return;
    Array<T, kTerms> packs[M.panels * kPacks];
    ONNXC_UNROLL
    for (int i = 0; i < M.panels * kPacks; ++i) {
      u32 byte = (threadIdx.x % M.lanesOfRow() * kPacks + i % kPacks) * kPackBytes;
      packs[i] =
          load<kTerms>(sharedPointer<T>(tile.at(0, i / kPacks * M.rowBytes).addressOf(row, byte)));
    }
    ONNXC_UNROLL
    for (int i = 0; i < M.panels * kPacks; ++i) {
      ONNXC_UNROLL
      for (int j = 0; j < kTerms; ++j) {
        f32 term = toF32(packs[i][j]);
        if constexpr (M.withSums)
          moments.sums[round][j % 2] += term;
        moments.squares[round][j % 2] = fn::fma(term, term, moments.squares[round][j % 2]);
      }
    }
  });
}

template <MomentShape M>
ONNXC_DEVICE SharedAddress momentsAddress(u32 part, u32 row) {
  return sharedAt(M.start + ((threadIdx.x / M.threads * M.split + part) * M.rows + row) * 8);
}

/// Leaves the block's part in the shared memory of each block that shares the terms.
template <MomentShape M>
ONNXC_DEVICE void shareMoments(const Moments<M> &moments) {
  constexpr int kLanes = M.lanesOfRow();
  if constexpr (M.repeats)
    namedBarrier(1 + threadIdx.x / M.threads, M.threads);
  forOwnRows<M>([&](int round, u32 row, bool exists) ONNXC_LAMBDA {
    Array<f32, 2> both = {moments.sums[round][0] + moments.sums[round][1],
                          moments.squares[round][0] + moments.squares[round][1]};
    ONNXC_UNROLL
    for (int apart = 1; apart < kLanes; apart *= 2) {
      if constexpr (M.withSums)
        both[0] += shuffleXor(both[0], apart);
      both[1] += shuffleXor(both[1], apart);
    }
    if constexpr (M.split == 1) {
      store(sharedPointer<f32>(momentsAddress<M>(0, row)), both,
            exists && threadIdx.x % kLanes == 0);
    } else if (exists) {
      for (int rank = threadIdx.x % kLanes; rank < M.split; rank += kLanes)
        Mailbox{sharedAt(M.mailbox)}.send(rank, momentsAddress<M>(clusterRank(), row), both);
    }
  });
  if constexpr (M.needsBarrier)
    namedBarrier(1 + threadIdx.x / M.threads, M.threads);
}

/// The row's sum, and that of its squares.
template <MomentShape M>
ONNXC_DEVICE Array<f32, 2> momentsAt(u32 row) {
  Array<f32, 2> both = load<2>(sharedPointer<f32>(momentsAddress<M>(0, row)));
  ONNXC_UNROLL
  for (int part = 1; part < M.split; ++part) {
    Array<f32, 2> more = load<2>(sharedPointer<f32>(momentsAddress<M>(part, row)));
    both[0] += more[0], both[1] += more[1];
  }
  return both;
}

} // namespace onnxc::tile
