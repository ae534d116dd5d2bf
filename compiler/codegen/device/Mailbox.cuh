// Sends data to the shared memory of another block of the cluster (sm_90). It takes one trip, where
// stores and a cluster barrier take three.
#pragma once

#include "SharedTile.cuh"

namespace onnxc {

/// Counts the bytes that reach a block, once in its life. It takes 8 bytes of shared memory, at the
/// same address in every block.
struct Mailbox {
  SharedAddress counter;

#ifdef ONNXC_HOST
  void open(u32 expectedBytes) const {
    if (threadIdx.x == 0)
      *sharedPointer<u32>(counter) = expectedBytes;
  }
  void awaitPeers() const { clusterBarrier(); }
  template <typename T, int N>
  void send(int rank, SharedAddress to, const Array<T, N> &values) const {
    store(peerShared(sharedPointer<T>(to), rank), values);
    *peerShared(sharedPointer<u32>(counter), rank) -= sizeof(values);
  }
  void receive() const {
    clusterBarrier();
    if (*sharedPointer<u32>(counter) != 0)
      host::fault("a block is sent another number of bytes than it expects");
  }
#else
  /// Every thread calls this, and then `awaitPeers` before it sends.
  ONNXC_METHOD void open(u32 expectedBytes) const {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared.b64 [%0], 1;"
                   "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   "fence.mbarrier_init.release.cluster;"
                   :
                   : "r"(counter), "r"(expectedBytes)
                   : "memory");
    asm volatile("barrier.cluster.arrive.relaxed;" : : : "memory");
  }
  ONNXC_METHOD void awaitPeers() const { asm volatile("barrier.cluster.wait;" : : : "memory"); }

  template <typename T, int N>
  ONNXC_METHOD void send(int rank, SharedAddress to, const Array<T, N> &words) const {
    static_assert(N == 1 || N == 2 || N == 4);
    auto values = bitCast<Array<f32, N>>(words);
#define ONNXC_SEND(operands)                                                                       \
  asm volatile("{ .reg .u32 data, count;"                                                          \
               "mapa.shared::cluster.u32 data, %1, %0; mapa.shared::cluster.u32 count, %2, %0;"    \
               "st.async.shared::cluster.mbarrier::complete_tx::bytes" operands ", [count]; }"     \
               :                                                                                   \
               : "r"(rank), "r"(to), "r"(counter), "f"(values[0]), "f"(values[1 % N]),             \
                 "f"(values[2 % N]), "f"(values[3 % N])                                            \
               : "memory")
    if constexpr (N == 1)
      ONNXC_SEND(".f32 [data], %3");
    else if constexpr (N == 2)
      ONNXC_SEND(".v2.f32 [data], {%3, %4}");
    else
      ONNXC_SEND(".v4.f32 [data], {%3, %4, %5, %6}");
#undef ONNXC_SEND
  }

  /// Waits for all the expected bytes. Every thread calls it.
  ONNXC_METHOD void receive() const {
    u32 done;
    do
      asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared.b64 done, [%1], 0;"
                   "selp.u32 %0, 1, 0, done; }"
                   : "=r"(done)
                   : "r"(counter)
                   : "memory");
    while (!done);
  }
#endif
};

} // namespace onnxc
