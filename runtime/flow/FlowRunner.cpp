#include "runtime/flow/FlowRunner.h"

#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>

namespace onnxc::runtime {
using format::FlowOp;
using Mode = Machine::Mode;

/// Each keeps a copy of the inputs and the outputs.
static constexpr size_t kMostReplays = 8;
/// A loop that is written out longer takes more time to record than it saves.
static constexpr uint64_t kMostLaunches = 20'000;

/// One or two segments in a row are as quick by their own graphs, and need no copies.
static bool isWorthRecording(const format::ModelT &model) {
  return model.segments.size() > 2 || std::ranges::any_of(model.flow, [](const auto &instruction) {
           return instruction->op == FlowOp::JumpUnless;
         });
}

void FlowRunner::requireCapturable(const char *consequence) const {
  if (!model.is_capturable)
    fail(ONNXC_INVALID_ARGUMENT,
         "this model waits for the GPU between its calls, or has a sequence, an optional or an "
         "output of several ranks, so {}; `onnxc explain` lists any waits",
         consequence);
}

FlowRunner::Replay &FlowRunner::replayForInputs() {
  if (Replay *known = replays.find(machine.inputShapes()))
    return *known;
  replays.trim(std::min(options.maxGraphs, kMostReplays) - 1, [](const Replay &) { return true; });
  return replays.insert(machine.inputShapes(), {});
}

std::vector<format::Shape> FlowRunner::warm(Tensors inputs) {
  requireCapturable("only a run warms it");
  machine.bindShapes(inputs);
  Replay &replay = replayForInputs();
  if (!replay.bounds)
    machine.recorder().besideCapture([&] {
      prepare(replay);
      isRecorded(replay);
    });
  return *replay.bounds;
}

void FlowRunner::prepare(Replay &replay, uint64_t mostLaunches) {
  if (replay.bounds)
    return;
  std::vector<Machine::Register> made =
      machine.walk(Mode::Warm, machine.inputs, nullptr, {}, mostLaunches);
  replay.bounds.emplace();
  for (const Machine::Register &result : std::span(made).first(model.outputs.size()))
    replay.bounds->push_back(result.tensors.at(0).shape);
  replay.launches = machine.launches;
}

bool FlowRunner::isRecorded(Replay &replay) {
  if (replay.recording || replay.isRefused || !options.useGraphs || !isWorthRecording(model))
    return replay.recording != nullptr;
  replay.isRefused = true;
  try {
    prepare(replay, kMostLaunches);
    if (replay.launches > kMostLaunches)
      return false;
    std::vector<Machine::Register> borrowed = replay.inputs = machine.allocateLike(machine.inputs);
    for (Machine::Register &input : borrowed)
      input.tensors.front().data = {std::shared_ptr<void>(), input.tensors.front().data.get()};
    replay.recording = machine.recorder().record([&](onnxc_stream stream) {
      replay.results = machine.walk(Mode::Record, borrowed, stream);
    });
  } catch (const Failure &failure) {
    // Step by step, a run meets only what its data leads to.
    if (failure.status == ONNXC_FAILED)
      runners.front().executor->warnings.push_back(
          fmt::format("the model is not one CUDA graph, so it runs in parts: {}", failure.what()));
    replay.inputs.clear();
    replay.results.clear();
    return false;
  }
  replay.isRefused = false;
  replay.launches = machine.launches;
  ++recordingsMade;
  return true;
}

void FlowRunner::launch(const Replay &replay, onnxc_stream stream) {
  for (size_t i = 0; i < replay.inputs.size(); ++i)
    if (const Machine::Slot &given = machine.inputs[i].tensors.front(); given.bytes > 0)
      backend.enqueueCopy(replay.inputs[i].tensors.front().data.get(), 0, given.data.get(),
                          given.bytes, 1, stream);
  replay.recording->launch(stream);
  runners.front().executor->noteRun(stream);
  results = replay.results;
  launches = replay.launches;
}

void FlowRunner::joinCapture(onnxc_stream stream) {
  requireCapturable("it cannot be captured");
  Replay *replay = replays.find(machine.inputShapes());
  if (!replay)
    failAsCold(machine.inputShapes());
  machine.recorder().besideCapture([&] {
    // A run has warmed only the sides of branches that it took.
    prepare(*replay);
    results = machine.walk(Mode::Record, machine.inputs, stream);
  });
  launches = machine.launches;
}

void FlowRunner::start(onnxc_stream stream, const Machine::Observer &observer) {
  // An earlier result may be an input now, so it is kept until this run has been enqueued.
  std::vector<Machine::Register> earlier = std::exchange(results, {});
  if (backend.isCapturing(stream))
    return joinCapture(stream);
  if (model.is_capturable && !observer) {
    // Recording costs several runs, so shapes that vary must come a second time.
    Replay &replay = replayForInputs();
    bool mayRecur = std::exchange(replay.hasRun, true) || model.symbols.empty() || replay.recording;
    if (mayRecur && isRecorded(replay))
      return launch(replay, stream);
  }
  results = machine.walk(Mode::Run, machine.inputs, stream, observer);
  launches = machine.launches;
}

std::span<Machine::Register> FlowRunner::enqueue(std::span<const onnxc_value> inputs,
                                                 Tensors outputs, onnxc_stream stream) {
  requireCapturable("its outputs have no bounds");
  machine.bind(inputs);
  if (!replays.find(machine.inputShapes()) && backend.isCapturing(stream))
    failAsCold(machine.inputShapes());
  Replay &replay = replayForInputs();
  if (!replay.bounds)
    machine.recorder().besideCapture([&] { prepare(replay); });
  for (size_t i = 0; i < outputs.size(); ++i)
    if (const format::Shape &bound = replay.bounds->at(i);
        !std::ranges::equal(bound, std::span(outputs[i].shape, outputs[i].ndim)))
      fail(ONNXC_INVALID_ARGUMENT, "output \"{}\" must have the shape of its bound, {}",
           model.outputs[i]->name, bound);
  start(stream, {});
  return results;
}

std::span<Machine::Register> FlowRunner::run(std::span<const onnxc_value> inputs,
                                             onnxc_stream stream,
                                             const Machine::Observer &observer) {
  bool waits = !model.flow.empty() && model.flow.back()->number == 1;
  if (waits && backend.isCapturing(stream))
    fail(ONNXC_INVALID_ARGUMENT, "the stream is being captured, but only the device knows the "
                                 "outputs' shapes; use onnxc_run_bounded");
  machine.bind(inputs);
  start(stream, observer);
  if (waits)
    readShapes(stream);
  return std::span(results).first(model.outputs.size());
}

void FlowRunner::readShapes(onnxc_stream stream) {
  std::vector<int64_t> all = machine.fetch(results.back().tensors.front(), stream);
  std::span<const int64_t> left = all;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    Machine::Slot &slot = results[i].tensors.front();
    std::span<const int64_t> shape = left.first(std::min(slot.shape.size(), left.size()));
    int64_t bytes = format::bytesOf(model.outputs[i]->type, shape);
    if (shape.size() != slot.shape.size() || std::cmp_greater(bytes, slot.bytes) || bytes < 0)
      fail(ONNXC_BAD_FILE, "output \"{}\" has the shape {}, which is beyond its bound",
           model.outputs[i]->name, shape);
    slot.shape.assign(shape.begin(), shape.end());
    slot.bytes = bytes;
    left = left.subspan(shape.size());
  }
}

} // namespace onnxc::runtime
