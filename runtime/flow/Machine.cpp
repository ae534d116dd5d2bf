#include "runtime/flow/Machine.h"

#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>
#include <numeric>

namespace onnxc::runtime {
using format::FlowOp;

Machine::Machine(const Backend &backend, std::deque<Runner> &runners)
    : pool(backend), backend(backend), model(backend.model), runners(runners),
      variables(model.num_variables) {}

Recorder &Machine::recorder() {
  if (!recording)
    recording = backend.createRecorder();
  return *recording;
}

void Machine::seed(int64_t value) {
  std::ranges::fill(variables, 0);
  if (!variables.empty())
    variables.front() = value;
  if (!state)
    return;
  for (const Runner &runner : runners)
    runner.executor->finish();
  writeState();
}

void Machine::writeState() {
  std::vector<int64_t> words(variables.size() * kTensorAlignment / sizeof(int64_t));
  words.front() = variables.front();
  backend.copy(state.get(), words.data(), std::span(words).size_bytes());
}

Machine::Slot Machine::stateOf(uint32_t variable) {
  if (!state) {
    state = {static_cast<std::byte *>(backend.allocate(variables.size() * kTensorAlignment)),
             [this](std::byte *data) { backend.free(data); }};
    writeState();
  }
  return {{state, state.get() + variable * kTensorAlignment}, {1}, sizeof(int64_t)};
}

Machine::Slot Machine::allocate(format::Shape shape, int64_t bytes) {
  if (bytes < 0)
    fail(ONNXC_INVALID_ARGUMENT, "a tensor of shape {} is too large", shape);
  return {pool.take(bytes), std::move(shape), static_cast<uint64_t>(bytes)};
}

std::vector<Machine::Register> Machine::allocateLike(std::vector<Register> others) {
  for (Register &other : others)
    for (Slot &slot : other.tensors)
      slot.data = pool.take(slot.bytes);
  return others;
}

void Machine::copy(std::byte *to, size_t pitch, const Slot &from, size_t rows) {
  if (from.bytes == 0 || rows == 0)
    return;
  if (mode != Mode::Warm)
    backend.enqueueCopy(to, pitch, from.data.get(), from.bytes / rows, rows, stream);
  ++launches;
}

onnxc_tensor Machine::describe(Slot &slot, format::ElementType type) const {
  return {.data = slot.data.get(),
          .device = backend.device(),
          .ndim = static_cast<int32_t>(slot.shape.size()),
          .dtype = dlpackType(type),
          .shape = slot.shape.data()};
}

void Machine::bindShapes(Tensors given) {
  checkSignature(model.inputs, given, "input");
  binding = bindSizes(model, given);
  inputs.clear();
  for (size_t i = 0; i < given.size(); ++i) {
    const format::Shape &shape = binding.inputShapes[i];
    inputs.push_back(
        {{{nullptr, shape, static_cast<uint64_t>(format::bytesOf(model.inputs[i]->type, shape))}}});
  }
}

void Machine::bind(std::span<const onnxc_value> given) {
  std::vector<onnxc_tensor> plain(given.size());
  for (size_t i = 0; i < std::min(given.size(), model.inputs.size()); ++i) {
    const format::TensorT &declared = *model.inputs[i];
    const onnxc_value &value = given[i];
    if (value.is_absent ? !declared.is_optional || value.count > 0
                        : !declared.is_sequence && value.count != 1)
      fail(ONNXC_INVALID_ARGUMENT, "input \"{}\" is no {}", declared.name,
           value.is_absent ? "optional, or has tensors but is absent"
                           : "sequence, so it needs one tensor");
    if (value.count > 0 && !value.tensors)
      fail(ONNXC_INVALID_ARGUMENT, "input \"{}\" has null tensors", declared.name);
    plain[i] = declared.is_sequence || declared.is_optional
                   ? onnxc_tensor{.dtype = dlpackType(declared.type)}
                   : *value.tensors;
  }
  bindShapes(plain);
  for (size_t i = 0; i < given.size(); ++i) {
    const format::TensorT &declared = *model.inputs[i];
    inputs[i] = {.isAbsent = given[i].is_absent != 0};
    for (const onnxc_tensor &tensor : std::span(given[i].tensors, given[i].count)) {
      std::byte *data = checkedElement(declared, tensor, backend.device(), "input");
      format::Shape shape(tensor.shape, tensor.shape + tensor.ndim);
      inputs[i].tensors.push_back({{std::shared_ptr<void>(), data},
                                   shape,
                                   static_cast<uint64_t>(format::bytesOf(declared.type, shape))});
    }
  }
}

std::vector<Machine::Register> Machine::walk(Mode how, const std::vector<Register> &from,
                                             onnxc_stream on, const Observer &watcher,
                                             uint64_t mostLaunches) {
  registers = from;
  registers.resize(std::max<size_t>(model.num_registers, from.size() + model.outputs.size()));
  sizesAreStale = true;
  mode = how;
  stream = on;
  observer = watcher;
  launches = 0;
  launchLimit = mostLaunches;

  Instruction whole;
  if (model.flow.empty()) {
    for (uint32_t i = 0; i < from.size() + model.outputs.size(); ++i)
      (i < from.size() ? whole.inputs : whole.outputs).push_back(i);
    call(whole);
  } else {
    walk(0, model.flow.size() - 1);
  }

  std::vector<Register> results;
  for (uint32_t index : model.flow.empty() ? whole.outputs : model.flow.back()->inputs) {
    // What came in as it goes out is the caller's, or an earlier result.
    for (Slot &slot : results.emplace_back(registers[index]).tensors) {
      if (slot.data && slot.data.use_count() == 0) {
        std::shared_ptr<std::byte> own = pool.take(slot.bytes);
        copy(own.get(), 0, slot);
        slot.data = own;
      }
    }
  }
  registers.clear();
  return results;
}

void Machine::walk(size_t next, size_t end) {
  while (next < end) {
    const Instruction &instruction = *model.flow[next];
    for (uint32_t dead : instruction.dead)
      registers[dead] = {};
    if (launches > launchLimit)
      fail(ONNXC_INVALID_ARGUMENT, "the run has more than {} calls", launchLimit);
    if (instruction.op == FlowOp::If || instruction.op == FlowOp::While) {
      next = steer(next);
    } else if (instruction.op == FlowOp::JumpUnless) {
      next = sizesOf(instruction).front() == 0 ? instruction.number : next + 1;
    } else {
      execute(instruction);
      ++next;
    }
  }
}

size_t Machine::steer(size_t position) {
  const Instruction &instruction = *model.flow[position];
  auto other = static_cast<size_t>(instruction.number);
  if (mode == Mode::Run) {
    bool holds = std::ranges::all_of(instruction.inputs, [&](uint32_t flag) {
      return fetch(tensorIn(flag), stream).at(0) != 0;
    });
    return holds ? position + 1 : other;
  }
  // The flags stay in their memory until the end of the region.
  std::vector<Slot> flags;
  std::vector<const std::byte *> addresses;
  for (uint32_t flag : instruction.inputs)
    addresses.push_back(flags.emplace_back(tensorIn(flag)).data.get());
  auto region = [&](size_t first, size_t end) -> Recorder::Work {
    return [=, this](onnxc_stream inner) {
      onnxc_stream outer = std::exchange(stream, inner);
      walk(first, end);
      stream = outer;
    };
  };
  bool isLoop = instruction.op == FlowOp::While;
  size_t end = isLoop ? other : model.flow[other - 1]->number;
  Recorder::Work first = region(position + 1, other - 1), second = region(other, end);
  if (mode == Mode::Warm)
    first(stream), second(stream);
  else if (isLoop)
    recorder().loop(stream, addresses, first);
  else
    recorder().branch(stream, addresses, first, second);
  ++launches;
  return end;
}

std::vector<int64_t> Machine::fetch(const Slot &slot, onnxc_stream on) const {
  std::vector<int64_t> elements(slot.bytes / sizeof(int64_t));
  backend.enqueueCopy(elements.data(), 0, slot.data.get(), std::span(elements).size_bytes(), 1, on);
  backend.synchronize(on);
  reportFaults(runners);
  return elements;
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
      moved.push_back({registers[index].tensors, registers[index].isAbsent});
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
  case FlowOp::Reserve: {
    format::Shape shape = sizesOf(instruction), bytes = shape;
    bytes.push_back(instruction.number);
    registers[out[0]] = {{allocate(shape, format::bytesOf(format::ElementType::U8, bytes))}};
    registers[out[0]].isReserved = true;
    return;
  }
  case FlowOp::State:
    registers[out[0]] = {.tensors = {stateOf(instruction.variables[0])}, .isReserved = true};
    return;
  case FlowOp::Fail:
    if (mode == Mode::Run) {
      // A fault of the kernels before it may be why the run came here.
      backend.synchronize(stream);
      reportFaults(runners);
    }
    fail(ONNXC_FAULT, "node {:?}: {}", instruction.node, instruction.message);
  default:
    return editSequence(instruction);
  }
}

/// Only the first input's shape says anything new about a segment's sizes.
static std::vector<int64_t> boundsFor(const format::ModelT &segment, const format::Shape &passed) {
  auto isBounded = [](const auto &tensor) { return tensor->is_bounded; };
  if (std::ranges::none_of(segment.inputs, isBounded))
    return {};
  std::vector<format::Shape> shapes = {passed};
  for (const auto &input : std::span(segment.inputs).subspan(1))
    shapes.emplace_back(input->dims.size() + 1);
  try {
    return format::evaluateSizes(segment, shapes);
  } catch (const format::Error &error) {
    fail(ONNXC_INVALID_ARGUMENT, "the inputs are too large: {}", error.what());
  }
}

void Machine::call(const Instruction &instruction) {
  Runner &runner = runners[instruction.number];
  const format::ModelT &segment = runner.backend.model;
  std::vector<Slot> given, made;
  if (format::Shape sizes = sizesOf(instruction); !sizes.empty()) {
    if (sizes.size() != segment.inputs.front()->dims.size())
      fail(ONNXC_BAD_FILE, "the model passes the wrong sizes to its segment {}",
           instruction.number);
    given.push_back({.shape = sizes});
  }
  std::vector<int64_t> bounds =
      given.empty() ? std::vector<int64_t>() : boundsFor(segment, given.front().shape);
  for (uint32_t index : instruction.inputs) {
    const format::TensorT &declared = *segment.inputs[given.size()];
    Slot &slot = given.emplace_back(tensorIn(index));
    if (declared.is_bounded)
      slot.shape = format::roomOf(declared, bounds);
    int64_t bytes = format::bytesOf(declared.type, slot.shape);
    if (std::cmp_less_equal(bytes, slot.bytes))
      continue;
    if (!declared.is_bounded)
      fail(ONNXC_BAD_FILE, "the model passes too short a tensor to its segment {}",
           instruction.number);
    // Its maker knew a lower bound, and the copy engine may read up to this one.
    Slot longer = allocate(slot.shape, bytes);
    copy(longer.data.get(), 0, slot);
    slot = longer;
  }
  std::vector<onnxc_tensor> in, out;
  for (Slot &slot : given)
    in.push_back(describe(slot, segment.inputs[in.size()]->type));

  const std::shared_ptr<const Binding> &bound = runner.bind(in);
  for (uint32_t index : instruction.outputs) {
    const format::TensorT &declared = *segment.outputs[made.size()];
    format::Shape shape = format::roomOf(declared, bound->sizes);
    made.push_back(registers[index].isReserved
                       ? Slot{tensorIn(index).data, shape}
                       : allocate(shape, format::bytesOf(declared.type, shape)));
  }
  if (mode == Mode::Warm) {
    runner.executor->warm(bound);
    launches += runner.backend.program.steps.size();
  } else {
    for (Slot &slot : made)
      out.push_back(describe(slot, segment.outputs[out.size()]->type));
    const Request &request = model.flow.empty() ? runner.check(in, out) : runner.point(in, out);
    if (observer)
      observer(instruction.number, request);
    if (!runner.backend.program.steps.empty())
      runner.executor->run(request, stream);
    launches += runner.executor->statistics().launches;
  }
  for (size_t i = 0; i < made.size(); ++i)
    if (Register &target = registers[instruction.outputs[i]]; !target.isReserved)
      target = {{std::move(made[i])}};
}

void Machine::read(const Instruction &instruction) {
  bool isSigned = instruction.op == FlowOp::ReadSigned;
  const Slot &slot = tensorIn(instruction.inputs[0]);
  size_t count = instruction.variables.size() / (isSigned ? 2 : 1);
  if (slot.bytes != count * sizeof(int64_t) || count == 0 || mode != Mode::Run)
    fail(ONNXC_INVALID_ARGUMENT, "node {:?} needs {} sizes, but got a tensor of shape {}",
         instruction.node, count, slot.shape);
  std::vector<int64_t> elements = fetch(slot, stream), values;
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
    if (rows == 0)
      break;
    copy(next, whole.bytes / rows, part, rows);
    next += part.bytes / rows;
  }
  return whole;
}

} // namespace onnxc::runtime
