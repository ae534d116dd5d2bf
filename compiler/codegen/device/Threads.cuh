// How threads work together: in a warp, a block, a cluster, a grid, and with the kernel before.
#pragma once

#include "Types.cuh"

namespace onnxc {

constexpr int kWarpSize = 32;

#ifdef ONNXC_HOST

ONNXC_DEVICE void barrier() { host::barrier(0); }
ONNXC_DEVICE bool barrierAny(bool flag) { return host::barrier(0, 0, flag); }
ONNXC_DEVICE void namedBarrier(int id, int threads) { host::barrier(id, threads); }
ONNXC_DEVICE void warpBarrier() { host::barrier(host::kWarpBarrier); }
ONNXC_DEVICE bool warpAny(bool flag) { return host::barrier(host::kWarpBarrier, 0, flag); }

template <typename T>
ONNXC_DEVICE T shuffle(T value, int lane) {
  return host::gatherWarp(value)[lane % kWarpSize];
}
template <typename T>
ONNXC_DEVICE T shuffleXor(T value, int laneMask) {
  return shuffle(value, host::self->rank ^ laneMask);
}

ONNXC_DEVICE int clusterRank() { return host::self->clusterRank; }
ONNXC_DEVICE void clusterBarrier() { host::barrier(host::kClusterBarrier); }
template <typename T>
ONNXC_DEVICE T *peerShared(T *address, int rank) {
  return (T *)((char *)address + (rank - clusterRank()) * host::self->sharedStride);
}

ONNXC_DEVICE int takeSlot(int *counter) { return (*counter)++; }

ONNXC_DEVICE bool countArrival(u32 *counter, u32 count) {
  if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) != count)
    return false;
  __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return true;
}

#else

ONNXC_DEVICE void barrier() { __syncthreads(); }
ONNXC_DEVICE bool barrierAny(bool flag) { return __syncthreads_or(flag); }
/// Among whole warps of `threads` threads in all. `id` is 1 to 15.
ONNXC_DEVICE void namedBarrier(int id, int threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}
ONNXC_DEVICE void warpBarrier() { __syncwarp(); }
ONNXC_DEVICE bool warpAny(bool flag) { return __any_sync(~0u, flag); }

/// The value of another lane. Whole warps take part.
template <typename T>
ONNXC_DEVICE T shuffle(T value, int lane) {
  return T(__shfl_sync(~0u, +value, lane));
}
template <typename T>
ONNXC_DEVICE T shuffleXor(T value, int laneMask) {
  return T(__shfl_xor_sync(~0u, +value, laneMask));
}

// These three need sm_90.
ONNXC_DEVICE int clusterRank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
ONNXC_DEVICE void clusterBarrier() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");
}
/// The same place in the shared memory of the cluster's block `rank`, which must be running.
template <typename T>
ONNXC_DEVICE T *peerShared(T *address, int rank) {
  T *peer;
  asm("mapa.u64 %0, %1, %2;" : "=l"(peer) : "l"(address), "r"(rank));
  return peer;
}

/// Adds one to a counter in shared memory, and gives what it was.
ONNXC_DEVICE int takeSlot(int *counter) { return atomicAdd(counter, 1); }

ONNXC_DEVICE bool countArrival(u32 *counter, u32 count) {
  u32 earlier; // `inc` wraps to zero after its operand.
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(count - 1)
               : "memory");
  return earlier == count - 1;
}

#endif

ONNXC_DEVICE u32 warpMin(u32 value) {
#if ONNXC_SM >= 80
  return __reduce_min_sync(~0u, value);
#else
  ONNXC_UNROLL
  for (int laneMask = 1; laneMask < kWarpSize; laneMask *= 2) {
    u32 other = shuffleXor(value, laneMask);
    value = other < value ? other : value;
  }
  return value;
#endif
}

/// Waits for the kernel before, then lets the next start. Only weights may be read earlier.
ONNXC_DEVICE void wait() {
#if ONNXC_SM >= 90
  // The assembler would move the wait above the weights' loads. It moves nothing across a pmevent,
  // which only counts for a profiler.
  asm volatile("pmevent 0;" : : : "memory");
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

/// Lets the next kernel start before this one has waited. It still waits for this one to end.
ONNXC_DEVICE void letNextStart() {
#if ONNXC_SM >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The whole block publishes its stores. True in the last of `count` blocks to do so, which also
/// sets the counter back to zero.
template <typename Counter>
ONNXC_DEVICE bool arrive(Counter *counter, u32 count) {
  static_assert(sizeof(Counter) == sizeof(u32));
  barrier();
  bool first = (threadIdx.x | threadIdx.y | threadIdx.z) == 0;
  return barrierAny(first && countArrival(reinterpret_cast<u32 *>(counter), count));
}

} // namespace onnxc
