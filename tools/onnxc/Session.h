// The runtime's C API, with ownership and exceptions.
#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <filesystem>
#include <memory>
#include <onnxc/runtime.h>

namespace onnxc::cli {

/// A model.bin, and the number of the GPU to run it on.
struct ModelChoice {
  std::filesystem::path path;
  std::optional<int> device;
  int64_t seed = 0;
};

/// That of the GPU, or "host" if none is named and the machine has none.
std::string targetToRunOn(std::optional<int> device);

/// A loaded model, one context, and device memory for one set of inputs and outputs.
class Session {
public:
  explicit Session(const ModelChoice &choice);
  ~Session();
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;

  const onnxc_model_info &info() const { return *onnxc_model_describe(model.get()); }
  std::span<const onnxc_tensor_info> inputs() const { return {info().inputs, info().num_inputs}; }

  /// Nothing on the host target.
  std::optional<onnxc_gpu_info> gpu() const;

  /// Uploads the inputs, and makes room for their outputs.
  void bind(std::span<const Tensor> tensors);

  /// From now on a fault is a warning, given once, unless it ends a run early.
  void tolerateFaults() { faults = Faults::Warn; }

  /// Runs once on what was bound, and waits.
  void run();
  /// Several threads may call it.
  Tensor download(size_t output) const;
  std::vector<Tensor> downloadOutputs() const;

  /// The mean milliseconds of a run, in each sample.
  std::vector<double> time(size_t runsPerSample, size_t samples);
  std::vector<onnxc_step_profile> profile();
  onnxc_statistics statistics() const;

private:
  onnxc_tensor describe(const ElementType &type, Shape &shape) const;
  bool dependsOnData() const;
  void upload(std::span<const Tensor> tensors);
  void *allocate(size_t bytes);
  void uploadIntoOutput(size_t input, const Tensor &tensor);
  void release();
  void reportWarnings();
  void checkRun(onnxc_status status);

  enum class Faults : uint8_t { Fail, Warn, Ignore } faults = Faults::Fail;

  std::unique_ptr<onnxc_model, decltype(&onnxc_model_destroy)> model{nullptr, onnxc_model_destroy};
  std::unique_ptr<onnxc_context, decltype(&onnxc_context_destroy)> context{nullptr,
                                                                           onnxc_context_destroy};
  std::vector<Shape> inputShapes, inputStrides, outputShapes;
  std::vector<void *> allocations;
  std::vector<onnxc_tensor> in, out;
};

} // namespace onnxc::cli
