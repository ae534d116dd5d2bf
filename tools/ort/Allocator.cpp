#include "tools/ort/Allocator.h"

#include "runtime/executor/Failure.h"

namespace onnxc::ort {
using cuda::driver;
using cuda::Gpu;

/// There are four sizes from each power of two to the next, so that varying shapes share blocks.
static size_t blockSizeFor(size_t bytes) {
  constexpr size_t kLeast = 512;
  size_t step = std::max(std::bit_floor(bytes) / 4, kLeast);
  return std::max(bytes, (bytes + step - 1) / step * step);
}

Allocator &Allocator::of(const Gpu &gpu) {
  static std::mutex mutex;
  static auto *all = new std::map<int, Allocator *>;
  std::scoped_lock lock(mutex);
  Allocator *&found = (*all)[gpu.ordinal];
  if (!found)
    found = new Allocator(gpu);
  return *found;
}

// It is the memory that ONNX Runtime's bindings know as "cuda".
Allocator::Allocator(const Gpu &gpu)
    : OrtAllocator{ORT_API_VERSION},
      memory("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, gpu.ordinal, OrtDeviceMemoryType_DEFAULT,
             /*alignment=*/0, OrtDeviceAllocator),
      gpu(gpu) {
  Alloc = Reserve = [](OrtAllocator *self, size_t bytes) {
    return static_cast<Allocator *>(self)->take(bytes, nullptr);
  };
  AllocOnStream = [](OrtAllocator *self, size_t bytes, OrtSyncStream *stream) {
    void *handle = stream ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr;
    return static_cast<Allocator *>(self)->take(bytes, static_cast<CUstream>(handle));
  };
  Free = [](OrtAllocator *self, void *data) { static_cast<Allocator *>(self)->give(data); };
  Info = [](const OrtAllocator *self) -> const OrtMemoryInfo * {
    return static_cast<const Allocator *>(self)->memory;
  };
}

void Allocator::trim() {
  std::scoped_lock lock(mutex);
  if (spare.empty())
    return;
  Gpu::Scope scope(gpu);
  for (const auto &[bytes, blocks] : spare)
    for (const Block &block : blocks)
      for (const auto &[stream, event] : block.fences)
        driver().cuEventSynchronize(event.get());
  spare.clear();
}

Allocator::Block Allocator::findBlock(size_t bytes, CUstream stream) {
  auto isReady = [&](const Block &block) {
    return std::ranges::all_of(block.fences, [&](const auto &fence) {
      return fence.first == stream || driver().cuEventQuery(fence.second.get()) == CUDA_SUCCESS;
    });
  };
  if (std::scoped_lock lock(mutex); spare.contains(bytes) && !spare[bytes].empty()) {
    std::vector<Block> &blocks = spare[bytes];
    auto ready = std::find_if(blocks.rbegin(), blocks.rend(), isReady);
    // Waiting for the oldest bounds the memory of runs that do not wait.
    auto chosen = ready == blocks.rend() ? blocks.begin() : std::prev(ready.base());
    Block block = std::move(*chosen);
    blocks.erase(chosen);
    return block;
  }
  try {
    return {cuda::allocate(bytes, "a tensor"), bytes};
  } catch (const runtime::Failure &) {
    trim();
    return {cuda::allocate(bytes, "a tensor"), bytes};
  }
}

void *Allocator::take(size_t bytes, CUstream stream) noexcept {
  if (bytes == 0)
    return nullptr;
  try {
    Gpu::Scope scope(gpu);
    Block block = findBlock(blockSizeFor(bytes), stream);
    for (const auto &[other, event] : std::exchange(block.fences, {}))
      if (other != stream)
        cuda::check(driver().cuEventSynchronize(event.get()), "reuse a tensor's memory");
    void *data = block.data.get();
    std::scoped_lock lock(mutex);
    taken.emplace(data, std::move(block));
    return data;
  } catch (const std::exception &) {
    return nullptr;
  }
}

void Allocator::give(void *data) noexcept {
  if (!data)
    return;
  std::vector<std::shared_ptr<Stream>> busy = Stream::busy(gpu);
  Gpu::Scope scope(gpu);
  std::scoped_lock lock(mutex);
  Block block = std::move(taken.extract(data).mapped());
  try {
    for (const std::shared_ptr<Stream> &stream : busy) {
      block.fences.emplace_back(stream->handle, cuda::createEvent(CU_EVENT_DISABLE_TIMING));
      cuda::check(
          driver().cuEventRecordWithFlags(block.fences.back().second.get(), stream->handle, 0),
          "record an event");
    }
    spare[block.bytes].push_back(std::move(block));
  } catch (const std::exception &) {
    // The driver gets it back, and waits for the GPU itself.
    block.data.reset();
  }
}

} // namespace onnxc::ort
