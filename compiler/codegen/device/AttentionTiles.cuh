// Attention's operands in shared memory, and its two products on tensor cores.
#pragma once

#include "WarpgroupMma.cuh"

namespace onnxc::attention {

/// schedules/tensorcore/Attention.cpp works out the same shared memory size from these.
struct Shape {
  /// Of queries and keys, and of values. Multiples of 8.
  int features, valueFeatures;
  /// A block has rowWarps * keyWarps warps. In a step, each takes 16 rows and `warpKeys` keys,
  /// which is a multiple of 32.
  int rowWarps, keyWarps, warpKeys;
  /// How many steps' keys and values are in shared memory at once.
  int stages;
  /// The blocks of a cluster have the same rows, and take the steps in turn.
  int cluster;
  /// How many features a thread computes or outputs at a time: 2, 4 or 8.
  int width;
  /// Uses warpgroup instructions. `rowWarps` is then a multiple of 4.
  bool warpgroups;
  /// The keys and values that are copied may be read before `wait`.
  bool early;
  bool nanIsZero;
  /// A row sees only a range of the keys.
  bool banded;
  /// A step's softmax runs while the tensor cores add the values of the step before. It needs
  /// `warpgroups`, two stages, and registers for two steps' scores.
  bool overlaps;
};

constexpr int kWarpRows = 16;
constexpr int kMmaDepth = 16;
constexpr int kPanelFeatures = 64;
constexpr int kRowBytes = 128;

ONNXC_DEVICE int laneOfThread() { return threadIdx.x % kWarpSize; }

/// `Rows` rows, in swizzled panels of 64 features. Features up to a multiple of 16 are zeros.
///
/// With `AreKeys`, each 32 rows are shuffled so that the scores which the tensor cores give to a
/// lane are of 8 consecutive keys. A lane can then load its part of a mask as one vector.
template <typename T, int Rows, int Features, bool AreKeys>
struct Tile {
  static constexpr int kPadded = (Features + kMmaDepth - 1) / kMmaDepth * kMmaDepth;
  static constexpr int kPanels = (Features + kPanelFeatures - 1) / kPanelFeatures;
  static constexpr int kBytes = kPanels * Rows * kRowBytes;

  SharedAddress start;

  ONNXC_METHOD TileOperand<kRowBytes> operand(int row, int feature) const {
    return {start + (feature / kPanelFeatures * Rows + row) * kRowBytes +
            feature % kPanelFeatures * 2};
  }
  ONNXC_METHOD SharedAddress at(u32 row, u32 feature) const {
    return start + (feature / kPanelFeatures * Rows + row) * kRowBytes +
           (feature % kPanelFeatures * 2 ^ row % 8 * kPackBytes);
  }
  ONNXC_METHOD static u32 shuffled(u32 row) {
    return AreKeys ? (row & ~30) | (row & 6) << 2 | (row & 24) >> 2 : row;
  }

  /// Starts to copy the rows of an operand from `first` on, of which those below `copied` are in
  /// memory. Rows from `count` on are zeros, and those between are left to `compute`.
  template <int Threads, typename Offset>
  ONNXC_METHOD void copy(const void *buffer, Offset offsetOf, int first, int copied,
                         int count) const {
    constexpr u32 kPacks = kPadded / kPack;
    ONNXC_UNROLL
    for (u32 done = 0; done < Rows * kPacks; done += Threads) {
      u32 place =
          Threads % kPacks ? (done + threadIdx.x) / kPacks : done / kPacks + threadIdx.x / kPacks;
      u32 feature = (done % kPacks + threadIdx.x) % kPacks * kPack;
      int row = first + shuffled(place);
      bool inside = row < count && (Features == kPadded || feature < Features);
      if ((done + Threads <= Rows * kPacks || place < Rows) &&
          (copied == count || row < copied || !inside))
        copyAsync(at(place, feature), static_cast<const T *>(buffer) + offsetOf(row, feature),
                  inside);
    }
  }

  /// Work starts at `FirstThread`. Operands with few rows thus go to different warps, whose loads
  /// are in flight together.
  template <int Threads, int FirstThread, int Width, typename Compute>
  ONNXC_METHOD void compute(Compute valuesAt, int first, int copied, int count) const {
    constexpr u32 kParts = Features / Width;
    int begin = fn::max(copied - first, 0) * kParts,
        end = fn::min(count - first, Rows) * int(kParts);
    if (copied < count)
      for (int i = begin + (threadIdx.x + Threads - FirstThread) % Threads; i < end; i += Threads) {
        u32 row = i / kParts, feature = i % kParts * Width;
        store(sharedPointer<T>(at(shuffled(row), feature)), valuesAt(first + row, feature));
      }
  }
};

/// A warp's 16 rows by `Columns`, placed as `warpMma` says.
template <int Columns>
using Sums = Array<f32, Columns / 2>;

/// The same in `T`. Two neighbouring groups of sums lie in the lanes just as a left operand must.
template <int Columns>
using Fragments = Array<Array<u32, 4>, Columns / kMmaDepth>;

template <typename T, int Columns>
ONNXC_DEVICE Fragments<Columns> toFragments(const Sums<Columns> &sums) {
  Fragments<Columns> packed;
  ONNXC_UNROLL
  for (int i = 0; i < Columns / 4; ++i)
    packed[i / 4][i % 4] = packPair<T>(sums[2 * i], sums[2 * i + 1]);
  return packed;
}

/// Waits until `sums` are there, while the latest `Pending` products may go on.
template <Shape S, int Pending, int Count>
ONNXC_DEVICE void awaitProduct(Array<f32, Count> &sums) {
  if constexpr (S.warpgroups) {
    waitMmas<Pending>();
    pinSums(sums);
  }
}

/// Starts the product of the warp's queries, from `row` on, with its keys, from `key` on.
template <typename T, Shape S, typename Queries, typename Keys>
ONNXC_DEVICE void multiplyKeys(Sums<S.warpKeys> &dots, Queries queries, int row, Keys keys,
                               int key) {
  if constexpr (S.warpgroups) {
    int firstRow = row & -(4 * kWarpRows);
    beginMmas();
    ONNXC_UNROLL
    for (int f = 0; f < Keys::kPadded; f += kMmaDepth)
      warpgroupMma<T>(dots, queries.operand(firstRow, f), keys.operand(key, f),
                      /*accumulate=*/f > 0);
    commitMmas();
  } else {
    int lane = laneOfThread();
    dots = {};
    ONNXC_UNROLL
    for (int f = 0; f < Keys::kPadded; f += kMmaDepth) {
      Array<u32, 4> q = loadFragments(queries.at(lane % 16, f + lane / 16 * 8) + row * kRowBytes);
      SharedAddress mine = keys.at(lane / 16 * 8 + lane % 8, f + (lane & 8)) + key * kRowBytes;
      ONNXC_UNROLL
      for (int n = 0; n < S.warpKeys; n += 16) {
        Array<u32, 4> k = loadFragments(mine + n * kRowBytes);
        warpMma<T>(&dots[n / 2], q, k[0], k[1]);
        warpMma<T>(&dots[n / 2 + 4], q, k[2], k[3]);
      }
    }
  }
}

/// Starts to add the warp's values, from `key` on, times their weights.
template <typename T, Shape S, typename Values>
ONNXC_DEVICE void multiplyValues(Sums<Values::kPadded> &sums, const Fragments<S.warpKeys> &weights,
                                 Values values, int key) {
  if constexpr (S.warpgroups) {
    constexpr int kWhole = Values::kPadded / kPanelFeatures,
                  kRest = Values::kPadded % kPanelFeatures;
    pinSums(sums);
    beginMmas();
    ONNXC_UNROLL
    for (int k = 0; k < S.warpKeys / kMmaDepth; ++k) {
      auto addPanel = [&]<int Width>(int first) ONNXC_LAMBDA {
        warpgroupMma<T, true>(reinterpret_cast<Sums<Width> &>(sums[first / 2]), weights[k],
                              values.operand(key + k * kMmaDepth, first));
      };
      ONNXC_UNROLL
      for (int panel = 0; panel < kWhole; ++panel)
        addPanel.template operator()<kPanelFeatures>(panel * kPanelFeatures);
      if constexpr (kRest > 0)
        addPanel.template operator()<kRest>(kWhole * kPanelFeatures);
    }
    commitMmas();
  } else {
    int lane = laneOfThread();
    ONNXC_UNROLL
    for (int k = 0; k < S.warpKeys / kMmaDepth; ++k) {
      ONNXC_UNROLL
      for (int f = 0; f < Values::kPadded; f += 16) {
        Array<u32, 4> v = loadFragments<true>(values.at(lane % 16, f + lane / 16 * 8) +
                                              (key + k * kMmaDepth) * kRowBytes);
        warpMma<T>(&sums[f / 2], weights[k], v[0], v[1]);
        warpMma<T>(&sums[f / 2 + 4], weights[k], v[2], v[3]);
      }
    }
  }
}

} // namespace onnxc::attention
