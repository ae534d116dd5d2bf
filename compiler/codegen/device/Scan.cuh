// Running sums and products along the middle axis of [outer, length, inner].
#pragma once

#include "Memory.cuh"
#include "Scalar.cuh"
#include "Threads.cuh"

namespace onnxc {

/// A team takes one span of `Columns` neighbouring columns, `Each` elements a thread at a time. It
/// is part of a warp, or the whole block. The order of the terms is the same in every run.
template <int Threads, int Team, int Columns, int Each, bool Multiplies, bool Exclusive>
struct Scan {
  static constexpr int kLanes = Team < kWarpSize ? Team : kWarpSize, kParts = Team / Columns;

  template <typename T>
  ONNXC_DEVICE T combine(T a, T b) {
    if constexpr (kIsFloat<T>)
      return Multiplies ? a * b : a + b;
    else
      return Multiplies ? fn::mul(a, b) : fn::add(a, b);
  }

  template <typename T>
  ONNXC_DEVICE T throughLane(T value) {
    int lane = threadIdx.x % kWarpSize;
    ONNXC_UNROLL
    for (int back = Columns; back < kLanes; back *= 2) {
      T earlier = shuffle(value, (lane - back) & (kWarpSize - 1));
      value = lane % kLanes >= back ? combine(earlier, value) : value;
    }
    return value;
  }

  /// Of the values in the thread's column: those of the threads before it, and all.
  template <typename T>
  ONNXC_DEVICE Array<T, 2> across(T value) {
    int lane = threadIdx.x % kWarpSize, column = lane % Columns, warp = threadIdx.x / kWarpSize;
    value = throughLane(value);
    T before = shuffle(value, (lane - Columns) & (kWarpSize - 1));
    before = lane % kLanes >= Columns ? before : T(Multiplies);
    if constexpr (Team <= kWarpSize) {
      return {before, shuffle(value, (lane | (kLanes - 1)) - (Columns - 1) + column)};
    } else {
      T *ofWarps = sharedMemory<T>();
      barrier();
      if (lane >= kWarpSize - Columns)
        ofWarps[warp * Columns + column] = value;
      barrier();
      T earlier = Multiplies, all = Multiplies;
      if constexpr (Columns == 1 && Team > 4 * kWarpSize) {
        T through = throughLane(lane < Team / kWarpSize ? ofWarps[lane] : T(Multiplies));
        T last = shuffle(through, (warp - 1) & (kWarpSize - 1));
        earlier = warp > 0 ? last : earlier;
        all = shuffle(through, kWarpSize - 1);
      } else {
        ONNXC_UNROLL
        for (int other = 0; other < Team / kWarpSize; ++other) {
          earlier = other == warp ? all : earlier;
          all = combine(all, ofWarps[other * Columns + column]);
        }
      }
      return {combine(earlier, before), all};
    }
  }

  template <typename T, typename Out, typename Index, typename Element>
  ONNXC_DEVICE void run(const T *totals, Out *out, Index outer, Index length, Index inner,
                        Index span, Element element) {
    Index spans = (length + span - 1) / span, strips = (inner + Columns - 1) / Columns;
    Index team = Index(blockIdx.x) * (Threads / Team) + Index(threadIdx.x / Team);
    Index row = team / strips / spans, own = team / strips % spans;
    Index column = team % strips * Columns + Index(threadIdx.x % Columns);
    int part = threadIdx.x % Team / Columns;
    bool exists = row < outer && column < inner;
    Index base = exists ? row * length * inner + column : 0;
    Index end = exists ? fn::min(length, (own + 1) * span) : 0;

    T carry = Multiplies;
    if (spans > 1) {
      for (Index earlier = part; exists && earlier < own; earlier += kParts)
        carry = combine(carry, totals[(row * (spans - 1) + earlier) * inner + column]);
      carry = across(carry)[1];
    }
    for (Index done = 0; done < span; done += kParts * Each) {
      Index first = own * span + done + part * Each;
      Array<T, Each> values;
      ONNXC_UNROLL
      for (int i = 0; i < Each; ++i)
        values[i] = element(base + fn::min(first + i, length - 1) * inner);
      T sum = Multiplies;
      ONNXC_UNROLL
      for (int i = 0; i < Each; ++i) {
        T next = first + i < end ? combine(sum, values[i]) : sum;
        values[i] = Exclusive ? sum : next;
        sum = next;
      }
      Array<T, 2> others = across(sum);
      ONNXC_UNROLL
      for (int i = 0; i < Each; ++i)
        values[i] = combine(combine(carry, others[0]), values[i]);
      carry = combine(carry, others[1]);
      if (inner == 1 && first + Each <= end && (base + first) % Each == 0) {
        store(out + base + first, values);
        continue;
      }
      ONNXC_UNROLL
      for (int i = 0; i < Each; ++i)
        if (first + i < end)
          out[base + (first + i) * inner] = cast<Out>(values[i]);
    }
  }

  /// For one span.
  template <typename Out, typename Index, typename Element>
  ONNXC_DEVICE void run(Out *out, Index outer, Index length, Index inner, Index, Element element) {
    using T = decltype(element(outer));
    run(static_cast<const T *>(nullptr), out, outer, length, inner, length, element);
  }
};

} // namespace onnxc
