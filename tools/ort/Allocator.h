// The GPU's memory for ONNX Runtime's tensors.
#pragma once

#include "runtime/driver/Memory.h"
#include "tools/ort/Streams.h"

#include <map>

namespace onnxc::ort {

/// Keeps what is freed for the next run, which so calls no driver and gets the same addresses.
/// ONNX Runtime frees a tensor once its last reader is enqueued, so a block may still be in use.
class Allocator : public OrtAllocator {
public:
  /// Sessions share it, and it outlives them and all their tensors.
  static Allocator &of(const cuda::Gpu &gpu);

  /// Gives the driver back what is not in use.
  void trim();

  const Ort::MemoryInfo memory;

private:
  struct Block {
    cuda::Allocation data;
    size_t bytes;
    /// The work that may still use it.
    std::vector<std::pair<CUstream, cuda::Owned<CUevent>>> fences;
  };

  explicit Allocator(const cuda::Gpu &gpu);
  /// Null if there is no memory. Without a stream, it is for any.
  void *take(size_t bytes, CUstream stream) noexcept;
  Block findBlock(size_t bytes, CUstream stream);
  void give(void *data) noexcept;

  const cuda::Gpu &gpu;
  std::mutex mutex;
  std::map<void *, Block> taken;
  /// By size, with the latest last.
  std::map<size_t, std::vector<Block>> spare;
};

} // namespace onnxc::ort
