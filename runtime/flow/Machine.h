// Runs a model's flow: the branches, loops and sizes that the CPU must know, between its segments.
#pragma once

#include "runtime/executor/Runner.h"
#include "runtime/flow/Pool.h"

namespace onnxc::runtime {

class Machine {
public:
  struct Slot {
    std::shared_ptr<std::byte> data;
    format::Shape shape;
    uint64_t bytes = 0;
  };
  struct Register {
    std::vector<Slot> tensors;
    bool isAbsent = false;
  };
  /// Sees each call of a segment before it runs.
  using Observer = std::function<void(size_t segment, const Request &)>;

  /// A model without a flow has one runner, its own.
  Machine(const Backend &backend, std::deque<Runner> &runners);

  /// The results last until the next run.
  std::span<Register> run(std::span<const onnxc_value> inputs, onnxc_stream stream,
                          const Observer &observer = {});
  /// Random operators start anew.
  void seed(int64_t value);

  onnxc_tensor describe(Slot &slot, format::ElementType type) const;
  uint64_t bytesHeld() const { return pool.bytesHeld(); }
  /// Of the last run.
  uint64_t launches = 0;

private:
  using Instruction = format::InstructionT;

  void bindInputs(std::span<const onnxc_value> inputs);
  void execute(const Instruction &instruction);
  void call(const Instruction &instruction);
  void read(const Instruction &instruction);
  void assign(const Instruction &instruction, std::span<const int64_t> values);
  void editSequence(const Instruction &instruction);
  Slot join(const Instruction &instruction);
  format::Shape sizesOf(const Instruction &instruction);
  Slot &tensorIn(uint32_t index);

  const Backend &backend;
  const format::ModelT &model;
  std::deque<Runner> &runners;
  Pool pool;
  std::vector<Register> registers, results;
  std::vector<int64_t> variables;
  Binding binding;
  bool sizesAreStale = true;
  onnxc_stream stream = nullptr;
  Observer observer;
};

} // namespace onnxc::runtime
