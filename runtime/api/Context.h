#pragma once

#include "runtime/api/LoadedModel.h"
#include "runtime/flow/FlowRunner.h"

namespace onnxc::runtime {

/// What the C API does with a context. Without a flow, tensors go straight to one runner.
class Context {
public:
  explicit Context(std::shared_ptr<const LoadedModel> model);

  void set(onnxc_option option, int64_t value);
  void warm(Tensors inputs);
  void run(Tensors inputs, Tensors outputs, onnxc_stream stream);
  const onnxc_value *run(std::span<const onnxc_value> inputs, onnxc_stream stream);
  std::vector<format::Shape> outputBounds(Tensors inputs);
  void runBounded(Tensors inputs, Tensors outputs, int64_t *shapes, onnxc_stream stream);
  void time(Tensors inputs, Tensors outputs, size_t runsPerSample, std::span<double> sampleMs);
  void profile(Tensors inputs, Tensors outputs, std::span<onnxc_step_profile> steps);
  void check() const { reportFaults(runners); }
  onnxc_statistics statistics() const;
  const char *nextWarning();

private:
  bool hasFlow() const { return !model->metadata().flow.empty(); }
  /// Without a flow: the model's own runner, or a variant's.
  Runner &runnerFor(Tensors inputs);
  /// No refit changes the weights while the result is held.
  [[nodiscard]] std::shared_lock<std::shared_mutex> beginRun(onnxc_stream stream);
  void endRun() const;
  void runFlow(Tensors inputs, Tensors outputs, onnxc_stream stream);
  void profile(size_t part, const Request &request, std::span<onnxc_step_profile> steps);

  std::shared_ptr<const LoadedModel> model;
  /// One for each of the model's parts.
  std::deque<Runner> runners;
  /// What `runnerFor` last gave.
  size_t chosen = 0;
  FaultWatch::Entry watched;
  Options options;
  FlowRunner flow;
  std::vector<std::vector<onnxc_tensor>> resultTensors;
  std::vector<onnxc_value> results;
  std::string warning;
  /// Made once the runners are.
  std::optional<RunGate::Entry> gated;
};

} // namespace onnxc::runtime
