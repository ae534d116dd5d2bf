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

/// How the blocks that work on one class of one image take turns. They claim its tiles of
/// candidates in order, so the one that they wait for is always running.
struct Turns {
  struct alignas(8) Progress {
    u32 tiles, kept;
  };
  Progress settled;
  u32 claimed, gone;

  ONNXC_METHOD u32 claim() {
#ifdef ONNXC_HOST
    return __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
#else
    return atomicAdd(&claimed, 1);
#endif
  }

  /// With it come the stores that its block made before a barrier.
  ONNXC_METHOD void publish(Progress progress) {
#ifdef ONNXC_HOST
    __atomic_store(&settled, &progress, __ATOMIC_RELEASE);
#else
    asm volatile("st.release.gpu.global.u64 [%0], %1;"
                 :
                 : "l"(&settled), "l"(bitCast<u64>(progress))
                 : "memory");
#endif
  }

  /// Waits until that many tiles are settled, or `most` boxes are kept.
  ONNXC_METHOD Progress await(u32 tiles, i64 most) {
    Progress now;
    do {
#ifdef ONNXC_HOST
      __atomic_load(&settled, &now, __ATOMIC_ACQUIRE);
#else
      u64 bits;
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(bits) : "l"(&settled) : "memory");
      now = bitCast<Progress>(bits);
#endif
    } while (now.tiles < tiles && now.kept < most);
    return now;
  }
};

/// A thread takes one candidate of a tile. While the tiles before it are being settled, it tests
/// the boxes that they have kept so far, so only those of the last one hold it up.
template <int Threads, typename Stored, typename Index, typename Candidate>
ONNXC_DEVICE void suppress(const Stored *boxes, const Stored *storedLimit, i64 *out, i32 *counters,
                           Index classes, Index count, Index most, Index team,
                           Candidate candidate) {
  using T = typename Computed<Stored>::Type;
  constexpr int kWarps = Threads / kWarpSize;
  struct Shared {
    Corners<T> boxes[Threads];
    u32 keptBits[kWarps], tile;
    Turns::Progress progress;
  } &shared = *sharedMemory<Shared>();
  Index row = Index(blockIdx.x) / team;
  int thread = threadIdx.x, warp = thread / kWarpSize, lane = thread % kWarpSize;
  u32 earlierLanes = (1u << lane) - 1;
  T limit = cast<T>(*storedLimit);
  Turns &turns = reinterpret_cast<Turns *>(counters)[row];
  out += row * most;
  auto boxOf = [&](i64 number) ONNXC_LAMBDA {
    auto at = castEach<T>(load<4>(boxes + (row / classes * count + number) * 4));
    return Corners<T>{{at[0], at[1]}, {at[2], at[3]}};
  };
  auto share = [&](bool flag) ONNXC_LAMBDA {
    if (u32 bits = ballot(flag); lane == 0)
      shared.keptBits[warp] = bits;
    barrier();
  };

  for (Index kept = 0; kept < most;) {
    if (thread == 0)
      shared.tile = turns.claim();
    barrier();
    u32 tile = shared.tile;
    Index position = Index(tile) * Threads + thread;
    i64 number = position < count ? candidate(row * count + position) : -1;
    bool isOpen = number >= 0;
    if (!barrierAny(isOpen))
      break;
    Corners<T> own = boxOf(isOpen ? number : 0);

    kept = 0;
    u32 settled;
    auto catchUp = [&](u32 tiles) ONNXC_LAMBDA {
      barrier();
      if (thread == 0)
        shared.progress = turns.await(tiles, most);
      barrier();
      settled = shared.progress.tiles;
      Index known = Index(shared.progress.kept);
      for (; kept < known && known < most; kept += Threads) {
        int size = int(fn::min<Index>(known - kept, Threads));
        shared.boxes[thread] =
            thread < size ? boxOf(load<1, Load::Coherent>(out + kept + thread)[0]) : Corners<T>{};
        barrier();
        for (int other = 0; other < size && isOpen; other += kWarpSize)
          isOpen = own.rivalsAmong(shared.boxes + other, ~0u, limit) == 0;
        if (!barrierAny(isOpen))
          break;
      }
      kept = known;
    };
    catchUp(0);
    if (kept >= most)
      break;

    shared.boxes[thread] = own;
    share(isOpen);
    u32 rivals[kWarps] = {};
    ONNXC_UNROLL
    for (int word = 0; word < kWarps; ++word) {
      u32 open =
          isOpen && word <= warp ? shared.keptBits[word] & (word < warp ? ~0u : earlierLanes) : 0;
      if (open != 0)
        rivals[word] = own.rivalsAmong(shared.boxes + word * kWarpSize, open, limit);
    }
    while (settled < tile && kept < most)
      catchUp(settled + 1);
    if (kept >= most)
      break;

    // Each round settles at least the first candidate that is still wrong, and usually most.
    bool isKept = isOpen;
    barrier();
    for (bool changes = true; changes;) {
      share(isKept);
      u32 beaten = 0;
      ONNXC_UNROLL
      for (int word = 0; word < kWarps; ++word)
        beaten |= rivals[word] & shared.keptBits[word];
      changes = barrierAny(isKept != (isOpen && beaten == 0));
      isKept = isOpen && beaten == 0;
    }
    Index place = kept + countBits(shared.keptBits[warp] & earlierLanes);
    ONNXC_UNROLL
    for (int word = 0; word < kWarps; ++word) {
      place += word < warp ? countBits(shared.keptBits[word]) : 0;
      kept += countBits(shared.keptBits[word]);
    }
    if (isKept && place < most)
      out[place] = number;
    barrier();
    if (thread == 0)
      turns.publish({tile + 1, u32(fn::min(kept, most))});
  }

  if (!arrive(&turns.gone, u32(team)))
    return;
  if (thread == 0) {
    shared.progress = turns.await(0, most);
    turns = {};
  }
  barrier();
  for (Index place = Index(shared.progress.kept) + thread; place < most; place += Threads)
    out[place] = -1;
}

} // namespace onnxc
