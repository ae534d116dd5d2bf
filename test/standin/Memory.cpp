// Device memory. No address is ever given out twice, so a stale one shows.
#include "test/standin/StandIn.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <sys/mman.h>
#include <unistd.h>

namespace standin {
namespace {

constexpr size_t kGranularity = 2 << 20, kAddresses = size_t{1} << 40;

/// Bytes, by their start.
using Spans = std::map<CUdeviceptr, size_t>;
Spans reserved, mapped, allocated;
std::set<CUmemGenericAllocationHandle> files;
void *pinned = nullptr;
uint64_t allocations = 0, copies = 0;

void *onHost(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

CUdeviceptr base() {
  static void *start =
      mmap(nullptr, kAddresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return reinterpret_cast<CUdeviceptr>(start);
}

CUdeviceptr takeAddresses(size_t bytes) {
  static size_t used = 0;
  CUdeviceptr start = base() + used;
  used += (bytes / kGranularity + 1) * kGranularity;
  return start;
}

bool holds(const Spans &spans, CUdeviceptr start, size_t bytes) {
  auto next = spans.upper_bound(start);
  return next != spans.begin() && start + bytes <= std::prev(next)->first + std::prev(next)->second;
}

CUresult release(Spans &spans, CUdeviceptr start, size_t bytes) {
  if (!spans.contains(start) || spans.at(start) != bytes)
    return CUDA_ERROR_INVALID_VALUE;
  spans.erase(start);
  mmap(onHost(start), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return CUDA_SUCCESS;
}

uint64_t total(const Spans &spans) {
  uint64_t sum = 0;
  for (auto [start, bytes] : spans)
    sum += bytes;
  return sum;
}

} // namespace

bool isDangling(uint64_t value) {
  return value - base() < kAddresses && !holds(mapped, value, 1) && !holds(allocated, value, 1);
}

} // namespace standin

using namespace standin;

extern "C" uint64_t standInReservedBytes() { return total(reserved); }
extern "C" uint64_t standInAllocatedBytes() { return total(allocated); }
extern "C" uint64_t standInAllocations() { return allocations; }
extern "C" uint64_t standInCopies() { return copies; }
extern "C" uint64_t standInMappings() { return mapped.size() + files.size(); }
/// The latest of the CPU's memory that kernels can write.
extern "C" uint64_t standInPinnedAddress() { return reinterpret_cast<uint64_t>(pinned); }

CUresult cuMemGetInfo(size_t *free, size_t *all) {
  cuDeviceTotalMem(all, 0);
  *free = *all - total(allocated);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes) {
  if (static_cast<int64_t>(total(allocated) + bytes) > setting("FREE_BYTES", INT64_MAX))
    return CUDA_ERROR_OUT_OF_MEMORY;
  ++allocations;
  allocated[ *start = takeAddresses(bytes)] = bytes;
  mprotect(onHost(*start), bytes, PROT_READ | PROT_WRITE);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr start) {
  return release(allocated, start, allocated.contains(start) ? allocated.at(start) : 0);
}

CUresult cuMemHostAlloc(void **data, size_t bytes, unsigned) {
  pinned = *data = std::calloc(bytes, 1);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *data) {
  std::free(data);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *,
                                       CUmemAllocationGranularity_flags) {
  *bytes = kGranularity;
  return setting("VIRTUAL_MEMORY", 1) ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  if (bytes % kGranularity != 0)
    return CUDA_ERROR_INVALID_VALUE;
  if (static_cast<int64_t>(bytes) > setting("LARGEST_RESERVATION", INT64_MAX))
    return CUDA_ERROR_OUT_OF_MEMORY;
  reserved[ *start = takeAddresses(bytes)] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
  auto inside = mapped.lower_bound(start);
  return inside != mapped.end() && inside->first < start + bytes ? CUDA_ERROR_INVALID_VALUE
                                                                 : release(reserved, start, bytes);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *, unsigned long long) {
  if (bytes == 0 || bytes % kGranularity != 0)
    return CUDA_ERROR_INVALID_VALUE;
  int file = memfd_create("device", MFD_CLOEXEC);
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  files.insert(*handle = file);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return files.erase(handle) && close(static_cast<int>(handle)) == 0 ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  if (!files.contains(handle) || !holds(reserved, start, bytes) || holds(mapped, start, 1))
    return CUDA_ERROR_INVALID_VALUE;
  mmap(onHost(start), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, static_cast<int>(handle), 0);
  mapped[start] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *, size_t) {
  return holds(mapped, start, bytes) && mprotect(onHost(start), bytes, PROT_READ | PROT_WRITE) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) { return release(mapped, start, bytes); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  ++copies;
  std::memcpy(onHost(to), onHost(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  for (size_t row = 0; row < copy->Height; ++row)
    cuMemcpyAsync(copy->dstDevice + row * copy->dstPitch, copy->srcDevice + row * copy->srcPitch,
                  copy->WidthInBytes, stream);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t count, CUstream) {
  std::memset(onHost(to), byte, count);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream) {
  std::fill_n(static_cast<unsigned *>(onHost(to)), count, word);
  return CUDA_SUCCESS;
}
