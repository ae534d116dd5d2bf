// How a block takes a product through the copy engine. The scheduler and TmaMatmul.cuh include it.
#pragma once

namespace onnxc::tma {

/// A tile is `rows` rows of the left operand times `columns` rows of the right one. A step takes
/// `rowBytes` of each. The steps of `taps` taps share one left box, which each reads from a later
/// row on.
struct Shape {
  int rows, columns;
  /// 32, 64 or 128.
  int rowBytes;
  int stages;
  /// The consumer warpgroups that divide a tile's rows: 1 or 2.
  int rowGroups;
  /// The block has its multiprocessor to itself, and stays for many tiles. It has two consumers, so
  /// with one row group they take turns, and one multiplies while the other stores. Any other block
  /// takes one tile, and is small enough to start while the kernel before still runs.
  bool persistent;
  /// Blocks with the same right operand, each of which loads a share of it for all.
  int multicast;
  /// Blocks that share a tile's steps, and then the columns of its result.
  int split;
  /// The right operand may be read before `wait`.
  bool early;
  /// The rows that the left box really has.
  int boxRows;
  int taps = 1, rowsPerTap = 0;
  /// So many that one is free whenever the stage of its first tap is.
  int leftSlots = 0;

  static constexpr int kSlabRows = 64, kWarpRows = 16, kAlignment = 1024;

  constexpr int cluster() const { return multicast * split; }
  constexpr int consumers() const { return persistent ? 2 : rowGroups; }
  /// Only a whole warpgroup can hand its registers to the consumers.
  constexpr int threads() const { return 128 * consumers() + (persistent ? 128 : 32); }
  constexpr int slabs() const { return rows / rowGroups / kSlabRows; }
  /// For each thread of a consumer.
  constexpr int sums() const { return slabs() * columns / 2; }

  constexpr int ownColumns() const { return columns / split; }
  /// A warp finishes its results 16 rows of this many columns at a time.
  constexpr int chunkColumns() const {
    int widest = persistent && sums() <= 128 ? 64 : 32, dividing = ownColumns() & -ownColumns();
    return dividing < widest ? dividing : widest;
  }
  constexpr int chunkBytes() const { return kWarpRows * chunkColumns() * 4; }

  constexpr int leftBytes() const {
    return ((rows + (taps - 1) * rowsPerTap) * rowBytes + kAlignment - 1) / kAlignment * kAlignment;
  }
  constexpr int rightBytes() const { return columns * rowBytes; }
  constexpr int partsBytes() const { return split > 1 ? rows * columns * 4 : 0; }

  // Shared memory holds the left slots, the right ones, the parts of a split sum, each warp's
  // chunk, and the barriers.
  constexpr int rightStart() const { return leftSlots * leftBytes(); }
  constexpr int partsStart() const { return rightStart() + stages * rightBytes(); }
  constexpr int chunksStart() const { return partsStart() + partsBytes(); }
  constexpr int barriersStart() const { return chunksStart() + 4 * consumers() * chunkBytes(); }
  constexpr int sharedBytes() const { return barriersStart() + 8 * (2 * stages + 2); }
};

} // namespace onnxc::tma
