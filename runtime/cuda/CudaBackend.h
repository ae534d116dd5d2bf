#pragma once

#include "runtime/driver/Memory.h"
#include "runtime/executor/Backend.h"

namespace onnxc::cuda {

/// A program's weights and kernels on a GPU.
class CudaBackend : public runtime::Backend {
public:
  CudaBackend(const format::Reader &file, size_t programIndex, const Gpu &gpu);
  CudaBackend(const CudaBackend &whole, const format::ModelT &segment);
  ~CudaBackend() override;

  DLDevice device() const override { return {kDLCUDA, gpu.ordinal}; }
  void *allocate(size_t bytes) const override;
  void free(void *data) const override;
  std::shared_ptr<void> allocateMapped(size_t bytes) const override;
  void copy(void *to, const void *from, size_t bytes) const override;
  void synchronize(onnxc_stream stream) const override;
  void enqueueCopy(void *to, size_t pitch, const void *from, size_t rowBytes, size_t rows,
                   onnxc_stream stream) const override;
  bool isCapturing(onnxc_stream stream) const override;
  void readWeights(uint64_t offset, std::span<std::byte> to) const override;
  void writeWeights(uint64_t offset, std::span<const std::byte> from) const override;
  std::unique_ptr<runtime::Executor> createExecutor() const override;
  std::unique_ptr<runtime::Recorder> createRecorder() const override;
  std::unique_ptr<runtime::Backend> load(const format::ModelT &segment) const override;

  const std::byte *weights() const { return loaded->weights.get(); }
  /// Null for a library call.
  CUfunction function(size_t step, size_t alternative) const {
    return loaded->functions[step][alternative];
  }

  const Gpu &gpu;

private:
  struct Loaded {
    std::shared_ptr<std::byte> weights;
    std::vector<Owned<CUmodule>> modules;
    std::vector<std::vector<CUfunction>> functions;
  };
  void loadKernels(std::shared_ptr<std::byte> weights);

  std::unique_ptr<Loaded> loaded;
};

} // namespace onnxc::cuda
