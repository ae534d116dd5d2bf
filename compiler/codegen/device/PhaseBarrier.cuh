// An mbarrier (sm_90): it counts arrivals and copied bytes, and starts a new phase when all are in.
#pragma once

#include "SharedTile.cuh"

namespace onnxc {

/// It takes 8 bytes of shared memory.
struct PhaseBarrier {
  SharedAddress address;

#ifdef ONNXC_HOST
  struct State {
    i32 bytes;
    u8 count, pending, phase;
  };

  void init(u32 count) const { *sharedPointer<State>(address) = {0, u8(count), u8(count), 0}; }
  void account(int rank, int arrivals, int bytes) const {
    State &state = *peerShared(sharedPointer<State>(address), rank);
    if (arrivals > state.pending)
      host::fault("more threads arrive at a barrier than it counts");
    state.pending -= arrivals, state.bytes += bytes;
    if (state.pending == 0 && state.bytes == 0)
      state.pending = state.count, state.phase ^= 1;
  }
  void arrive() const { account(clusterRank(), 1, 0); }
  void arriveAt(int rank) const { account(rank, 1, 0); }
  void arriveExpecting(u32 bytes) const { account(clusterRank(), 1, bytes); }
  void await(u32 parity) const {
    constexpr int kPatience = 1 << 16;
    for (int tries = 0; sharedPointer<State>(address)->phase == parity; ++tries) {
      if (tries == kPatience)
        return host::fault("a barrier's phase never ends");
      host::yield();
    }
  }
#else
  /// `publishBarriers` and a barrier of all its users must follow.
  ONNXC_METHOD void init(u32 count) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(address), "r"(count) : "memory");
  }
  ONNXC_METHOD void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(address) : "memory");
  }
  /// At the same barrier of the cluster's block `rank`, which must still be running.
  ONNXC_METHOD void arriveAt(int rank) const {
    asm volatile("{ .reg .u32 peer; mapa.shared::cluster.u32 peer, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [peer]; }"
                 :
                 : "r"(address), "r"(rank)
                 : "memory");
  }
  /// The phase then also lasts until copies have brought that many bytes.
  ONNXC_METHOD void arriveExpecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits until a phase of that parity is over. The first has parity 0, so 1 passes at first.
  ONNXC_METHOD void await(u32 parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }"
        :
        : "r"(address), "r"(parity)
        : "memory");
  }
#endif
};

/// Shows this thread's new barriers to the cluster and to the copy engine.
ONNXC_DEVICE void publishBarriers() {
#ifndef ONNXC_HOST
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;"
               :
               :
               : "memory");
#endif
}

/// A cluster barrier that orders only `publishBarriers`, and so needs no fence of global memory.
ONNXC_DEVICE void awaitClusterStart() {
#ifdef ONNXC_HOST
  clusterBarrier();
#else
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" : : : "memory");
#endif
}

} // namespace onnxc
