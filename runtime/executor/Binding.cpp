#include "runtime/executor/Binding.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Faults.h"
#include "runtime/executor/Overlaps.h"

#include <algorithm>
#include <fmt/ranges.h>
#include <map>

namespace onnxc::runtime {
namespace {

using format::ElementType;

std::span<const int64_t> shapeOf(const onnxc_tensor &tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

std::string describe(DLDataType dtype) {
  for (ElementType type : format::EnumValuesElementType())
    if (dlpackType(type) == dtype)
      return format::nameOf(type);
  return fmt::format("DLPack code {} with {} bits and {} lanes", dtype.code, dtype.bits,
                     dtype.lanes);
}

std::string describe(DLDevice device) {
  if (device.device_type == kDLCPU)
    return "the CPU";
  if (device.device_type == kDLCUDA)
    return fmt::format("GPU {}", device.device_id);
  return fmt::format("a device of DLPack type {}", static_cast<int>(device.device_type));
}

void checkShape(const format::TensorT &declared, const onnxc_tensor &given, Sizes sizes,
                const char *role) {
  for (size_t i = 0; i < declared.dims.size(); ++i) {
    int64_t expected = sizes[declared.dims[i]];
    if (given.shape[i] == expected)
      continue;
    std::string value = std::to_string(expected);
    const std::string &name = declared.dim_names[i];
    fail(ONNXC_INVALID_ARGUMENT,
         "{} \"{}\" has shape [{}], but the model needs [{}]: dimension {} must be {}", role,
         declared.name, fmt::join(shapeOf(given), ", "), fmt::join(declared.dim_names, ", "), i,
         name == value ? value : fmt::format("{} = {}", name, value));
  }
}

/// Two dimensions of one name that differ are the likely cause of a requirement's failure.
std::string brokenName(const format::ModelT &model, const format::RequirementT &requirement,
                       Sizes sizes) {
  std::map<std::string_view, int64_t> firsts;
  for (const auto &input : model.inputs) {
    for (size_t axis = 0; axis < input->dims.size(); ++axis) {
      uint32_t size = input->dims[axis];
      if (std::ranges::none_of(requirement.mentions,
                               [&](const auto &mention) { return mention->size == size; }))
        continue;
      auto [name, first] = *firsts.try_emplace(input->dim_names[axis], sizes[size]).first;
      if (first != sizes[size])
        return fmt::format("; by the names of input \"{}\", dimension {} must be {} = {}",
                           input->name, axis, name, first);
    }
  }
  return "";
}

void checkRequirement(const format::ModelT &model, const format::RequirementT &requirement,
                      Sizes sizes) {
  if (sizes[requirement.condition] != 0)
    return;
  std::vector<std::string> values;
  for (const auto &mention : requirement.mentions)
    values.push_back(fmt::format("{} = {}", mention->name, sizes[mention->size]));
  fail(ONNXC_INVALID_ARGUMENT, "the inputs' shapes do not fit the model: {}{}{}{}",
       requirement.message, values.empty() ? "" : "; here ", fmt::join(values, ", "),
       brokenName(model, requirement, sizes));
}

/// -1 if a dimension is negative or the product overflows.
int64_t bytesOf(const format::TensorT &tensor, Sizes sizes) {
  return format::bytesOf(tensor.type, format::roomOf(tensor, sizes));
}

bool isDense(const onnxc_tensor &tensor, const format::Shape &room) {
  if (!tensor.strides)
    return std::ranges::equal(room, shapeOf(tensor));
  int64_t expected = 1;
  for (int i = tensor.ndim - 1; i >= 0; expected *= room[i--])
    if (tensor.shape[i] > 1 && tensor.strides[i] != expected)
      return false;
  return true;
}

/// Of a buffer that the input shares, along the axis that grows.
int64_t capacityOf(const format::TensorT &declared, const onnxc_tensor &input) {
  uint32_t axis = declared.sharing->axis;
  int64_t inner = 1;
  for (int64_t dim : shapeOf(input).subspan(axis + 1))
    if (__builtin_mul_overflow(inner, dim, &inner))
      return 0;
  // An axis of size 1 may have any stride, so the nearest longer one decides.
  int before = static_cast<int>(axis) - 1;
  for (int longer = before; longer >= 0 && input.shape[before] == 1; --longer)
    before = input.shape[longer] == 1 ? before : longer;
  return input.strides && before >= 0 && inner > 0 ? input.strides[before] / inner
                                                   : input.shape[axis];
}

} // namespace

bool Binding::hasShapesOf(const format::ModelT &model, Tensors inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!std::ranges::equal(std::span(inputShapes[i]).first(inputs[i].ndim), shapeOf(inputs[i])) ||
        (model.inputs[i]->sharing &&
         inputShapes[i].back() != capacityOf(*model.inputs[i], inputs[i])))
      return false;
  return true;
}

DLDataType dlpackType(ElementType type) {
  constexpr DLDataTypeCode kCodes[] = {kDLBool,
                                       kDLInt,
                                       kDLInt,
                                       kDLInt,
                                       kDLInt,
                                       kDLUInt,
                                       kDLUInt,
                                       kDLUInt,
                                       kDLUInt,
                                       kDLFloat,
                                       kDLBfloat,
                                       kDLFloat,
                                       kDLFloat,
                                       kDLFloat8_e4m3fn,
                                       kDLFloat8_e4m3fnuz,
                                       kDLFloat8_e5m2,
                                       kDLFloat8_e5m2fnuz,
                                       kDLFloat8_e8m0fnu,
                                       kDLFloat4_e2m1fn,
                                       kDLInt,
                                       kDLUInt,
                                       kDLInt,
                                       kDLUInt};
  return {static_cast<uint8_t>(kCodes[static_cast<size_t>(type)]),
          static_cast<uint8_t>(format::bitsOf(type)), 1};
}

void checkSignature(const std::vector<std::unique_ptr<format::TensorT>> &declared, Tensors given,
                    const char *role) {
  if (given.size() != declared.size()) {
    std::vector<std::string> names;
    for (const auto &tensor : declared)
      names.push_back(tensor->name);
    fail(ONNXC_INVALID_ARGUMENT, "the model has {} {}{} {}, but got {}", names.size(), role,
         names.size() == 1 ? "" : "s", names, given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const format::TensorT &wanted = *declared[i];
    if (given[i].dtype != dlpackType(wanted.type))
      fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" has type {}, but the model needs {}", role,
           wanted.name, describe(given[i].dtype), format::nameOf(wanted.type));
    if (given[i].ndim != std::ssize(wanted.dims))
      fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" has rank {}, but the model needs shape [{}]", role,
           wanted.name, given[i].ndim, fmt::join(wanted.dim_names, ", "));
    if (given[i].ndim > 0 && !given[i].shape)
      fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" has a null shape", role, wanted.name);
  }
}

Binding bindSizes(const format::ModelT &model, Tensors inputs) {
  Binding binding;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::span<const int64_t> shape = shapeOf(inputs[i]);
    if (std::ranges::any_of(shape, [](int64_t dim) { return dim < 0; }))
      fail(ONNXC_INVALID_ARGUMENT, "input \"{}\" has shape [{}], with a negative dimension",
           model.inputs[i]->name, fmt::join(shape, ", "));
    binding.inputShapes.emplace_back(shape.begin(), shape.end());
    if (model.inputs[i]->sharing)
      binding.inputShapes.back().push_back(capacityOf(*model.inputs[i], inputs[i]));
  }
  try {
    binding.sizes = format::evaluateSizes(model, binding.inputShapes);
  } catch (const format::Error &error) {
    fail(ONNXC_INVALID_ARGUMENT, "the inputs' shapes {} are too large: {}", binding.inputShapes,
         error.what());
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    checkShape(*model.inputs[i], inputs[i], binding.sizes, "input");
  for (const auto &requirement : model.requirements)
    checkRequirement(model, *requirement, binding.sizes);
  for (const auto *tensors : {&model.inputs, &model.outputs})
    for (const auto &tensor : *tensors)
      if (bytesOf(*tensor, binding.sizes) < 0)
        fail(ONNXC_INVALID_ARGUMENT,
             "the inputs' shapes {} give \"{}\" a negative or overflowing size",
             binding.inputShapes, tensor->name);
  return binding;
}

std::vector<format::Shape> outputShapesOf(const format::ModelT &model, Sizes sizes) {
  std::vector<format::Shape> shapes;
  for (const auto &output : model.outputs) {
    format::Shape &shape = shapes.emplace_back();
    for (uint32_t size : output->dims)
      shape.push_back(sizes[size]);
  }
  return shapes;
}

static std::byte *checkedPointer(const format::TensorT &declared, const onnxc_tensor &given,
                                 const format::Shape &room, DLDevice device, const char *role) {
  if (!isDense(given, room))
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" is not dense and row-major", role, declared.name);
  if (given.device.device_type != device.device_type || given.device.device_id != device.device_id)
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" is on {}, but the model is on {}", role, declared.name,
         describe(given.device), describe(device));
  if (!given.data)
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" has a null pointer", role, declared.name);
  std::byte *data = static_cast<std::byte *>(given.data) + given.byte_offset;
  if (reinterpret_cast<uintptr_t>(data) % kTensorAlignment != 0)
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" is misaligned: it must start at a multiple of {} bytes",
         role, declared.name, kTensorAlignment);
  return data;
}

std::byte *checkedElement(const format::TensorT &declared, const onnxc_tensor &given,
                          DLDevice device, const char *role) {
  if (given.dtype != dlpackType(declared.type))
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" holds a tensor of type {}, but the model needs {}",
         role, declared.name, describe(given.dtype), format::nameOf(declared.type));
  int64_t bytes = given.ndim < 0 || (given.ndim > 0 && !given.shape)
                      ? -1
                      : format::bytesOf(declared.type, shapeOf(given));
  if (bytes < 0)
    fail(ONNXC_INVALID_ARGUMENT, "{} \"{}\" holds a tensor without a valid shape", role,
         declared.name);
  return bytes == 0 ? nullptr
                    : checkedPointer(declared, given, {given.shape, given.shape + given.ndim},
                                     device, role);
}

static std::byte *checkedData(const format::TensorT &declared, const onnxc_tensor &given,
                              Sizes sizes, DLDevice device, const char *role) {
  checkShape(declared, given, sizes, role);
  if (bytesOf(declared, sizes) == 0)
    return nullptr;
  format::Shape room = format::roomOf(declared, sizes);
  if (const format::SharingT *sharing = declared.sharing.get();
      sharing && (room[sharing->axis] < given.shape[sharing->axis] || !isDense(given, room)))
    fail(
        ONNXC_INVALID_ARGUMENT,
        "{} \"{}\" of shape [{}] must lie at the start of a row-major buffer of shape [{}], as the "
        "strides of the shared inputs say",
        role, declared.name, fmt::join(shapeOf(given), ", "), fmt::join(room, ", "));
  return checkedPointer(declared, given, room, device, role);
}

void checkTensors(const format::ModelT &model, Sizes sizes, DLDevice device, Tensors inputs,
                  Tensors outputs, Pointers &pointers) {
  checkSignature(model.outputs, outputs, "output");
  pointers.inputs.resize(inputs.size());
  pointers.outputs.resize(outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    pointers.inputs[i] = checkedData(*model.inputs[i], inputs[i], sizes, device, "input");
  for (size_t i = 0; i < outputs.size(); ++i)
    pointers.outputs[i] = checkedData(*model.outputs[i], outputs[i], sizes, device, "output");
  checkOverlaps(model, sizes, pointers);
}

void checkBuffers(const format::ModelT &model, const format::ProgramT &program, Sizes sizes,
                  uint64_t weightBytes) {
  if (sizes[program.arena_bytes] < 0)
    fail(ONNXC_BAD_FILE, "the model's arena has a negative size");
  auto room = [&](const format::BufferT &buffer) -> int64_t {
    switch (buffer.space) {
    case format::Space::Input:
      return bytesOf(*model.inputs[buffer.index], sizes);
    case format::Space::Output:
      return bytesOf(*model.outputs[buffer.index], sizes);
    case format::Space::Weights:
      return static_cast<int64_t>(weightBytes);
    case format::Space::Faults:
      return static_cast<int64_t>(program.checks.size() * sizeof(FaultRecord));
    default:
      return sizes[program.arena_bytes];
    }
  };
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    const format::BufferT &buffer = *program.buffers[i];
    int64_t offset = offsetOf(buffer, sizes);
    if (offset < 0 || sizes[buffer.bytes] < 0 || sizes[buffer.bytes] > room(buffer) - offset)
      fail(ONNXC_BAD_FILE, "the model's buffer {} ({} bytes at {}) lies outside its {} bytes", i,
           sizes[buffer.bytes], offset, room(buffer));
  }
}

} // namespace onnxc::runtime
