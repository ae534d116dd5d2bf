// Merges the parts that warps and blocks have of a softmax's sums, as flash decoding does.
#pragma once

#include "Softmax.cuh"

namespace onnxc::tile {

struct Merge {
  int rows, columns;
  /// The warps and the blocks that each have a part.
  int termWarps, split;
  /// The columns that a thread finishes at a time.
  int width;
  bool nanIsZero;

  constexpr int threads() const { return rows / kWarpRows * termWarps * kWarpSize; }
  /// A part of a row in shared memory is its sums, its peak and total, and padding.
  constexpr int pitch() const { return columns + 8; }
};

template <int Width>
struct Part {
  Array<f32, Width> sums;
  f32 peak, total;
};

template <int Width>
ONNXC_DEVICE Part<Width> partAt(const f32 *row, int column, int peakAt) {
  Array<f32, 2> peakAndTotal = load<2>(row + peakAt);
  return {load<Width>(row + column), peakAndTotal[0], peakAndTotal[1]};
}

template <int Count, int Width>
ONNXC_DEVICE Part<Width> mergeParts(f32 rate, auto read) {
  if constexpr (Count == 1)
    return read(0);
  Part<Width> parts[Count], merged = {{}, -kInfinity, 0};
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i) {
    parts[i] = read(i);
    merged.peak = larger(merged.peak, parts[i].peak);
  }
  ONNXC_UNROLL
  for (int i = 0; i < Count; ++i) {
    f32 factor = fast::exp2((parts[i].peak - shiftFor(merged.peak)) * rate);
    merged.total += factor * parts[i].total;
    ONNXC_UNROLL
    for (int j = 0; j < Width; ++j)
      merged.sums[j] = fn::fma(factor, parts[i].sums[j], merged.sums[j]);
  }
  return merged;
}

/// Writes the warp's part of the block's first `rows` rows over the tiles.
template <Merge M>
ONNXC_DEVICE void spillPart(Sums<f32, 1, M.columns> &sums, const Softmax &softmax, int rows) {
  waitCopies<0>();
  barrier();
  ONNXC_UNROLL
  for (int half = 0; half < 2; ++half) {
    f32 total = softmax.totalOfRow(half);
    u32 line = threadIdx.x / kWarpSize * kWarpRows + laneNumber() / 4 + 8 * half;
    if (int(line % M.rows) >= rows)
      continue;
    f32 *own = sharedMemory<f32>() + line * M.pitch() + laneNumber() % 4 * 2;
    ONNXC_UNROLL
    for (int i = 0; i < M.columns / 4; i += 2)
      store(own + 4 * i, Array<f32, 2>{sums.at(0, half, i), sums.at(0, half, i + 1)});
    store(own + M.columns, Array<f32, 2>{softmax.peak[half], total});
  }
}

/// Calls `visit(row, column)` for each run of columns of the first `rows` rows, among `Blocks`.
template <Merge M, int Blocks>
ONNXC_DEVICE void forEachRun(int rows, int block, auto visit) {
  constexpr u32 kRuns = M.columns / M.width;
  ONNXC_UNROLL
  for (u32 done = 0; done < M.rows * kRuns; done += Blocks * M.threads()) {
    u32 i = done + block * M.threads() + threadIdx.x;
    if (int(i / kRuns) < fn::min(rows, M.rows))
      visit(i / kRuns, i % kRuns * M.width);
  }
}

/// `finish(row, column, values...)` takes `width` results. With at most one step in all, the
/// cluster's other blocks have left; with none, the results are 0. `sinkOf(row)`, if given, is one
/// more score.
template <Merge M>
ONNXC_DEVICE void mergeAndFinish(int rows, int steps, f32 rate, auto finish, auto... sinkOf) {
  f32 *parts = sharedMemory<f32>();
  auto mergeWarps = [&](int row, int column) ONNXC_LAMBDA {
    return mergeParts<M.termWarps, M.width>(rate, [&](int i) ONNXC_LAMBDA {
      return partAt<M.width>(parts + (i * M.rows + row) * M.pitch(), column, M.columns);
    });
  };
  auto divide = [&](int row, int column, Part<M.width> whole) ONNXC_LAMBDA {
    bool isZero = M.nanIsZero ? !(whole.total > 0) : steps == 0;
    if constexpr (sizeof...(sinkOf) > 0) {
      constexpr f32 kLog2E = 1.442695041f;
      isZero |= whole.total == 0;
      whole.total += fast::exp2((sinkOf(row), ...) * kLog2E - whole.peak * rate);
    }
    f32 factor = fast::reciprocal(whole.total), *y = whole.sums.values;
    ONNXC_UNROLL
    for (int i = 0; i < M.width; ++i)
      y[i] = isZero ? 0 : y[i] * factor;
    if constexpr (M.width == 2)
      finish(row, column, y[0], y[1]);
    else if constexpr (M.width == 4)
      finish(row, column, y[0], y[1], y[2], y[3]);
    else
      finish(row, column, y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7]);
  };

  if (M.split == 1 || steps <= 1) {
    barrier();
    forEachRun<M, 1>(rows, 0, [&](int row, int column) ONNXC_LAMBDA {
      divide(row, column, mergeWarps(row, column));
    });
  } else if constexpr (M.split > 1) {
    // The block's own merge replaces the first warp's sums, but others still read that one's peak.
    constexpr int kPeakAt = M.columns + (M.termWarps > 1 ? 2 : 0);
    if constexpr (M.termWarps > 1) {
      barrier();
      forEachRun<M, 1>(rows, 0, [&](int row, int column) ONNXC_LAMBDA {
        Part<M.width> merged = mergeWarps(row, column);
        store(parts + row * M.pitch() + column, merged.sums);
        store(parts + row * M.pitch() + kPeakAt, Array<f32, 2>{merged.peak, merged.total},
              column == 0);
      });
    }
    clusterBarrier();
    forEachRun<M, M.split>(rows, clusterRank(), [&](int row, int column) ONNXC_LAMBDA {
      divide(row, column, mergeParts<M.split, M.width>(rate, [&](int i) ONNXC_LAMBDA {
               return partAt<M.width>(peerShared(parts, i) + row * M.pitch(), column, kPeakAt);
             }));
    });
    clusterBarrier(); // A block's shared memory ends with it.
  }
}

} // namespace onnxc::tile
