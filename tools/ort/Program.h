// A model.bin, run on ONNX Runtime's tensors.
#pragma once

#include "tools/ort/Streams.h"

#include <filesystem>
#include <map>
#include <span>

namespace onnxc::ort {

/// The names of a fused node's inputs and outputs, in ONNX Runtime's order.
struct Ports {
  std::vector<std::string> inputs, outputs;
};

/// Valid as long as the value is.
std::span<const int64_t> shapeOf(const OrtValue *value);

class Program {
public:
  /// `gpu` is the session's, or -1 if it has none.
  Program(const std::filesystem::path &binary, int gpu, const Ports &ports);

  /// Enqueues it on `stream`, which is null in a session without a GPU. Runs on different streams
  /// may overlap.
  void run(Ort::KernelContext call, Stream *stream);

private:
  struct Buffer {
    std::shared_ptr<void> data;
    size_t bytes = 0;
  };

  /// What the runs on one stream use in turn.
  struct Lane {
    std::mutex mutex;
    std::shared_ptr<onnxc_context> context;
    /// Those of the last run, and what follows from them.
    std::vector<std::vector<int64_t>> inputShapes, outputShapes;
    bool knowsOutputShapes = false;
    std::vector<onnxc_tensor> inputs, outputs;
    /// For inputs that cannot be used where they are.
    std::vector<Buffer> buffers;
  };

  Lane &laneFor(const Stream *stream);
  void bindInputs(Ort::KernelContext call, Lane &lane, Stream *stream) const;
  /// False if the runtime does not take the outputs where ONNX Runtime has them.
  bool runInPlace(Ort::KernelContext call, Lane &lane, Stream *stream) const;
  void runAndCopy(Ort::KernelContext call, Lane &lane, Stream *stream) const;
  Ort::UnownedValue outputFor(Ort::KernelContext call, size_t index,
                              const onnxc_tensor &like) const;

  std::shared_ptr<onnxc_model> model;
  const onnxc_model_info *info;
  /// The model's, or -1 on the host target.
  int gpu;
  /// For each of the model's, its place among the fused node's.
  std::vector<size_t> inputPlaces, outputPlaces;
  bool dependsOnData = false;

  std::mutex mutex;
  std::map<CUstream, Lane> lanes;
};

} // namespace onnxc::ort
