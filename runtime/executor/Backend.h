// What the host and CUDA targets each implement. Everything here throws Failure.
#pragma once

#include "runtime/executor/Frame.h"
#include "runtime/executor/Recorder.h"

#include <deque>
#include <functional>

namespace onnxc::runtime {

/// A run whose arguments have been checked.
struct Request {
  std::shared_ptr<const Binding> binding;
  Pointers pointers;
};

struct Options {
  size_t maxGraphs = 64, maxPlans = 1024;
  bool useGraphs = true, dependentLaunch = true, branches = true;
};

struct StepTiming {
  size_t alternative = 0;
  uint64_t launches = 0;
  double ms = 0, repeatedMs = 0;
};

/// The memory and caches of one context.
class Executor {
public:
  virtual ~Executor() = default;

  virtual void configure(const Options &options) = 0;
  virtual void warm(const std::shared_ptr<const Binding> &binding) = 0;
  virtual void run(const Request &request, onnxc_stream stream) = 0;
  /// The milliseconds that each of `samples` series of `runs` runs takes.
  virtual std::vector<double> time(const Request &request, size_t runs, size_t samples) = 0;
  virtual std::vector<StepTiming> profile(const Request &request) = 0;
  virtual onnxc_statistics statistics() const = 0;
  /// Waits for the runs that it has enqueued. Any thread may call it between runs.
  virtual void finish() const = 0;
  /// `finish` then also waits for what the stream has been given so far.
  virtual void noteRun(onnxc_stream stream) = 0;

  std::deque<std::string> warnings;
};

/// One program of a file, with its weights on its device. Any thread may call it.
class Backend {
public:
  /// `model` is the file's, or one of its segments.
  Backend(const format::Reader &file, const format::ModelT &model, size_t programIndex)
      : file(file), model(model), programIndex(programIndex),
        program(*model.programs[programIndex]) {}
  virtual ~Backend() = default;

  virtual DLDevice device() const = 0;
  virtual void *allocate(size_t bytes) const = 0;
  virtual void free(void *data) const = 0;
  /// The CPU's memory, which kernels can write at the same address.
  virtual std::shared_ptr<void> allocateMapped(size_t bytes) const = 0;
  virtual void copy(void *to, const void *from, size_t bytes) const = 0;
  virtual void synchronize(onnxc_stream stream) const = 0;
  /// In order with the stream. The rows of `from` are dense. A single row may be the CPU's.
  virtual void enqueueCopy(void *to, size_t pitch, const void *from, size_t rowBytes, size_t rows,
                           onnxc_stream stream) const = 0;
  virtual bool isCapturing(onnxc_stream stream) const = 0;
  /// Offsets are into the weights section. No run may be in flight while they are written.
  virtual void readWeights(uint64_t offset, std::span<std::byte> to) const = 0;
  virtual void writeWeights(uint64_t offset, std::span<const std::byte> from) const = 0;
  virtual std::unique_ptr<Executor> createExecutor() const = 0;
  virtual std::unique_ptr<Recorder> createRecorder() const = 0;
  /// It shares this one's weights.
  virtual std::unique_ptr<Backend> load(const format::ModelT &segment) const = 0;

  const format::Reader &file;
  const format::ModelT &model;
  const size_t programIndex;
  const format::ProgramT &program;
};

/// The first alternative whose guard holds, and that either has nothing to do or `builds`.
size_t chooseAlternative(const format::StepT &step, Sizes sizes,
                         const std::function<bool(size_t alternative)> &builds);

/// For a run on a stream that is being captured.
[[noreturn]] void failAsCold(const std::vector<format::Shape> &inputShapes);

/// A step's ONNX nodes, for messages.
std::string describe(const format::StepT &step);

} // namespace onnxc::runtime
