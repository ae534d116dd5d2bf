#include "runtime/driver/Memory.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"

#include <algorithm>

namespace onnxc::cuda {

static void checkAllocation(CUresult result, uint64_t bytes, std::string_view purpose) {
  size_t free = 0, total = 0;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && driver().cuMemGetInfo(&free, &total) == CUDA_SUCCESS)
    runtime::fail(ONNXC_OUT_OF_MEMORY,
                  "the GPU is out of memory: {} needs {} MB, and {} of {} MB are free", purpose,
                  runtime::alignUp(bytes, 1'000'000) / 1'000'000, free / 1'000'000,
                  total / 1'000'000);
  check(result, "allocate device memory");
}

Allocation allocate(uint64_t bytes, std::string_view purpose) {
  CUdeviceptr data = 0;
  if (bytes > 0)
    checkAllocation(driver().cuMemAlloc(&data, bytes), bytes, purpose);
  return Allocation(fromDevice(data));
}

void copyAndWait(void *to, const void *from, uint64_t bytes, CUstream stream) {
  if (bytes > 0)
    check(driver().cuMemcpyAsync(toDevice(to), toDevice(from), bytes, stream), "copy memory");
  check(driver().cuStreamSynchronize(stream), "finish the GPU's work");
}

namespace {

/// How many times its size a region reserves. Addresses are cheap, but a process has only so many.
constexpr uint64_t kReservedShare = 4;
/// An allocation grows by at least its size over this, or each of a decoder's steps would move it.
constexpr uint64_t kGrowthDivisor = 4;

/// Memory without an address.
struct Piece {
  Piece(CUmemGenericAllocationHandle handle, size_t bytes) : handle(handle), bytes(bytes) {}
  ~Piece() { driver().cuMemRelease(handle); }
  Piece(const Piece &) = delete;
  Piece &operator=(const Piece &) = delete;

  CUmemGenericAllocationHandle handle;
  size_t bytes;
};

void clear(CUdeviceptr start, size_t bytes, CUstream stream) {
  check(driver().cuMemsetD8Async(start, 0, bytes, stream), "clear device memory");
  check(driver().cuStreamSynchronize(stream), "clear device memory");
}

} // namespace

/// Reserved addresses, with pieces mapped one after another from their start.
class Region::Range {
public:
  Range(CUdeviceptr start, size_t reserved, std::shared_ptr<Range> outgrown)
      : start(start), reserved(reserved), outgrown(std::move(outgrown)) {}
  ~Range() {
    while (!pieces.empty())
      dropLast();
    driver().cuMemAddressFree(start, reserved);
  }
  Range(const Range &) = delete;
  Range &operator=(const Range &) = delete;

  CUresult append(const std::shared_ptr<const Piece> &piece, CUmemLocation location) {
    const Driver &cu = driver();
    CUdeviceptr at = start + mapped;
    if (CUresult result = cu.cuMemMap(at, piece->bytes, 0, piece->handle, 0))
      return result;
    pieces.push_back(piece);
    mapped += piece->bytes;
    CUmemAccessDesc access{location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = cu.cuMemSetAccess(at, piece->bytes, &access, 1);
    if (result != CUDA_SUCCESS)
      dropLast();
    return result;
  }

  void dropLast() {
    mapped -= pieces.back()->bytes;
    driver().cuMemUnmap(start + mapped, pieces.back()->bytes);
    pieces.pop_back();
  }

  const CUdeviceptr start;
  const size_t reserved;
  size_t mapped = 0;
  std::vector<std::shared_ptr<const Piece>> pieces;

private:
  /// It has the same pieces, so keeping it for the runs in flight costs only addresses.
  std::shared_ptr<Range> outgrown;
};

bool Region::growMapped(uint64_t wanted, CUstream stream) {
  const Driver &cu = driver();
  CUmemLocation location{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.ordinal};
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
  size_t granularity = 0;
  if (cu.cuMemGetAllocationGranularity(&granularity, &properties,
                                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) != CUDA_SUCCESS)
    return false;
  size_t total = runtime::alignUp(wanted, granularity);

  std::shared_ptr<Range> roomy = range;
  if (!roomy || roomy->reserved < total) {
    size_t reserved =
        std::min(kReservedShare * total, runtime::alignUp(gpu.info.memory_bytes, granularity));
    CUdeviceptr start = 0;
    if (cu.cuMemAddressReserve(&start, reserved, 0, 0, 0) != CUDA_SUCCESS)
      return false;
    roomy = std::make_shared<Range>(start, reserved, range);
    if (range && !std::ranges::all_of(range->pieces, [&](const auto &piece) {
          return roomy->append(piece, location) == CUDA_SUCCESS;
        }))
      return false;
  }

  CUmemGenericAllocationHandle handle = 0;
  CUresult result = cu.cuMemCreate(&handle, total - bytes, &properties, 0);
  if (result == CUDA_SUCCESS)
    result = roomy->append(std::make_shared<const Piece>(handle, total - bytes), location);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    checkAllocation(result, wanted, purpose);
  if (result != CUDA_SUCCESS)
    return false;
  try {
    clear(roomy->start + bytes, total - bytes, stream);
  } catch (...) {
    roomy->dropLast();
    throw;
  }
  range = roomy;
  memory = {range, fromDevice(range->start)};
  bytes = total;
  return true;
}

void Region::reallocate(uint64_t wanted, CUstream stream,
                        const std::function<void()> &waitForRuns) {
  if (memory)
    waitForRuns();
  uint64_t total = runtime::alignUp(std::max(wanted, bytes + bytes / kGrowthDivisor));
  CUdeviceptr start = 0;
  Allocation larger;
  if (driver().cuMemAlloc(&start, total) == CUDA_SUCCESS)
    larger.reset(fromDevice(start));
  range.reset();
  memory.reset();
  bytes = 0;
  if (!larger) {
    total = runtime::alignUp(wanted); // This may fit now.
    larger = allocate(total, purpose);
  }
  clear(toDevice(larger.get()), total, stream);
  memory = std::move(larger);
  bytes = total;
}

void Region::growTo(uint64_t wanted, CUstream stream, const std::function<void()> &waitForRuns) {
  if (wanted <= bytes)
    return;
  if (wanted > gpu.info.memory_bytes)
    checkAllocation(CUDA_ERROR_OUT_OF_MEMORY, wanted, purpose);
  mayMap = mayMap && growMapped(wanted, stream);
  if (!mayMap)
    reallocate(wanted, stream, waitForRuns);
}

} // namespace onnxc::cuda
