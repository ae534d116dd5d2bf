// How a block divides a matrix product. Both the scheduler and Matmul.cuh include it.
#pragma once

namespace onnxc::matmul {

/// How an operand's tile reaches shared memory.
enum class Fill {
  /// By asynchronous copies.
  Copy,
  /// Likewise, and the thread that copied a pack then rewrites it.
  Rewrite,
  /// Through registers. Neighbouring threads take neighbouring packs of a row.
  Compute,
  /// Likewise, but they take neighbouring rows.
  Gather,
};

/// A block multiplies `rows` rows of the left operand with `columns` rows of the right one. A step
/// takes `rowBytes` of each row, for each of `taps` taps. The taps share one left tile, which each
/// reads from a later row on: a convolution thus loads its input once, not once for each tap.
struct Shape {
  int rows, columns;
  /// 32, 64 or 128.
  int rowBytes;
  int taps = 1;
  /// The most rows that a tap skips.
  int halo = 0;
  /// How many steps are in shared memory at once. At least 2, unless there is only one step.
  int stages;
  /// The blocks of a cluster share the steps, and then the rows of the result.
  int split = 1;
  /// A block's warpgroups divide the rows, the columns and each step's bytes.
  int rowGroups = 1, columnGroups = 1, depthGroups = 1;
  /// An instruction takes 64 rows and a multiple of 16 columns; or, with this, the reverse.
  bool swapped = false;
  /// Uses the instructions of sm_90a.
  bool warpgroups = false;
  Fill left = Fill::Copy, right = Fill::Copy;
  /// The right operand may be read before `wait`.
  bool early = false;

  static constexpr int kTileAlignment = 1024;
  static constexpr int aligned(int bytes) { return (bytes + kTileAlignment - 1) & -kTileAlignment; }

  constexpr int threads() const { return rowGroups * columnGroups * depthGroups * 128; }
  constexpr int leftBytes() const { return aligned((rows + halo) * rowBytes); }
  constexpr int stageBytes() const { return leftBytes() + aligned(taps * columns * rowBytes); }

  /// The result is left in shared memory, as `parts` matrices to be added up.
  constexpr int parts() const { return split * depthGroups; }
  constexpr int ownRows() const { return (rows + split - 1) / split; }
  /// Of those matrices' rows, in f32. It keeps the lanes that write them in different banks.
  constexpr int pitch() const { return swapped ? columns + 4 : columns | 16; }
  /// A cluster's other blocks may finish first, so their parts cannot replace the tiles.
  constexpr int resultStart() const { return split > 1 ? stages * stageBytes() : 0; }
  constexpr int resultEnd() const { return resultStart() + parts() * ownRows() * pitch() * 4; }
  constexpr int sharedBytes() const {
    int tiles = stages * stageBytes();
    return split > 1 ? resultEnd() + 16 : resultEnd() > tiles ? resultEnd() : tiles;
  }
};

} // namespace onnxc::matmul
