// Tells whether anything has written to frozen weights. On a GPU, it is one launch that reads each
// byte once, however many tensors there are, on a stream of its own beside the model's run.
#include "compiler/codegen/Nvrtc.h"
#include "runtime/driver/Memory.h"

#include <fmt/format.h>
#include <map>
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <numeric>
#include <xxhash.h>

namespace nb = nanobind;
using namespace onnxc::cuda;

namespace {

/// An address and a number of bytes.
using Ranges = std::vector<std::pair<uintptr_t, uint64_t>>;

constexpr unsigned kThreads = 256, kLoads = 8;
constexpr uint64_t kBytesPerPiece = uint64_t{16} * kLoads * kThreads;

/// A sum, so that blocks may end in any order. Each term is one-to-one in its word and depends on
/// the word's place, so a change of one word always shows, and a swap of two as well as any other.
constexpr const char *kKernel = R"(
using Word = unsigned long long;
struct Piece { const unsigned char *data; Word bytes; };

__device__ Word term(Word word, Word place) {
  Word x = word + place * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 32) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 32) * 0x94d049bb133111eb;
  return x ^ x >> 32;
}

extern "C" __global__ void checksum(const Piece *pieces, Word count, Word *totals) {
  Word sum = 0;
  // A block is alone on its multiprocessor, so all of a piece's loads must be in flight at once.
  Piece coming = blockIdx.x < count ? pieces[blockIdx.x] : Piece{};
  for (Word next = blockIdx.x; next < count; next += gridDim.x) {
    Piece piece = coming;
    if (next + gridDim.x < count)
      coming = pieces[next + gridDim.x];
    Word start = (Word)piece.data;
    unsigned bytes = piece.bytes, head = -start % 16 < bytes ? -start % 16 : bytes;
    unsigned pairs = (bytes - head) / 16;
    ulonglong2 own[kLoads];
#pragma unroll
    for (unsigned k = 0, i = threadIdx.x; k < kLoads; ++k, i += blockDim.x)
      // A streaming load leaves the model's own weights in the L2 cache.
      own[k] = i < pairs ? __ldcs((const ulonglong2 *)(piece.data + head) + i) : ulonglong2{};
#pragma unroll
    for (unsigned k = 0, i = threadIdx.x; k < kLoads; ++k, i += blockDim.x) {
      Word place = start + head + 16 * i;
      sum += i < pairs ? term(own[k].x, place) + term(own[k].y, place + 8) : 0;
    }
    // At most 15 bytes on either side of the aligned part.
    if (unsigned at = threadIdx.x + (threadIdx.x < head ? 0 : 16 * pairs); at < bytes)
      sum += term(piece.data[at], start + at);
  }

  __shared__ Word sums[32];
  for (int distance = 16; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0)
    sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp)
      sum += sums[warp];
    totals[blockIdx.x] = sum;
  }
}
)";

class HostChecksum {
public:
  explicit HostChecksum(Ranges ranges) : ranges(std::move(ranges)) {}

  void follow(uintptr_t) {}
  void start() {
    total = 0;
    for (auto [address, bytes] : ranges)
      total = XXH3_64bits_withSeed(std::bit_cast<const void *>(address), bytes, total);
  }
  uint64_t finish() const { return total; }

private:
  Ranges ranges;
  uint64_t total = 0;
};

/// Compiled once for each GPU, and never unloaded.
CUfunction kernelFor(const Gpu &gpu) {
  static std::mutex mutex;
  static std::map<int, CUfunction> kernels;
  std::scoped_lock lock(mutex);
  if (kernels.contains(gpu.ordinal))
    return kernels.at(gpu.ordinal);
  llvm::Expected<std::string> code = onnxc::codegen::compileWithNvrtc(
      fmt::format("constexpr unsigned kLoads = {};{}", kLoads, kKernel),
      fmt::format("sm_{}", gpu.info.sm));
  if (!code)
    throw std::runtime_error(llvm::toString(code.takeError()));
  const Driver &cu = driver();
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  std::string_view action = "load the checksum's kernel";
  check(cu.cuModuleLoadData(&module, code->data()), action);
  check(cu.cuModuleGetFunction(&kernel, module, "checksum"), action);
  // Under another split of shared memory and L1 cache, the model's kernels would wait for it.
  check(cu.cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                              CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
        action);
  return kernels[gpu.ordinal] = kernel;
}

/// Lets this thread allocate, and wait for a stream, while another stream is being captured.
class BesideCaptures {
public:
  explicit BesideCaptures(const Gpu &gpu) : scope(gpu) {}

private:
  Gpu::Scope scope;
  RelaxedCaptures relaxed;
};

/// For one thread at a time.
class GpuChecksum {
public:
  GpuChecksum(const Ranges &ranges, int device) : gpu(Gpu::get(device)) {
    std::vector<std::array<uint64_t, 2>> list;
    for (auto [address, bytes] : ranges)
      for (uint64_t done = 0; done < bytes; done += kBytesPerPiece)
        list.push_back({address + done, std::min(bytes - done, kBytesPerPiece)});
    count = list.size();
    // One light block on each multiprocessor leaves room for the model's.
    blocks = std::clamp<uint64_t>(count, 1, gpu.info.multiprocessors);

    BesideCaptures scope(gpu);
    kernel = kernelFor(gpu);
    held = std::make_unique<Held>();
    void *totals = nullptr;
    check(driver().cuMemHostAlloc(&totals, blocks * sizeof(uint64_t), CU_MEMHOSTALLOC_DEVICEMAP),
          "allocate a checksum");
    held->totals = {totals, driver().cuMemFreeHost};
    size_t bytes = count * sizeof list[0];
    held->pieces = allocate(bytes, "a checksum's ranges");
    copyAndWait(held->pieces.get(), list.data(), bytes, held->stream.get());
  }

  ~GpuChecksum() {
    BesideCaptures scope(gpu);
    driver().cuStreamSynchronize(held->stream.get());
    held.reset();
  }

  /// The next `start` sees what this stream has been given so far, and waits for nothing later.
  void follow(uintptr_t stream) {
    Gpu::Scope scope(gpu);
    check(driver().cuEventRecordWithFlags(held->written.get(), std::bit_cast<CUstream>(stream), 0),
          kAction);
    follows = true;
  }

  void start() {
    BesideCaptures scope(gpu);
    if (std::exchange(follows, false))
      check(driver().cuStreamWaitEvent(held->stream.get(), held->written.get(), 0), kAction);
    CUdeviceptr pieces = toDevice(held->pieces.get()), totals = toDevice(held->totals.get());
    std::array<void *, 3> arguments = {&pieces, &count, &totals};
    CUlaunchConfig config{blocks, 1, 1, kThreads, 1, 1, 0, held->stream.get()};
    check(driver().cuLaunchKernelEx(&config, kernel, arguments.data(), nullptr), kAction);
  }

  uint64_t finish() const {
    BesideCaptures scope(gpu);
    check(driver().cuStreamSynchronize(held->stream.get()), kAction);
    const auto *totals = static_cast<const uint64_t *>(held->totals.get());
    return std::accumulate(totals, totals + blocks, uint64_t{0});
  }

private:
  static constexpr std::string_view kAction = "check the weights";

  struct Held {
    Owned<CUstream> stream = createStream();
    Owned<CUevent> written = createEvent(CU_EVENT_DISABLE_TIMING);
    /// One for each block, in the CPU's memory.
    Owned<void *> totals{nullptr, nullptr};
    Allocation pieces;
  };

  const Gpu &gpu;
  std::unique_ptr<Held> held;
  CUfunction kernel = nullptr;
  uint64_t count = 0;
  unsigned blocks = 0;
  bool follows = false;
};

template <typename Checksum, typename... Arguments>
void define(nb::module_ &module, const char *name) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Checksum>(module, name)
      .def(nb::init<Arguments...>(), Released())
      .def("follow", &Checksum::follow)
      .def("start", &Checksum::start, Released())
      .def("finish", &Checksum::finish, Released());
}

} // namespace

void defineChecksums(nb::module_ &module) {
  define<HostChecksum, Ranges>(module, "HostChecksum");
  define<GpuChecksum, const Ranges &, int>(module, "GpuChecksum");
}
