#include "runtime/flow/Machine.h"

#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>
#include <numeric>

namespace onnxc::runtime {
using format::FlowOp;

Machine::Machine(const Backend &backend, std::deque<Runner> &runners)
    : backend(backend), model(backend.model), runners(runners), pool(backend),
      variables(model.num_variables) {}

void Machine::seed(int64_t value) {
  std::ranges::fill(variables, 0);
  if (!variables.empty())
    variables.front() = value;
}

onnxc_tensor Machine::describe(Slot &slot, format::ElementType type) const {
  return {.data = slot.data.get(),
          .device = backend.device(),
          .ndim = static_cast<int32_t>(slot.shape.size()),
          .dtype = dlpackType(type),
          .shape = slot.shape.data()};
}

void Machine::bindInputs(std::span<const onnxc_value> inputs) {
  std::vector<onnxc_tensor> plain(inputs.size());
  for (size_t i = 0; i < std::min(inputs.size(), model.inputs.size()); ++i) {
    const format::TensorT &declared = *model.inputs[i];
    const onnxc_value &given = inputs[i];
    if (given.is_absent ? !declared.is_optional || given.count > 0
                        : !declared.is_sequence && given.count != 1)
      fail(ONNXC_INVALID_ARGUMENT, "input \"{}\" is no {}", declared.name,
           given.is_absent ? "optional, or has tensors but is absent"
                           : "sequence, so it needs one tensor");
    if (given.count > 0 && !given.tensors)
      fail(ONNXC_INVALID_ARGUMENT, "input \"{}\" has null tensors", declared.name);
    plain[i] = declared.is_sequence || declared.is_optional
                   ? onnxc_tensor{.dtype = dlpackType(declared.type)}
                   : *given.tensors;
  }
  checkSignature(model.inputs, plain, "input");
  binding = bindSizes(model, plain);
  sizesAreStale = true;

  registers.assign(std::max<size_t>(model.num_registers, inputs.size() + model.outputs.size()), {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const format::TensorT &declared = *model.inputs[i];
    registers[i].isAbsent = inputs[i].is_absent != 0;
    for (const onnxc_tensor &tensor : std::span(inputs[i].tensors, inputs[i].count)) {
      std::byte *data = checkedElement(declared, tensor, backend.device());
      format::Shape shape(tensor.shape, tensor.shape + tensor.ndim);
      registers[i].tensors.push_back(
          {{std::shared_ptr<void>(), data},
           shape,
           static_cast<uint64_t>(format::bytesOf(declared.type, shape))});
    }
  }
}

std::span<Machine::Register> Machine::run(std::span<const onnxc_value> inputs, onnxc_stream on,
                                          const Observer &watcher) {
  if (backend.isCapturing(on))
    fail(ONNXC_INVALID_ARGUMENT, "the stream is being captured, but this run needs the CPU between "
                                 "its calls, or memory for its outputs");
  bindInputs(inputs);
  // An earlier result may be an input now, so it is kept until this run has been enqueued.
  std::vector<Register> earlier = std::exchange(results, {});
  stream = on;
  observer = watcher;
  launches = 0;

  Instruction whole;
  const Instruction *last = &whole;
  if (model.flow.empty()) {
    for (uint32_t i = 0; i < inputs.size() + model.outputs.size(); ++i)
      (i < inputs.size() ? whole.inputs : whole.outputs).push_back(i);
    call(whole);
    whole.inputs = whole.outputs;
  }
  for (size_t next = 0;
       !model.flow.empty() && (last = model.flow[next++].get())->op != FlowOp::Return;) {
    for (uint32_t dead : last->dead)
      registers[dead] = {};
    if (last->op != FlowOp::JumpUnless)
      execute(*last);
    else if (sizesOf(*last).front() == 0)
      next = last->number;
  }

  for (uint32_t index : last->inputs) {
    // What came in as it goes out is the caller's, or an earlier result.
    for (Slot &slot : results.emplace_back(registers[index]).tensors) {
      if (slot.data && slot.data.use_count() == 0) {
        std::shared_ptr<std::byte> copy = pool.take(slot.bytes);
        backend.enqueueCopy(copy.get(), 0, slot.data.get(), slot.bytes, 1, stream);
        slot.data = copy;
      }
    }
  }
  registers.clear();
  return results;
}

format::Shape Machine::sizesOf(const Instruction &instruction) {
  if (std::exchange(sizesAreStale, false)) {
    try {
      binding.sizes = format::evaluateSizes(model, binding.inputShapes, variables);
    } catch (const format::Error &error) {
      fail(ONNXC_INVALID_ARGUMENT, "at node {:?}, {}", instruction.node, error.what());
    }
  }
  format::Shape values;
  for (uint32_t size : instruction.sizes)
    values.push_back(binding.sizes[size]);
  return values;
}

Machine::Slot &Machine::tensorIn(uint32_t index) {
  if (registers[index].tensors.size() != 1)
    fail(ONNXC_INVALID_ARGUMENT, "the model uses the tensor of an optional that has none");
  return registers[index].tensors.front();
}

void Machine::assign(const Instruction &instruction, std::span<const int64_t> values) {
  for (size_t i = 0; i < values.size(); ++i)
    variables[instruction.variables[i]] = values[i];
  sizesAreStale = true;
}

void Machine::execute(const Instruction &instruction) {
  const std::vector<uint32_t> &in = instruction.inputs, &out = instruction.outputs;
  switch (instruction.op) {
  case FlowOp::Call:
    return call(instruction);
  case FlowOp::Read:
  case FlowOp::ReadSigned:
    return read(instruction);
  case FlowOp::Set:
    return assign(instruction, sizesOf(instruction));
  case FlowOp::Measure: {
    format::Shape values = sizesOf(instruction), &shape = tensorIn(in[0]).shape;
    for (int64_t &value : values) {
      if (value < 0 || value >= std::ssize(shape))
        fail(ONNXC_INVALID_ARGUMENT, "node {:?} got a tensor of shape {}, which has no axis {}",
             instruction.node, shape, value);
      value = shape[value];
    }
    return assign(instruction, values);
  }
  case FlowOp::Count:
    return assign(instruction,
                  format::Shape{std::ssize(registers[in[0]].tensors), !registers[in[0]].isAbsent});
  case FlowOp::Move: {
    std::vector<Register> moved;
    for (uint32_t index : in)
      moved.push_back(registers[index]);
    for (size_t i = 0; i < out.size(); ++i)
      registers[out[i]] = std::move(moved[i]);
    return;
  }
  case FlowOp::Clear:
    registers[out[0]] = {.isAbsent = instruction.number == 1};
    return;
  case FlowOp::Concat:
  case FlowOp::Stack:
    registers[out[0]] = {{join(instruction)}};
    return;
  case FlowOp::Reshape:
    registers[out[0]] = {{{tensorIn(in[0]).data, sizesOf(instruction), tensorIn(in[0]).bytes}}};
    return;
  case FlowOp::Fail:
    // A fault of the kernels before it may be why the run came here.
    backend.synchronize(stream);
    reportFaults(runners);
    fail(ONNXC_FAULT, "node {:?}: {}", instruction.node, instruction.message);
  default:
    return editSequence(instruction);
  }
}

void Machine::call(const Instruction &instruction) {
  Runner &runner = runners[instruction.number];
  const format::ModelT &segment = runner.backend.model;
  Slot sizes{.shape = sizesOf(instruction)};
  std::vector<onnxc_tensor> inputs, outputs;
  auto pass = [&](Slot &slot) {
    format::ElementType type = segment.inputs[inputs.size()]->type;
    if (format::bytesOf(type, slot.shape) > static_cast<int64_t>(slot.bytes))
      fail(ONNXC_BAD_FILE, "the model passes too short a tensor to its segment {}",
           instruction.number);
    inputs.push_back(describe(slot, type));
  };
  if (!sizes.shape.empty())
    pass(sizes);
  for (uint32_t index : instruction.inputs)
    pass(tensorIn(index));

  const Binding &bound = *runner.bind(inputs);
  std::vector<Slot> made(segment.outputs.size());
  for (size_t i = 0; i < made.size(); ++i) {
    made[i].shape = format::roomOf(*segment.outputs[i], bound.sizes);
    made[i].bytes = format::bytesOf(segment.outputs[i]->type, made[i].shape);
    made[i].data = pool.take(made[i].bytes);
    outputs.push_back(describe(made[i], segment.outputs[i]->type));
  }
  const Request &request = runner.check(inputs, outputs);
  if (observer)
    observer(instruction.number, request);
  if (!runner.backend.program.steps.empty())
    runner.executor->run(request, stream);
  launches += runner.executor->statistics().launches;
  for (size_t i = 0; i < made.size(); ++i)
    registers[instruction.outputs[i]] = {{std::move(made[i])}};
}

void Machine::read(const Instruction &instruction) {
  bool isSigned = instruction.op == FlowOp::ReadSigned;
  const Slot &slot = tensorIn(instruction.inputs[0]);
  std::vector<int64_t> elements(instruction.variables.size() / (isSigned ? 2 : 1)), values;
  if (slot.bytes != std::span(elements).size_bytes() || slot.bytes == 0)
    fail(ONNXC_INVALID_ARGUMENT, "node {:?} needs {} sizes, but got a tensor of shape {}",
         instruction.node, elements.size(), slot.shape);
  backend.enqueueCopy(elements.data(), 0, slot.data.get(), slot.bytes, 1, stream);
  backend.synchronize(stream);
  reportFaults(runners);
  for (int64_t element : elements) {
    if (element < 0 && !isSigned)
      fail(ONNXC_INVALID_ARGUMENT, "node {:?} got the sizes {}, which must not be negative",
           instruction.node, elements);
    values.push_back(std::max<int64_t>(element, 0));
    if (isSigned)
      values.push_back(-std::clamp<int64_t>(element, -INT64_MAX, 0));
  }
  assign(instruction, values);
}

void Machine::editSequence(const Instruction &instruction) {
  uint32_t from = instruction.inputs[0], to = instruction.outputs[0];
  int64_t count = std::ssize(registers[from].tensors),
          last = count - (instruction.op != FlowOp::Insert);
  int64_t given = instruction.sizes.empty() ? last : sizesOf(instruction).front();
  int64_t position = given < 0 ? given + count : given;
  if (position < 0 || position > last)
    fail(ONNXC_INVALID_ARGUMENT, "node {:?} got the position {} in a sequence of {} tensors",
         instruction.node, given, count);
  if (instruction.op == FlowOp::Take) {
    registers[to] = {{registers[from].tensors[position]}};
    return;
  }
  Slot inserted = instruction.op == FlowOp::Insert ? tensorIn(instruction.inputs[1]) : Slot();
  std::vector<Slot> &tensors = (registers[to] = registers[from]).tensors;
  if (instruction.op == FlowOp::Insert)
    tensors.insert(tensors.begin() + position, std::move(inserted));
  else
    tensors.erase(tensors.begin() + position);
}

Machine::Slot Machine::join(const Instruction &instruction) {
  const std::vector<Slot> &parts = registers[instruction.inputs[0]].tensors;
  if (parts.empty())
    return {.shape = sizesOf(instruction)};
  int64_t axis = instruction.number;
  Slot whole;
  for (const Slot &part : parts) {
    format::Shape shape = part.shape;
    if (instruction.op == FlowOp::Stack && axis <= std::ssize(shape))
      shape.insert(shape.begin() + axis, 1);
    bool isFirst = &part == parts.data(), hasAxis = axis < std::ssize(shape);
    int64_t length = hasAxis ? std::exchange(shape[axis], isFirst ? 0 : whole.shape[axis]) : 0;
    if (!hasAxis || (!isFirst && shape != whole.shape))
      fail(ONNXC_INVALID_ARGUMENT,
           "node {:?} cannot join tensors of the shapes {} and {} along axis {}", instruction.node,
           parts.front().shape, part.shape, axis);
    whole.shape = shape;
    whole.shape[axis] += length;
    whole.bytes += part.bytes;
  }
  whole.data = pool.take(whole.bytes);
  size_t rows = std::accumulate(whole.shape.begin(), whole.shape.begin() + axis, size_t{1},
                                std::multiplies());
  std::byte *next = whole.data.get();
  for (const Slot &part : parts) {
    if (part.bytes == 0 || rows == 0)
      continue;
    backend.enqueueCopy(next, whole.bytes / rows, part.data.get(), part.bytes / rows, rows, stream);
    next += part.bytes / rows;
    ++launches;
  }
  return whole;
}

} // namespace onnxc::runtime
