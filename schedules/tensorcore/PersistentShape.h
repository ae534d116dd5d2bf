// How a persistent block takes a matrix product. Both the scheduler and Persistent.cuh include it.
#pragma once

namespace onnxc::persistent {

/// A tile is `rows` rows of the left operand times `columns` rows of the right one. A step takes
/// `rowBytes` of each. The steps of `taps` taps share one left box, which each reads from a later
/// row on.
struct Shape {
  int rows, columns;
  /// 32, 64 or 128.
  int rowBytes;
  int stages;
  /// With 1, the two consumers take tiles in turns, so one multiplies while the other stores. With
  /// 2, each takes half the rows of every tile.
  int rowGroups;
  /// The blocks of a cluster have the same right operand, and each loads a share of it for all.
  int cluster;
  /// The rows that the left box really has.
  int boxRows;
  int taps = 1, rowsPerTap = 0;

  static constexpr int kConsumers = 2, kThreads = 128 * (1 + kConsumers), kSlabRows = 64;
  static constexpr int kWarpRows = 16, kAlignment = 1024;

  constexpr int slabs() const { return rows / rowGroups / kSlabRows; }
  /// For each thread of a consumer.
  constexpr int sums() const { return slabs() * columns / 2; }
  /// A warp hands over its results 16 rows of this many columns at a time.
  constexpr int chunkColumns() const { return columns % 64 == 0 && sums() <= 128 ? 64 : 32; }
  constexpr int chunkBytes() const { return kWarpRows * chunkColumns() * 4; }

  /// So many that a left slot is free whenever the stage of its first tap is.
  constexpr int leftSlots() const { return (stages - 1 + taps - 1) / taps + 1; }
  constexpr int leftBytes() const {
    return ((rows + (taps - 1) * rowsPerTap) * rowBytes + kAlignment - 1) / kAlignment * kAlignment;
  }
  constexpr int rightBytes() const { return columns * rowBytes; }

  // Shared memory holds the left slots, the right ones, each warp's chunk, and the barriers.
  constexpr int rightStart() const { return leftSlots() * leftBytes(); }
  constexpr int chunksStart() const { return rightStart() + stages * rightBytes(); }
  constexpr int barriersStart() const { return chunksStart() + 4 * kConsumers * chunkBytes(); }
  constexpr int sharedBytes() const { return barriersStart() + 8 * (2 * stages + kConsumers); }
};

} // namespace onnxc::persistent
