// CUDA streams for ONNX Runtime, and the copies on them.
#pragma once

#include "runtime/driver/Gpu.h"
#include "tools/ort/Status.h"

#include <atomic>
#include <set>

namespace onnxc::ort {

constexpr uint32_t kNvidia = 0x10de;

/// Knows whether work of ours may still be on it, and whose faults that work may meet.
class Stream {
public:
  /// A new one. It is in order with the default stream, on which bound inputs are often made.
  static std::shared_ptr<Stream> create(const cuda::Gpu &gpu);
  /// The one with this handle. If there is none, the handle is someone else's and stays so.
  static std::shared_ptr<Stream> of(const cuda::Gpu &gpu, CUstream handle);
  /// Those that have not been waited for since they were given work.
  static std::vector<std::shared_ptr<Stream>> busy(const cuda::Gpu &gpu);
  ~Stream();

  /// Call it after enqueuing.
  void noteWork(const std::shared_ptr<onnxc_context> &context = nullptr);
  /// Between any two memories. It waits only if the CPU is to read the result.
  void copy(void *to, const void *from, size_t bytes, bool toHost);
  void wait();
  /// Waits, and throws if a run on it met a fault.
  void finish();

  const cuda::Gpu &gpu;
  CUstream handle;
  /// Then ONNX Runtime tells it when a run ends.
  std::atomic<bool> isExposed = false;

private:
  Stream(const cuda::Gpu &gpu, CUstream handle, bool isOurs)
      : gpu(gpu), handle(handle), isOurs(isOurs) {}

  bool isOurs;
  std::atomic<uint64_t> given = 0, awaited = 0;
  std::mutex mutex;
  std::set<std::weak_ptr<onnxc_context>, std::owner_less<>> contexts;
};

/// ONNX Runtime releases what these two give.
OrtSyncStreamImpl *expose(std::shared_ptr<Stream> stream);
OrtDataTransferImpl *createTransfer();

/// The number of the NVIDIA GPU that has this memory, or -1 if the CPU can read it.
int gpuOf(const OrtMemoryDevice *memory);
int gpuOf(const OrtValue *value);

} // namespace onnxc::ort
