// What a kernel built for the CPU and the runtime know of each other. The compiler embeds this file
// in every such kernel, so it includes nothing, and a change to it is a change of model.bin's
// format.
#pragma once

namespace onnxc::host {

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
};

constexpr unsigned kLanes = 32;
/// The most that a lane may hand to its warp at once.
constexpr unsigned kMaxExchangeBytes = 64;
/// Of the start of a block's shared memory.
constexpr unsigned kSharedAlignment = 1024;
/// Of an asynchronous copy.
constexpr unsigned kCopyBytes = 16;

/// Barriers 0 to 15 are a block's own, as on the GPU.
constexpr unsigned kNumBlockBarriers = 16;
constexpr unsigned kWarpBarrier = 16;
constexpr unsigned kClusterBarrier = 17;

/// One CUDA thread.
struct Thread {
  Dim3 threadIdx, blockIdx, blockDim, gridDim;
  /// The thread's number in its block, and the block's in its cluster.
  unsigned rank, clusterRank;
  /// The next block of the cluster has its shared memory `sharedStride` bytes further on.
  char *shared;
  long sharedStride;
  /// The warp's two areas of kLanes * kMaxExchangeBytes. Using them in turn saves a second barrier.
  char *exchange[2];
  unsigned numExchanges;

  /// Waits for `count` threads, or with 0 for all that have not returned. True if any gave `flag`.
  bool (*barrier)(Thread *self, unsigned id, unsigned count, bool flag);
  /// Lets the cluster's other threads run, for a loop that polls shared memory.
  void (*yield)(Thread *self);
  /// Makes the launch fail once it is over. `what` must outlive the launch.
  void (*fault)(Thread *self, const char *what);

  // Addresses here count bytes from `shared`.
  /// As cp.async does. The pack's kCopyBytes arrive only with the wait for their group.
  void (*startCopy)(Thread *self, unsigned to, const void *pack);
  void (*commitCopies)(Thread *self);
  void (*waitCopies)(Thread *self, unsigned pendingGroups);
  void (*noteStore)(Thread *self, unsigned to, unsigned bytes);
  /// As fence.proxy.async does, for this thread's stores and for its copies that have arrived.
  void (*fenceProxy)(Thread *self);
  /// Faults unless such a fence has followed each write to the pack.
  void (*requireFenced)(Thread *self, unsigned pack);
};

constexpr unsigned kMaxTensorRank = 5;

/// What a GPU's tensor map encodes. model.fbs describes the fields; here strides count bytes.
struct TensorMap {
  struct Dimension {
    long extent = 1, stride = 0;
    unsigned box = 1, step = 1;
    bool operator==(const Dimension &) const = default;
  };
  const char *start = nullptr;
  unsigned rank = 0;
  Dimension dimensions[kMaxTensorRank];
  bool roundsToTf32 = false, isWeight = false;
  bool operator==(const TensorMap &) const = default;
};

/// The type of a kernel's symbol. `arguments` point to the values, as for cuLaunchKernel.
using KernelEntry = void (*)(Thread *thread, void *const *arguments);

} // namespace onnxc::host
