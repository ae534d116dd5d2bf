// Walks a model's flow: the branches, loops and sizes between its segments.
#pragma once

#include "runtime/executor/Runner.h"
#include "runtime/flow/Pool.h"

namespace onnxc::runtime {

class Machine {
public:
  /// Where a dimension is on the device, `shape` has its bound.
  struct Slot {
    std::shared_ptr<std::byte> data;
    format::Shape shape;
    uint64_t bytes = 0;
  };
  struct Register {
    std::vector<Slot> tensors;
    bool isAbsent = false;
    /// Segments write into its tensor, and do not replace it.
    bool isReserved = false;
  };
  enum class Mode : uint8_t {
    /// It waits for each condition on the device, and follows it.
    Run,
    /// The stream is being recorded or captured, so it takes both sides and one round.
    Record,
    /// Likewise, but it only prepares the segments.
    Warm,
  };
  /// Sees each call of a segment before it runs.
  using Observer = std::function<void(size_t segment, const Request &)>;

  Machine(const Backend &backend, std::deque<Runner> &runners);

  /// Checks the inputs, and keeps them in `inputs`. The second ignores their data.
  void bind(std::span<const onnxc_value> given);
  void bindShapes(Tensors given);
  const std::vector<format::Shape> &inputShapes() const { return binding.inputShapes; }

  /// `from` has the shapes that were bound. Gives what the flow returns.
  std::vector<Register> walk(Mode how, const std::vector<Register> &from, onnxc_stream on,
                             const Observer &watcher = {}, uint64_t mostLaunches = UINT64_MAX);
  /// Waits, and gives a tensor of int64.
  std::vector<int64_t> fetch(const Slot &slot, onnxc_stream on) const;
  /// Random operators start anew.
  void seed(int64_t value);

  std::vector<Register> allocateLike(std::vector<Register> others);
  onnxc_tensor describe(Slot &slot, format::ElementType type) const;
  Recorder &recorder();
  uint64_t bytesHeld() const { return pool.bytesHeld(); }

private:
  /// Before the registers, which hold its blocks.
  Pool pool;

public:
  std::vector<Register> inputs;
  /// Of the last walk.
  uint64_t launches = 0;

private:
  using Instruction = format::InstructionT;

  /// Until the position `end`, or a Return.
  void walk(size_t next, size_t end);
  /// Gives the position at which the walk goes on.
  size_t steer(size_t position);
  void execute(const Instruction &instruction);
  void call(const Instruction &instruction);
  void read(const Instruction &instruction);
  void assign(const Instruction &instruction, std::span<const int64_t> values);
  void editSequence(const Instruction &instruction);
  Slot join(const Instruction &instruction);
  Slot stateOf(uint32_t variable);
  void writeState();
  Slot allocate(format::Shape shape, int64_t bytes);
  void copy(std::byte *to, size_t pitch, const Slot &from, size_t rows = 1);
  format::Shape sizesOf(const Instruction &instruction);
  Slot &tensorIn(uint32_t index);

  const Backend &backend;
  const format::ModelT &model;
  std::deque<Runner> &runners;
  std::unique_ptr<Recorder> recording;
  std::vector<Register> registers;
  std::vector<int64_t> variables;
  /// The variables that last from run to run on the device.
  std::shared_ptr<std::byte> state;
  Binding binding;
  bool sizesAreStale = true;

  // Of the walk.
  Mode mode = Mode::Run;
  onnxc_stream stream = nullptr;
  Observer observer;
  uint64_t launchLimit = 0;
};

} // namespace onnxc::runtime
