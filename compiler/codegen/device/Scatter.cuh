// Combines a value into an element that other threads may be changing too.
#pragma once

#include "Scalar.cuh"

namespace onnxc {

template <typename Bits>
ONNXC_DEVICE Bits compareAndSwap(Bits *address, Bits expected, Bits desired) {
#ifdef ONNXC_HOST
  return __sync_val_compare_and_swap(address, expected, desired);
#else
  return atomicCAS(address, expected, desired);
#endif
}

template <typename T>
constexpr bool kHasFraction = T(0.5) != 0;

template <int Bytes>
struct AtomicWord {
  using Type = unsigned;
};
template <>
struct AtomicWord<8> {
  using Type = unsigned long long;
};

/// A negative offset changes nothing.
template <typename T, typename Combine>
ONNXC_DEVICE void scatter(T *buffer, i64 offset, Combine combine) {
  using Bits = typename AtomicWord<sizeof(T)>::Type;
  static_assert(sizeof(Bits) == sizeof(T));
  if (offset < 0)
    return;
  Bits *address = reinterpret_cast<Bits *>(buffer + offset);
  for (Bits seen = 0;;) {
    Bits found = compareAndSwap(address, seen, bitCast<Bits>(combine(bitCast<T>(seen))));
    if (found == seen)
      return;
    seen = found;
  }
}

template <typename T>
ONNXC_DEVICE void scatterAdd(T *buffer, i64 offset, T value) {
#ifndef ONNXC_HOST
  // Many threads on one element would take quadratic time to swap.
  if constexpr (sizeof(T) == 4 || kHasFraction<T>)
    return offset < 0 ? void() : void(atomicAdd(buffer + offset, value));
#endif
  scatter(buffer, offset,
          [&](T old) { return kHasFraction<T> ? old + value : fn::add(old, value); });
}
template <typename T>
ONNXC_DEVICE void scatterMul(T *buffer, i64 offset, T value) {
  scatter(buffer, offset,
          [&](T old) { return kHasFraction<T> ? old * value : fn::mul(old, value); });
}
template <typename T>
ONNXC_DEVICE void scatterMax(T *buffer, i64 offset, T value) {
  scatter(buffer, offset, [&](T old) { return fn::max(old, value); });
}
template <typename T>
ONNXC_DEVICE void scatterMin(T *buffer, i64 offset, T value) {
  scatter(buffer, offset, [&](T old) { return fn::min(old, value); });
}

} // namespace onnxc
