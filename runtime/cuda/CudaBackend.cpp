#include "runtime/cuda/CudaBackend.h"

#include "runtime/cuda/CudaExecutor.h"
#include "runtime/cuda/GraphRecorder.h"
#include "runtime/cuda/Parameters.h"
#include "runtime/executor/Failure.h"

#include <map>

namespace onnxc::cuda {
namespace {

constexpr uint32_t kSharedBytesWithoutOptIn = 48 << 10;

Owned<CUmodule> loadModule(std::span<const std::byte> code) {
  // PTX needs the terminating zero that a string has.
  std::string image(reinterpret_cast<const char *>(code.data()), code.size());
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, image.c_str()), "load the model's kernels");
  return {module, driver().cuModuleUnload};
}

/// Calls with different needs may share a function, so `allowed` has the most that each was given.
CUfunction loadFunction(CUmodule module, const format::KernelCallT &kernel, const Gpu &gpu,
                        std::map<CUfunction, uint32_t> &allowed) {
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, kernel.name.c_str()),
        "load kernel " + kernel.name);
  // In percent. With less, the driver's own share of each block would limit the blocks.
  constexpr int kLittleShared = 14;
  if (kernel.keeps_shared || kernel.keeps_cache)
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                      kernel.keeps_shared ? CU_SHAREDMEM_CARVEOUT_MAX_SHARED
                                                          : kLittleShared),
          fmt::format("set the share of shared memory for kernel {}", kernel.name));
  uint32_t bytes = sharedBytesOf(kernel, /*blocks=*/1, gpu);
  uint32_t &most = allowed.try_emplace(function, kSharedBytesWithoutOptIn).first->second;
  if (bytes > most)
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(bytes)),
          fmt::format("give kernel {} {} bytes of shared memory", kernel.name, bytes));
  most = std::max(most, bytes);
  return function;
}

} // namespace

CudaBackend::CudaBackend(const format::Reader &file, size_t programIndex, const Gpu &gpu)
    : Backend(file, file.model(), programIndex), gpu(gpu) {
  Gpu::Scope scope(gpu);
  Allocation weights = cuda::allocate(file.weights().size(), "the weights");
  copyAndWait(weights.get(), file.weights().data(), file.weights().size(), createStream().get());
  loadKernels(std::move(weights));
}

CudaBackend::CudaBackend(const CudaBackend &whole, const format::ModelT &segment)
    : Backend(whole.file, segment, whole.programIndex), gpu(whole.gpu) {
  Gpu::Scope scope(gpu);
  loadKernels(whole.loaded->weights);
}

std::unique_ptr<runtime::Backend> CudaBackend::load(const format::ModelT &segment) const {
  return std::make_unique<CudaBackend>(*this, segment);
}

void CudaBackend::loadKernels(std::shared_ptr<std::byte> weights) {
  auto parts = std::make_unique<Loaded>();
  parts->weights = std::move(weights);
  for (const auto &code : program.code)
    parts->modules.push_back(loadModule(file.code(*code)));
  std::map<CUfunction, uint32_t> allowed;
  for (const auto &step : program.steps) {
    std::vector<CUfunction> &functions = parts->functions.emplace_back();
    for (const auto &alternative : step->alternatives) {
      const format::KernelCallT *kernel = alternative->call.AsKernelCall();
      functions.push_back(
          kernel ? loadFunction(parts->modules[kernel->code].get(), *kernel, gpu, allowed)
                 : nullptr);
    }
  }
  file.releasePages();
  loaded = std::move(parts);
}

CudaBackend::~CudaBackend() {
  Gpu::Scope scope(gpu);
  loaded.reset();
}

void *CudaBackend::allocate(size_t bytes) const {
  Gpu::Scope scope(gpu);
  return cuda::allocate(bytes, "a tensor").release();
}

void CudaBackend::free(void *data) const {
  Gpu::Scope scope(gpu);
  FreeOnDevice()(static_cast<std::byte *>(data));
}

std::shared_ptr<void> CudaBackend::allocateMapped(size_t bytes) const {
  Gpu::Scope scope(gpu);
  void *data = nullptr;
  // A context may be created while a stream is being captured.
  RelaxedCaptures relaxed;
  check(driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate memory for faults");
  return {data, [&gpu = gpu](void *held) {
            Gpu::Scope freeing(gpu);
            RelaxedCaptures unnoticed;
            driver().cuMemFreeHost(held);
          }};
}

void CudaBackend::copy(void *to, const void *from, size_t bytes) const {
  Gpu::Scope scope(gpu);
  copyAndWait(to, from, bytes, nullptr);
}

void CudaBackend::readWeights(uint64_t offset, std::span<std::byte> to) const {
  Gpu::Scope scope(gpu);
  copyAndWait(to.data(), weights() + offset, to.size(), createStream().get());
}

void CudaBackend::writeWeights(uint64_t offset, std::span<const std::byte> from) const {
  Gpu::Scope scope(gpu);
  copyAndWait(loaded->weights.get() + offset, from.data(), from.size(), createStream().get());
}

void CudaBackend::enqueueCopy(void *to, size_t pitch, const void *from, size_t rowBytes,
                              size_t rows, onnxc_stream stream) const {
  Gpu::Scope scope(gpu);
  CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                     .srcDevice = toDevice(from),
                     .srcPitch = rowBytes,
                     .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                     .dstDevice = toDevice(to),
                     .dstPitch = pitch,
                     .WidthInBytes = rowBytes,
                     .Height = rows};
  auto *on = static_cast<CUstream>(stream);
  check(rows == 1 ? driver().cuMemcpyAsync(toDevice(to), toDevice(from), rowBytes, on)
                  : driver().cuMemcpy2DAsync(&copy, on),
        "copy a tensor");
}

bool CudaBackend::isCapturing(onnxc_stream stream) const {
  Gpu::Scope scope(gpu);
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void CudaBackend::synchronize(onnxc_stream stream) const {
  Gpu::Scope scope(gpu);
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "finish the GPU's work");
}

std::unique_ptr<runtime::Recorder> CudaBackend::createRecorder() const {
  return cuda::createRecorder(gpu);
}

std::unique_ptr<runtime::Executor> CudaBackend::createExecutor() const {
  return cuda::createExecutor(*this);
}

} // namespace onnxc::cuda
