// Tells whether anything has written to frozen weights. On a GPU, it is one launch that reads each
// byte once, however many tensors there are.
#include "compiler/codegen/Nvrtc.h"
#include "runtime/cuda/Memory.h"

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <xxhash.h>

namespace nb = nanobind;
using namespace onnxc::cuda;

namespace {

/// An address and a number of bytes.
using Ranges = std::vector<std::pair<uintptr_t, uint64_t>>;

constexpr uint64_t kBytesPerBlock = 32 << 10;
constexpr unsigned kThreads = 256;

/// A sum, so that blocks may end in any order. Each term is one-to-one in its word and depends on
/// the word's place, so a change of one word always shows, and a swap of two as well as any other.
constexpr const char *kKernel = R"(
using Word = unsigned long long;
struct Piece { const unsigned char *data; Word bytes; };
struct alignas(16) Pair { Word first, second; };

__device__ Word term(Word word, Word place) {
  Word x = word + place * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 32) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 32) * 0x94d049bb133111eb;
  return x ^ x >> 32;
}

extern "C" __global__ void checksum(const Piece *pieces, Word *total) {
  Piece piece = pieces[blockIdx.x];
  Word start = (Word)piece.data, sum = 0;
  unsigned bytes = piece.bytes, head = -start % 16 < bytes ? -start % 16 : bytes;
  unsigned pairs = (bytes - head) / 16;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < pairs; i += blockDim.x) {
    Pair pair = ((const Pair *)(piece.data + head))[i];
    Word place = start + head + 16 * i;
    sum += term(pair.first, place) + term(pair.second, place + 8);
  }
  // At most 15 bytes on either side of the aligned part.
  if (unsigned at = threadIdx.x + (threadIdx.x < head ? 0 : 16 * pairs); at < bytes)
    sum += term(piece.data[at], start + at);

  __shared__ Word sums[32];
  for (int distance = 16; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0)
    sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp)
      sum += sums[warp];
    atomicAdd(total, sum);
  }
}
)";

class HostChecksum {
public:
  explicit HostChecksum(Ranges ranges) : ranges(std::move(ranges)) {}

  void start(uintptr_t) {
    total = 0;
    for (auto [address, bytes] : ranges)
      total = XXH3_64bits_withSeed(std::bit_cast<const void *>(address), bytes, total);
  }
  uint64_t finish() const { return total; }

private:
  Ranges ranges;
  uint64_t total = 0;
};

class GpuChecksum {
public:
  GpuChecksum(const Ranges &ranges, int device) : gpu(Gpu::get(device)) {
    std::vector<std::array<uint64_t, 2>> list;
    for (auto [address, bytes] : ranges)
      for (uint64_t done = 0; done < bytes; done += kBytesPerBlock)
        list.push_back({address + done, std::min(bytes - done, kBytesPerBlock)});
    if (list.empty())
      list.push_back({});
    blocks = list.size();
    llvm::Expected<std::string> code =
        onnxc::codegen::compileWithNvrtc(kKernel, fmt::format("sm_{}", gpu.info.sm));
    if (!code)
      throw std::runtime_error(llvm::toString(code.takeError()));

    Gpu::Scope scope(gpu);
    const Driver &cu = driver();
    held = std::make_unique<Held>();
    CUmodule module = nullptr;
    check(cu.cuModuleLoadData(&module, code->data()), "load the checksum's kernel");
    held->module = {module, cu.cuModuleUnload};
    check(cu.cuModuleGetFunction(&kernel, module, "checksum"), "find the checksum's kernel");
    void *result = nullptr;
    check(cu.cuMemHostAlloc(&result, sizeof(uint64_t), 0), "allocate a checksum");
    held->result = {result, cu.cuMemFreeHost};
    held->done = createEvent(CU_EVENT_DISABLE_TIMING);
    held->total = allocate(sizeof(uint64_t), "a checksum");
    size_t bytes = list.size() * sizeof list[0];
    held->pieces = allocate(bytes, "a checksum's ranges");
    copyAndWait(held->pieces.get(), list.data(), bytes, createStream().get());
  }

  ~GpuChecksum() {
    Gpu::Scope scope(gpu);
    held.reset();
  }

  void start(uintptr_t handle) {
    Gpu::Scope scope(gpu);
    const Driver &cu = driver();
    auto stream = std::bit_cast<CUstream>(handle);
    CUdeviceptr pieces = toDevice(held->pieces.get()), total = toDevice(held->total.get());
    std::array<void *, 2> arguments = {&pieces, &total};
    CUlaunchConfig config{blocks, 1, 1, kThreads, 1, 1, 0, stream};
    std::string_view action = "check the weights";
    check(cu.cuMemsetD32Async(total, 0, 2, stream), action);
    check(cu.cuLaunchKernelEx(&config, kernel, arguments.data(), nullptr), action);
    check(cu.cuMemcpyAsync(toDevice(held->result.get()), total, sizeof(uint64_t), stream), action);
    check(cu.cuEventRecordWithFlags(held->done.get(), stream, 0), action);
  }

  /// Waits for what `start` enqueued, and not for what came after it.
  uint64_t finish() const {
    Gpu::Scope scope(gpu);
    check(driver().cuEventSynchronize(held->done.get()), "check the weights");
    return *static_cast<const uint64_t *>(held->result.get());
  }

private:
  struct Held {
    Owned<CUmodule> module{nullptr, nullptr};
    Owned<void *> result{nullptr, nullptr};
    Owned<CUevent> done{nullptr, nullptr};
    Allocation total, pieces;
  };

  const Gpu &gpu;
  std::unique_ptr<Held> held;
  CUfunction kernel = nullptr;
  unsigned blocks = 0;
};

template <typename Checksum, typename... Arguments>
void define(nb::module_ &module, const char *name) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Checksum>(module, name)
      .def(nb::init<Arguments...>(), Released())
      .def("start", &Checksum::start, Released())
      .def("finish", &Checksum::finish, Released());
}

} // namespace

void defineChecksums(nb::module_ &module) {
  define<HostChecksum, Ranges>(module, "HostChecksum");
  define<GpuChecksum, const Ranges &, int>(module, "GpuChecksum");
}
