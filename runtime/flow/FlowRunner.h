// Runs a model's flow. One that needs no wait is recorded once for each set of input shapes, and
// is then a single launch.
#pragma once

#include "runtime/executor/Lru.h"
#include "runtime/flow/Machine.h"

namespace onnxc::runtime {

class FlowRunner {
public:
  /// A model without a flow has one runner, its own.
  FlowRunner(const Backend &backend, std::deque<Runner> &runners, const Options &options)
      : machine(backend, runners), backend(backend), model(backend.model), runners(runners),
        options(options) {}

  /// The results last until the next run. It waits if only the device knows their shapes.
  std::span<Machine::Register> run(std::span<const onnxc_value> inputs, onnxc_stream stream,
                                   const Machine::Observer &observer = {});
  /// Never waits. Each result has the shape of its bound, as `outputs` must for anything to run.
  /// The last has the real shapes of the others if those depend on data.
  std::span<Machine::Register> enqueue(std::span<const onnxc_value> inputs, Tensors outputs,
                                       onnxc_stream stream);
  /// Prepares for inputs of these shapes, and gives the bounds of the outputs.
  std::vector<format::Shape> warm(Tensors inputs);
  /// Drops the recordings, which were made under other options.
  void forget() {
    replays.trim(0, [](const Replay &) { return true; });
  }

  size_t numRecordings() const { return recordingsMade; }

  Machine machine;
  /// Of the last run.
  uint64_t launches = 0;

private:
  struct Replay {
    /// Of the outputs, once every segment has been warmed.
    std::optional<std::vector<format::Shape>> bounds;
    /// Some side of a branch does not take these shapes, or the graph would be too large.
    bool isRefused = false;
    bool hasRun = false;
    /// The inputs are copied here, since a graph's addresses are fixed.
    std::vector<Machine::Register> inputs, results;
    std::unique_ptr<Recording> recording;
    uint64_t launches = 0;
  };

  /// On the inputs that the machine has bound.
  void start(onnxc_stream stream, const Machine::Observer &observer);
  void joinCapture(onnxc_stream stream);
  Replay &replayForInputs();
  void prepare(Replay &replay, uint64_t mostLaunches = UINT64_MAX);
  bool isRecorded(Replay &replay);
  void launch(const Replay &replay, onnxc_stream stream);
  void readShapes(onnxc_stream stream);
  void requireCapturable(const char *consequence) const;

  const Backend &backend;
  const format::ModelT &model;
  std::deque<Runner> &runners;
  const Options &options;
  Lru<std::vector<format::Shape>, Replay> replays;
  std::vector<Machine::Register> results;
  size_t recordingsMade = 0;
};

} // namespace onnxc::runtime
