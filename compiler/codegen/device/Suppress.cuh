// Non-maximum suppression.
#pragma once

#include "Memory.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"

namespace onnxc {

/// Each lane's flag, as a bit.
ONNXC_DEVICE u32 ballot(bool flag) {
#ifdef ONNXC_HOST
  const bool *flags = host::gatherWarp(flag);
  u32 bits = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    bits |= u32(flags[lane]) << lane;
  return bits;
#else
  return __ballot_sync(~0u, flag);
#endif
}

ONNXC_DEVICE int countBits(u32 bits) {
#ifdef ONNXC_HOST
  return __builtin_popcount(bits);
#else
  return __popc(bits);
#endif
}

template <typename Stored>
struct Computed {
  using Type = f32;
};
template <>
struct Computed<f64> {
  using Type = f64;
};

template <typename T>
struct alignas(16) Corners {
  T low[2], high[2];

  ONNXC_METHOD T area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  ONNXC_METHOD bool overlaps(const Corners &other, T limit) const {
    auto common = [&](int side) ONNXC_LAMBDA {
      return fn::max(fn::min(high[side], other.high[side]) - fn::max(low[side], other.low[side]),
                     T(0));
    };
    T shared = common(0) * common(1);
    return shared > 0 && shared / (area() + other.area() - shared) > limit;
  }

  /// Those of the `chosen` among 32 boxes that it overlaps. Most pairs do not even touch, which
  /// four comparisons show without a branch.
  ONNXC_METHOD u32 rivalsAmong(const Corners *others, u32 chosen, T limit) const {
    u32 touching = 0, rivals = 0;
    ONNXC_UNROLL
    for (int i = 0; i < kWarpSize; ++i) {
      Corners other = others[i];
      if ((low[0] < other.high[0]) & (other.low[0] < high[0]) & (low[1] < other.high[1]) &
          (other.low[1] < high[1]))
        touching |= 1u << i;
    }
    for (touching &= chosen; touching != 0; touching &= touching - 1)
      if (u32 bit = touching & -touching; overlaps(others[countBits(bit - 1)], limit))
        rivals |= bit;
    return rivals;
  }
};

/// A block takes one class of one image, and a thread one of its next `Threads` candidates.
template <int Threads, typename Stored, typename Index, typename Candidate>
ONNXC_DEVICE void suppress(const Stored *boxes, const Stored *storedLimit, i64 *out, Index classes,
                           Index count, Index most, Candidate candidate) {
  using T = typename Computed<Stored>::Type;
  constexpr int kWarps = Threads / kWarpSize;
  Corners<T> *tile = sharedMemory<Corners<T>>();
  u32 *keptBits = reinterpret_cast<u32 *>(tile + Threads);
  Index row = blockIdx.x, kept = 0;
  int thread = threadIdx.x, warp = thread / kWarpSize, lane = thread % kWarpSize;
  T limit = cast<T>(*storedLimit);
  out += row * most;
  auto boxOf = [&](i64 number) ONNXC_LAMBDA {
    auto at = castEach<T>(load<4>(boxes + (row / classes * count + number) * 4));
    return Corners<T>{{at[0], at[1]}, {at[2], at[3]}};
  };

  for (Index first = 0; first < count && kept < most; first += Threads) {
    i64 number = candidate(row * count + fn::min(first + thread, count - 1));
    bool isOpen = first + thread < count && number >= 0;
    if (!barrierAny(isOpen))
      continue;
    Corners<T> own = boxOf(isOpen ? number : 0);
    for (Index earlier = 0; earlier < kept; earlier += Threads) {
      int size = int(fn::min<Index>(kept - earlier, Threads));
      tile[thread] = thread < size ? boxOf(out[earlier + thread]) : Corners<T>{};
      barrier();
      for (int other = 0; other < size && isOpen; other += kWarpSize)
        isOpen = own.rivalsAmong(tile + other, ~0u, limit) == 0;
      barrier();
    }

    tile[thread] = own;
    if (u32 bits = ballot(isOpen); lane == 0)
      keptBits[warp] = bits;
    barrier();
    u32 rivals[kWarps] = {};
    ONNXC_UNROLL
    for (int word = 0; word < kWarps; ++word) {
      u32 open =
          isOpen && word <= warp ? keptBits[word] & (word < warp ? ~0u : (1u << lane) - 1) : 0;
      if (open != 0)
        rivals[word] = own.rivalsAmong(tile + word * kWarpSize, open, limit);
    }
    // Each round settles at least the first candidate that is still wrong, and usually most.
    bool isKept = isOpen;
    for (bool changes = true; changes;) {
      u32 beaten = 0;
      ONNXC_UNROLL
      for (int word = 0; word < kWarps; ++word)
        beaten |= rivals[word] & keptBits[word];
      changes = barrierAny(isKept != (isOpen && beaten == 0));
      isKept = isOpen && beaten == 0;
      if (u32 bits = ballot(isKept); lane == 0)
        keptBits[warp] = bits;
      barrier();
    }
    Index place = kept + countBits(keptBits[warp] & ((1u << lane) - 1));
    ONNXC_UNROLL
    for (int word = 0; word < kWarps; ++word) {
      place += word < warp ? countBits(keptBits[word]) : 0;
      kept += countBits(keptBits[word]);
    }
    if (isKept && place < most)
      out[place] = number;
  }
  for (Index place = kept + thread; place < most; place += Threads)
    out[place] = -1;
}

} // namespace onnxc
