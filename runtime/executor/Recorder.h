// Records a whole flow, its branches and loops included, so that it runs again without the CPU.
#pragma once

#include <functional>
#include <memory>
#include <onnxc/runtime.h>
#include <span>

namespace onnxc::runtime {

class Recording {
public:
  virtual ~Recording() = default;
  virtual void launch(onnxc_stream stream) const = 0;
};

/// For one context. Everything here throws Failure.
class Recorder {
public:
  /// Enqueues on the stream that it is given, which is being recorded or captured.
  using Work = std::function<void(onnxc_stream)>;
  /// One or two addresses of an int64 on the device. It holds while none is 0.
  using Condition = std::span<const std::byte *const>;

  virtual ~Recorder() = default;

  virtual std::unique_ptr<Recording> record(const Work &work) = 0;
  virtual void branch(onnxc_stream stream, Condition condition, const Work &ifSo,
                      const Work &otherwise) = 0;
  virtual void loop(onnxc_stream stream, Condition condition, const Work &body) = 0;
  /// Lets `work` allocate and load code while a stream of the caller's is being captured.
  virtual void besideCapture(const std::function<void()> &work) = 0;
};

} // namespace onnxc::runtime
