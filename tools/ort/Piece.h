// A compiled group of nodes, run on tensors that ONNX Runtime keeps in the CPU's memory.
#pragma once

#include <filesystem>
#include <mutex>
#include <onnxc/runtime.h>
#include <onnxruntime_cxx_api.h>

namespace onnxc::ort {

/// Throws std::runtime_error with the runtime's message.
void check(onnxc_status status);

class Piece {
public:
  Piece(const std::filesystem::path &binary, int device);

  /// Threads take turns. Returns the runtime's warnings.
  std::vector<std::string> run(Ort::KernelContext call);

private:
  struct Buffer {
    std::shared_ptr<void> data;
    size_t bytes = 0;
  };

  void *upload(Ort::ConstValue value, Buffer &buffer) const;

  std::shared_ptr<onnxc_model> model;
  std::shared_ptr<onnxc_context> context;
  /// One for each input. They stay put while they are large enough, as a CUDA graph likes.
  std::vector<Buffer> buffers;
  std::mutex mutex;
};

} // namespace onnxc::ort
