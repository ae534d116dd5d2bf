#include "runtime/cuda/Memory.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"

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

Region::~Region() {
  CUdeviceptr next = start;
  for (size_t bytes : pieces) {
    driver().cuMemUnmap(next, bytes);
    next += bytes;
  }
  if (start != 0)
    driver().cuMemAddressFree(start, reserved);
}

void Region::growTo(uint64_t wanted, CUstream stream) {
  if (wanted <= mapped)
    return;
  if (wanted > gpu.info.memory_bytes)
    checkAllocation(CUDA_ERROR_OUT_OF_MEMORY, wanted, purpose);
  const Driver &cu = driver();
  CUmemLocation location{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.ordinal};
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
  if (start == 0) {
    check(cu.cuMemGetAllocationGranularity(&granularity, &properties,
                                           CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
          "use the GPU's virtual memory");
    reserved = runtime::alignUp(gpu.info.memory_bytes, granularity);
    check(cu.cuMemAddressReserve(&start, reserved, 0, 0, 0), "reserve device addresses");
  }

  size_t bytes = runtime::alignUp(wanted, granularity) - mapped;
  CUdeviceptr piece = start + mapped;
  CUmemGenericAllocationHandle memory = 0;
  checkAllocation(cu.cuMemCreate(&memory, bytes, &properties, 0), wanted, purpose);
  CUresult result = cu.cuMemMap(piece, bytes, 0, memory, 0);
  cu.cuMemRelease(memory); // The mapping keeps it alive.
  checkAllocation(result, wanted, purpose);
  try {
    CUmemAccessDesc access{location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    checkAllocation(cu.cuMemSetAccess(piece, bytes, &access, 1), wanted, purpose);
    check(cu.cuMemsetD8Async(piece, 0, bytes, stream), "clear device memory");
    check(cu.cuStreamSynchronize(stream), "clear device memory");
    pieces.push_back(bytes);
  } catch (...) {
    cu.cuMemUnmap(piece, bytes);
    throw;
  }
  mapped += bytes;
}

} // namespace onnxc::cuda
