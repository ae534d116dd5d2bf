#include "runtime/driver/Gpu.h"

#include "runtime/executor/Failure.h"

#include <atomic>
#include <map>

namespace onnxc::cuda {

/// Every GPU with clusters allows this many.
static constexpr uint32_t kPortableClusterBlocks = 8;

static std::atomic<uint64_t> queries;

uint64_t Gpu::propertyQueries() { return queries; }

Gpu::Gpu(int ordinal) : ordinal(ordinal) {
  const Driver &cu = driver();
  int count = 0;
  check(cu.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count)
    runtime::fail(ONNXC_NO_DEVICE, "there is no GPU {}: this machine has {}", ordinal, count);
  ++queries;
  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cu.cuDeviceGetAttribute(&value, which, device), "read a GPU's properties");
    return value;
  };
  size_t memoryBytes = 0;
  check(cu.cuDeviceGet(&device, ordinal), "find the GPU");
  check(cu.cuDeviceGetName(info.name, sizeof info.name, device), "read a GPU's name");
  check(cu.cuDeviceTotalMem(&memoryBytes, device), "read a GPU's memory size");
  info.memory_bytes = memoryBytes;
  info.sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  info.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Two transfers a clock, which is given in kHz; the width is in bits.
  info.peak_bytes_per_second = 2 * 1e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                               attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  sharedBytesPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH))
    blocksPerCluster = kPortableClusterBlocks;
  int version = 0;
  check(cu.cuDriverGetVersion(&version), "read the driver's version");
  driverVersion = version;
}

const Gpu &Gpu::get(int device) {
  if (device == ONNXC_DEFAULT_DEVICE) {
    // compute-sanitizer reports each failed call, so this asks before it tries.
    CUcontext current = nullptr;
    check(driver().cuCtxGetCurrent(&current), "find the current GPU");
    device = 0;
    if (current)
      check(driver().cuCtxGetDevice(&device), "find the current GPU");
  }
  static std::mutex mutex;
  static auto *gpus = new std::map<int, std::unique_ptr<Gpu>>;
  std::scoped_lock lock(mutex);
  if (!gpus->contains(device))
    gpus->emplace(device, std::unique_ptr<Gpu>(new Gpu(device)));
  return *gpus->at(device);
}

Gpu::Scope::Scope(const Gpu &gpu) {
  std::call_once(gpu.retained, [&] {
    check(driver().cuDevicePrimaryCtxRetain(&gpu.context, gpu.device), "start using the GPU");
  });
  // This fails only as the process exits or after a fault, and then so does every later call.
  driver().cuCtxPushCurrent(gpu.context);
}

Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

} // namespace onnxc::cuda
