// A recurrent layer as one kernel, whose weights stay on the chip from step to step.
#pragma once

#include "Memory.cuh"
#include "PhaseBarrier.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"
#include "WarpMma.cuh"

namespace onnxc {

enum class Cell { Lstm, Gru, Tanh, Relu };

/// Stores 16 bytes in the cluster's block `rank`, and counts them at that block's barrier.
ONNXC_DEVICE void sendPack(int rank, SharedAddress to, PhaseBarrier arrival,
                           const Array<u32, 4> &pack) {
#ifdef ONNXC_HOST
  store(peerShared(sharedPointer<u32>(to), rank), pack);
  arrival.account(rank, 0, -kPackBytes);
#else
  asm volatile("{ .reg .u32 data, count;"
               "mapa.shared::cluster.u32 data, %1, %0; mapa.shared::cluster.u32 count, %2, %0;"
               "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [data], "
               "{%3, %4, %5, %6}, [count]; }"
               :
               : "r"(rank), "r"(to), "r"(arrival.address), "r"(pack[0]), "r"(pack[1]), "r"(pack[2]),
                 "r"(pack[3])
               : "memory");
#endif
}

/// A cluster runs one direction of `Columns` sequences. Each warp has `Groups` groups of 8 hidden
/// units, and a lane all the gates of one unit of a group, for two sequences.
///
/// Every block has the whole output of the step before, in rows of `RowBytes`, and a second copy
/// that the cluster fills meanwhile. A unit's terms come in slices, of which each of its four lanes
/// takes a pack. The weights of the first `InRegisters` slices stay in registers, and those of the
/// next `InShared` in shared memory.
template <Cell Kind, int Hidden, int Directions, bool Reverse, int Cluster, int Warps, int Groups,
          int Columns, int RowBytes, int InRegisters, int InShared, bool OnTensorCores,
          bool Approximate>
struct Recurrent {
  static constexpr int kGates = Kind == Cell::Lstm ? 4 : Kind == Cell::Gru ? 3 : 1;
  /// An instruction takes two gates.
  static constexpr int kPacks = OnTensorCores ? kGates + kGates % 2 : kGates;
  static constexpr int kUnits = 8, kThreads = Warps * kWarpSize, kSliceBytes = 4 * kPackBytes;
  static constexpr int kCopyBytes = Columns * RowBytes;
  using Pack = Array<u32, 4>;
  using Slice = Array<Pack, kPacks>;

  template <typename Real>
  ONNXC_DEVICE Real sigmoid(Real x) {
    if constexpr (Approximate)
      return fast::sigmoid(x);
    else
      return fn::sigmoid(x);
  }
  /// The hardware's own tanh is so coarse that its error would grow over the steps.
  template <typename Real>
  ONNXC_DEVICE Real tanh(Real x) {
    if constexpr (Approximate)
      return fn::abs(x) < 0x1p-6f ? x : fn::fma(fast::sigmoid(2 * x), 2.0f, -1.0f);
    else
      return fn::tanh(x);
  }

  /// For tensor cores, a pack is then one instruction's fragments. Any order of the terms will do,
  /// since the state's packs are taken in the same.
  template <typename T>
  ONNXC_DEVICE Slice fetch(const T *weights, int unit, int slice) {
    constexpr int kTerms = kPackBytes / sizeof(T);
    int first = (slice * 4 + threadIdx.x % 4) * kTerms;
    Slice packs = {};
    ONNXC_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      const T *from = weights + (gate * Hidden + unit) * Hidden + first;
      Array<T, kTerms> terms;
      if constexpr (Hidden % kTerms == 0) {
        terms = load<kTerms>(from, unit < Hidden && first < Hidden);
      } else {
        ONNXC_UNROLL
        for (int i = 0; i < kTerms; ++i)
          terms[i] = load<1>(from + i, unit < Hidden && first + i < Hidden)[0];
      }
      packs[gate] = bitCast<Pack>(terms);
    }
    if constexpr (OnTensorCores) {
      ONNXC_UNROLL
      for (int gate = 0; gate < kPacks; gate += 2) {
        Pack a = packs[gate], b = packs[gate + 1];
        packs[gate] = {a[0], b[0], a[1], b[1]}, packs[gate + 1] = {a[2], b[2], a[3], b[3]};
      }
    }
    return packs;
  }

  /// One group's products with the state.
  template <typename T, typename Real>
  struct Sums {
    Real partial[kPacks][OnTensorCores ? 4 : Columns] = {};

    ONNXC_METHOD void add(const Slice &weights, const char *state, int slice) {
      int lane = threadIdx.x % kWarpSize;
      auto packOf = [&](int column) ONNXC_LAMBDA {
        return load<4>(reinterpret_cast<const u32 *>(state + column * RowBytes +
                                                     slice * kSliceBytes + lane % 4 * kPackBytes));
      };
      if constexpr (OnTensorCores) {
        Pack h = packOf(lane / 4);
        ONNXC_UNROLL
        for (int i = 0; i < kPacks; ++i)
          warpMma<T, T>(partial[i], weights[i], h[i % 2 * 2], h[i % 2 * 2 + 1]);
      } else {
        using Terms = Array<T, kPackBytes / sizeof(T)>;
        ONNXC_UNROLL
        for (int column = 0; column < Columns; ++column) {
          auto h = castEach<Real>(bitCast<Terms>(packOf(column)));
          ONNXC_UNROLL
          for (int gate = 0; gate < kGates; ++gate) {
            auto w = castEach<Real>(bitCast<Terms>(weights[gate]));
            ONNXC_UNROLL
            for (int i = 0; i < int(kPackBytes / sizeof(T)); ++i)
              partial[gate][column] = fn::fma(w[i], h[i], partial[gate][column]);
          }
        }
      }
    }

    /// For the lane's two sequences. The whole warp calls it.
    ONNXC_METHOD Array<Real, 2> of(int gate) const {
      Array<Real, 2> sums = {};
      if constexpr (OnTensorCores) {
        ONNXC_UNROLL
        for (int i = 0; i < 2; ++i)
          sums[i] = partial[gate & ~1][gate % 2 * 2 + i] + partial[gate | 1][gate % 2 * 2 + i];
      } else {
        ONNXC_UNROLL
        for (int column = 0; column < Columns; ++column) {
          Real sum = partial[gate][column] + shuffleXor(partial[gate][column], 1);
          sum += shuffleXor(sum, 2);
          sums[column % 2] = int(threadIdx.x % 4) == column / 2 ? sum : sums[column % 2];
        }
      }
      return sums;
    }
  };

  /// Gives the output, and changes an LSTM's cell state.
  template <typename Real>
  ONNXC_DEVICE Real advance(const Real *x, const Real *own, Real h, Real &c) {
    if constexpr (Kind == Cell::Lstm) {
      c = sigmoid(x[2] + own[2]) * c + sigmoid(x[0] + own[0]) * tanh(x[3] + own[3]);
      return sigmoid(x[1] + own[1]) * tanh(c);
    } else if constexpr (Kind == Cell::Gru) {
      Real update = sigmoid(x[0] + own[0]);
      return (1 - update) * tanh(x[2] + sigmoid(x[1] + own[1]) * own[2]) + update * h;
    } else {
      return Kind == Cell::Tanh ? tanh(x[0] + own[0]) : fn::max(x[0] + own[0], Real(0));
    }
  }

  template <typename T, typename Index, typename Projected>
  ONNXC_DEVICE void run(const T *weights, const T *bias, const T *initial, const i64 *lengths,
                        T *out, Index steps, Index batch, Projected projected) {
    using Real = decltype(projected(steps));
    constexpr int kSlices = (Hidden * sizeof(T) + kSliceBytes - 1) / kSliceBytes;
    constexpr int kPacksOfRow = kUnits * sizeof(T) / kPackBytes;
    constexpr int kPacksOfGroup = Columns * kPacksOfRow;
    constexpr int kStagedAt = kPackBytes + 2 * kCopyBytes;
    constexpr int kWeightsAt =
        kStagedAt + (Cluster > 1 ? Warps * Groups * kPacksOfGroup * kPackBytes : 0);
    int thread = threadIdx.x, lane = thread % kWarpSize, warp = thread / kWarpSize;
    int direction = blockIdx.x / Cluster % Directions, firstColumn = lane % 4 * 2;
    int firstUnit = (blockIdx.x % Cluster * Warps + warp) * Groups * kUnits;
    Index firstSequence = Index(blockIdx.x / Cluster / Directions) * Columns;
    bool isBackward = Reverse && direction == Directions - 1;
    char *copies = sharedMemory<char>(kPackBytes);
    auto arrivalOf = [](Index step) ONNXC_LAMBDA { return PhaseBarrier{sharedAt(step % 2 * 8)}; };
    auto rowOf = [&](Index time, Index sequence)
                     ONNXC_LAMBDA { return (time * batch + sequence) * Directions + direction; };
    auto sharedPack = [&](int group, int slice, int pack) ONNXC_LAMBDA {
      return sharedMemory<u32>(kWeightsAt +
                               (((group * InShared + slice) * kPacks + pack) * kThreads + thread) *
                                   kPackBytes);
    };

    weights += direction * kGates * Hidden * Hidden;
    Slice held[Groups][InRegisters > 0 ? InRegisters : 1];
    Real h[Groups][2], c[Groups][2], lastBias[Groups];
    Index sequences[2], ends[2];
    bool exists[2];
    ONNXC_UNROLL
    for (int i = 0; i < 2; ++i) {
      exists[i] = firstColumn + i < Columns && firstSequence + firstColumn + i < batch;
      sequences[i] = exists[i] ? firstSequence + firstColumn + i : firstSequence;
      ends[i] =
          lengths ? Index(fn::max<i64>(fn::min<i64>(lengths[sequences[i]], steps), 0)) : steps;
    }
    ONNXC_UNROLL
    for (int group = 0; group < Groups; ++group) {
      int unit = firstUnit + group * kUnits + lane / 4;
      ONNXC_UNROLL
      for (int slice = 0; slice < InRegisters; ++slice)
        held[group][slice] = fetch(weights, unit, slice);
      for (int slice = 0; slice < InShared; ++slice) {
        Slice packs = fetch(weights, unit, InRegisters + slice);
        ONNXC_UNROLL
        for (int pack = 0; pack < kPacks; ++pack)
          store(sharedPack(group, slice, pack), packs[pack]);
      }
      auto read = [&](const T *from, bool mask) ONNXC_LAMBDA {
        return cast<Real>(load<1>(from + unit, mask && unit < Hidden)[0]);
      };
      lastBias[group] = read(bias + direction * Hidden, true);
      ONNXC_UNROLL
      for (int i = 0; i < 2; ++i) {
        h[group][i] = read(initial + rowOf(0, sequences[i]) * Hidden, exists[i]);
        c[group][i] =
            read(initial + rowOf(1, sequences[i]) * Hidden, exists[i] && Kind == Cell::Lstm);
      }
    }
    // What lies past the units is multiplied by weights of zero, and so must be finite.
    for (int slot = thread; slot < 2 * kCopyBytes / int(sizeof(T)); slot += kThreads) {
      int column = slot / (RowBytes / sizeof(T)), unit = slot % (RowBytes / sizeof(T));
      bool isState = column < Columns && firstSequence + column < batch && unit < Hidden;
      reinterpret_cast<T *>(copies)[slot] =
          load<1>(initial + rowOf(0, firstSequence + column) * Hidden + unit, isState)[0];
    }
    if constexpr (Cluster > 1) {
      if (thread == 0) {
        arrivalOf(0).init(1), arrivalOf(1).init(1);
        publishBarriers();
      }
      clusterBarrier();
    }

    for (Index step = 0; step < steps; ++step) {
      // These loads are under way while the state arrives.
      Index times[2];
      Real x[Groups][2][kGates];
      ONNXC_UNROLL
      for (int i = 0; i < 2; ++i) {
        times[i] = isBackward && step < ends[i] ? ends[i] - 1 - step : step;
        ONNXC_UNROLL
        for (int group = 0; group < Groups; ++group) {
          int unit = fn::min(firstUnit + group * kUnits + lane / 4, Hidden - 1);
          ONNXC_UNROLL
          for (int gate = 0; gate < kGates; ++gate)
            x[group][i][gate] =
                projected((rowOf(times[i], sequences[i]) * kGates + gate) * Hidden + unit);
        }
      }
      // A block has the next state only once every warp is done with the one before this.
      if constexpr (Cluster > 1) {
        if (step > 0)
          arrivalOf(step).await((step - 1) / 2 % 2);
        if (thread == 0 && step + 1 < steps)
          arrivalOf(step + 1).arriveExpecting(Cluster * Warps * Groups * kPacksOfGroup *
                                              kPackBytes);
      } else {
        barrier();
      }
      const char *state = copies + step % 2 * kCopyBytes;
      char *next = copies + (step + 1) % 2 * kCopyBytes;

      ONNXC_UNROLL
      for (int group = 0; group < Groups; ++group) {
        int groupStart = firstUnit + group * kUnits, unit = groupStart + lane / 4;
        Sums<T, Real> sums;
        ONNXC_UNROLL
        for (int slice = 0; slice < InRegisters; ++slice)
          sums.add(held[group][slice], state, slice);
        ONNXC_UNROLL_BY(8)
        for (int slice = 0; slice < InShared; ++slice) {
          Slice packs;
          ONNXC_UNROLL
          for (int pack = 0; pack < kPacks; ++pack)
            packs[pack] = load<4>(sharedPack(group, slice, pack));
          sums.add(packs, state, InRegisters + slice);
        }
        ONNXC_UNROLL_BY(2)
        for (int slice = InRegisters + InShared; slice < kSlices; ++slice)
          sums.add(fetch(weights, unit, slice), state, slice);

        Real own[2][kGates];
        ONNXC_UNROLL
        for (int gate = 0; gate < kGates; ++gate) {
          Array<Real, 2> pair = sums.of(gate);
          ONNXC_UNROLL
          for (int i = 0; i < 2; ++i)
            own[i][gate] = gate == kGates - 1 ? pair[i] + lastBias[group] : pair[i];
        }
        T *staged =
            sharedMemory<T>(kStagedAt + (warp * Groups + group) * kPacksOfGroup * kPackBytes);
        ONNXC_UNROLL
        for (int i = 0; i < (Columns > 1 ? 2 : 1); ++i) {
          Real cell = c[group][i], output = advance(x[group][i], own[i], h[group][i], cell);
          if (exists[i] && unit < Hidden && step < ends[i])
            h[group][i] = output, c[group][i] = cell;
          if (int column = firstColumn + i; column < Columns)
            (Cluster > 1 ? staged[column * kUnits + lane / 4]
                         : reinterpret_cast<T *>(next + column * RowBytes)[unit]) =
                cast<T>(h[group][i]);
        }
        if constexpr (Cluster > 1) {
          warpBarrier();
          ONNXC_UNROLL
          for (int first = 0; first < kPacksOfGroup * Cluster; first += kWarpSize) {
            int pack = (first + lane) % kPacksOfGroup, rank = (first + lane) / kPacksOfGroup;
            if (rank < Cluster && step + 1 < steps)
              sendPack(rank,
                       sharedAddress(next) + pack / kPacksOfRow * RowBytes +
                           groupStart * sizeof(T) + pack % kPacksOfRow * kPackBytes,
                       arrivalOf(step + 1), load<4>(reinterpret_cast<u32 *>(staged) + pack * 4));
          }
        }
        ONNXC_UNROLL
        for (int i = 0; i < 2; ++i)
          if (exists[i] && unit < Hidden)
            out[rowOf(times[i], sequences[i]) * Hidden + unit] =
                cast<T>(step < ends[i] ? h[group][i] : Real(0));
      }
    }

    ONNXC_UNROLL
    for (int group = 0; group < Groups; ++group) {
      int unit = firstUnit + group * kUnits + lane / 4;
      ONNXC_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (!exists[i] || unit >= Hidden)
          continue;
        out[rowOf(steps, sequences[i]) * Hidden + unit] = cast<T>(h[group][i]);
        if (Kind == Cell::Lstm)
          out[rowOf(steps + 1, sequences[i]) * Hidden + unit] = cast<T>(c[group][i]);
      }
    }
    if constexpr (Cluster > 1)
      clusterBarrier(); // No block may end while its messages are under way.
  }

  /// For sequences that all have every step.
  template <typename T, typename Index, typename Projected>
  ONNXC_DEVICE void run(const T *weights, const T *bias, const T *initial, T *out, Index steps,
                        Index batch, Projected projected) {
    run(weights, bias, initial, static_cast<const i64 *>(nullptr), out, steps, batch, projected);
  }
};

} // namespace onnxc
