#include "tools/ort/Program.h"

#include <cstring>
#include <fmt/ranges.h>
#include <llvm/ADT/ScopeExit.h>
#include <numeric>

namespace onnxc::ort {
namespace {

constexpr uintptr_t kAlignment = 16;

/// Throws unless each of the model's is among them.
std::vector<size_t> placesOf(std::span<const onnxc_tensor_info> own,
                             const std::vector<std::string> &names) {
  std::vector<size_t> places;
  for (const onnxc_tensor_info &tensor : own) {
    places.push_back(std::ranges::find(names, tensor.name) - names.begin());
    if (places.back() == names.size())
      throw std::runtime_error(
          fmt::format("the compiled model has {:?}, but its node has only {}", tensor.name, names));
  }
  return places;
}

void copy(void *to, int toGpu, const void *from, int fromGpu, size_t bytes, Stream *stream) {
  if (toGpu >= 0 || fromGpu >= 0)
    stream->copy(to, from, bytes, /*toHost=*/toGpu < 0);
  else if (bytes > 0)
    std::memcpy(to, from, bytes);
}

} // namespace

std::span<const int64_t> shapeOf(const OrtValue *value) {
  ONNXTensorElementDataType type{};
  const int64_t *sizes = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
  return {sizes, rank};
}

Program::Program(const std::filesystem::path &binary, int sessionGpu, const Ports &ports) {
  onnxc_model *loaded = nullptr;
  onnxc_status status = onnxc_model_load(binary.c_str(), sessionGpu, &loaded);
  // Only the default device may be the CPU.
  if (status == ONNXC_NO_DEVICE && sessionGpu >= 0)
    status = onnxc_model_load(binary.c_str(), ONNXC_DEFAULT_DEVICE, &loaded);
  check(status);
  model.reset(loaded, onnxc_model_destroy);
  info = onnxc_model_describe(loaded);
  gpu = info->device.device_type == kDLCPU ? -1 : info->device.device_id;
  if (gpu >= 0 && gpu != sessionGpu)
    throw std::runtime_error(fmt::format("the model has no code for GPU {}", sessionGpu));

  std::span outputs(info->outputs, info->num_outputs);
  inputPlaces = placesOf({info->inputs, info->num_inputs}, ports.inputs);
  outputPlaces = placesOf(outputs, ports.outputs);
  if (outputs.size() != ports.outputs.size())
    throw std::runtime_error(
        fmt::format("the compiled model lacks some of its node's outputs {}", ports.outputs));
  dependsOnData = std::ranges::any_of(outputs, &onnxc_tensor_info::depends_on_data);
}

Program::Lane &Program::laneFor(const Stream *stream) {
  std::scoped_lock lock(mutex);
  Lane &lane = lanes[stream ? stream->handle : nullptr];
  if (lane.context)
    return lane;
  onnxc_context *created = nullptr;
  check(onnxc_context_create(model.get(), &created));
  lane.context.reset(created, onnxc_context_destroy);
  // Else the streams would all draw the same random numbers.
  check(onnxc_context_set(created, ONNXC_SEED, std::ssize(lanes) - 1));
  lane.inputShapes.resize(info->num_inputs);
  lane.inputs.resize(info->num_inputs);
  lane.buffers.resize(info->num_inputs);
  lane.outputs.resize(info->num_outputs);
  for (const onnxc_tensor_info &output : std::span(info->outputs, info->num_outputs))
    lane.outputShapes.emplace_back(output.ndim);
  return lane;
}

void Program::bindInputs(Ort::KernelContext call, Lane &lane, Stream *stream) const {
  for (size_t i = 0; i < info->num_inputs; ++i) {
    Ort::ConstValue value = call.GetInput(inputPlaces[i]);
    std::vector<int64_t> &shape = lane.inputShapes[i];
    if (std::span given = shapeOf(value); !std::ranges::equal(given, shape)) {
      shape.assign(given.begin(), given.end());
      lane.knowsOutputShapes = false;
    }
    void *data = const_cast<void *>(value.GetTensorRawData());
    if (gpuOf(value) != gpu || reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
      Buffer &buffer = lane.buffers[i];
      size_t bytes = value.GetTensorSizeInBytes();
      if (bytes > buffer.bytes) {
        void *room = nullptr;
        check(onnxc_allocate(model.get(), bytes, &room));
        buffer = {{room, [owner = model](void *held) { onnxc_free(owner.get(), held); }}, bytes};
      }
      copy(buffer.data.get(), gpu, data, gpuOf(value), bytes, stream);
      data = buffer.data.get();
    }
    lane.inputs[i] = {data, info->device, static_cast<int32_t>(shape.size()), info->inputs[i].dtype,
                      shape.data()};
  }
}

Ort::UnownedValue Program::outputFor(Ort::KernelContext call, size_t index,
                                     const onnxc_tensor &like) const {
  Ort::UnownedValue value = call.GetOutput(outputPlaces[index], like.shape, like.ndim);
  size_t bits = std::accumulate(like.shape, like.shape + like.ndim, size_t{like.dtype.bits},
                                std::multiplies());
  if (value.GetTensorSizeInBytes() != (bits + 7) / 8)
    throw std::runtime_error(
        fmt::format("ONNX Runtime expects another type for {:?}", info->outputs[index].name));
  return value;
}

bool Program::runInPlace(Ort::KernelContext call, Lane &lane, Stream *stream) const {
  if (!lane.knowsOutputShapes) {
    std::vector<int64_t *> rooms;
    rooms.reserve(info->num_outputs);
    for (std::vector<int64_t> &shape : lane.outputShapes)
      rooms.push_back(shape.data());
    check(onnxc_output_shapes(model.get(), lane.inputs.data(), lane.inputs.size(), rooms.data(),
                              rooms.size()));
    lane.knowsOutputShapes = true;
  }
  for (size_t i = 0; i < info->num_outputs; ++i) {
    onnxc_tensor &output = lane.outputs[i];
    output = {nullptr, info->device, info->outputs[i].ndim, info->outputs[i].dtype,
              lane.outputShapes[i].data()};
    Ort::UnownedValue value = outputFor(call, i, output);
    if (gpuOf(value) != gpu)
      return false;
    output.data = value.GetTensorMutableRawData();
  }
  onnxc_status status =
      onnxc_run(lane.context.get(), lane.inputs.data(), lane.inputs.size(), lane.outputs.data(),
                lane.outputs.size(), stream ? stream->handle : nullptr);
  // A bound output may be misaligned, or lie where an input does. Any other cause comes again.
  if (status == ONNXC_INVALID_ARGUMENT)
    return false;
  check(status);
  return true;
}

void Program::runAndCopy(Ort::KernelContext call, Lane &lane, Stream *stream) const {
  std::vector<onnxc_value> inputs;
  inputs.reserve(lane.inputs.size());
  for (const onnxc_tensor &tensor : lane.inputs)
    inputs.push_back({&tensor, 1});
  const onnxc_value *outputs = nullptr;
  check(onnxc_run_values(lane.context.get(), inputs.data(), inputs.size(), &outputs,
                         stream ? stream->handle : nullptr));
  for (size_t i = 0; i < info->num_outputs; ++i) {
    Ort::UnownedValue value = outputFor(call, i, *outputs[i].tensors);
    copy(value.GetTensorMutableRawData(), gpuOf(value), outputs[i].tensors->data, gpu,
         value.GetTensorSizeInBytes(), stream);
  }
}

void Program::run(Ort::KernelContext call, Stream *stream) {
  Lane &lane = laneFor(stream);
  std::scoped_lock lock(lane.mutex);
  // A run that fails may have enqueued some of its work.
  auto noting = llvm::make_scope_exit([&] {
    if (stream)
      stream->noteWork(lane.context);
  });
  bindInputs(call, lane, stream);
  if (dependsOnData || !runInPlace(call, lane, stream))
    runAndCopy(call, lane, stream);
  while (const char *warning = onnxc_context_next_warning(lane.context.get()))
    log(call.GetLogger(), warning);
}

} // namespace onnxc::ort
