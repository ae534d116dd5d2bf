#include "tools/onnxc/Session.h"

#include "tools/onnxc/Terminal.h"

#include <cmath>
#include <llvm/ADT/SmallVectorExtras.h>
#include <numeric>

namespace onnxc::cli {

static void check(onnxc_status status) {
  if (status != ONNXC_OK)
    throw Error("{}", onnxc_last_error());
}

std::string targetToRunOn(std::optional<int> device) {
  onnxc_gpu_info gpu;
  onnxc_status status = onnxc_gpu_describe(device.value_or(ONNXC_DEFAULT_DEVICE), &gpu);
  if (status != ONNXC_OK && !device)
    return "host";
  check(status);
  return fmt::format("sm_{}", gpu.sm);
}

Session::Session(const ModelChoice &choice) {
  onnxc_model *loaded = nullptr;
  check(
      onnxc_model_load(choice.path.c_str(), choice.device.value_or(ONNXC_DEFAULT_DEVICE), &loaded));
  model.reset(loaded);
  onnxc_context *created = nullptr;
  check(onnxc_context_create(loaded, &created));
  context.reset(created);
  for (const onnxc_tensor_info &tensor : llvm::concat<const onnxc_tensor_info>(
           inputs(), std::span(info().outputs, info().num_outputs)))
    if (tensor.is_sequence || tensor.is_optional)
      throw Error("{:?} is a sequence or an optional, which only the C and Python APIs pass",
                  tensor.name);
  check(onnxc_context_set(created, ONNXC_SEED, choice.seed));
}

Session::~Session() { release(); }

void Session::release() {
  for (void *data : std::exchange(allocations, {}))
    onnxc_free(model.get(), data);
  in.clear();
  out.clear();
}

void Session::reportWarnings() {
  while (const char *warning = onnxc_context_next_warning(context.get()))
    message("warning: {}", warning);
}

void Session::checkRun(onnxc_status status) {
  if (status != ONNXC_FAULT || faults == Faults::Fail)
    check(status);
  else if (std::exchange(faults, Faults::Ignore) == Faults::Warn)
    message("warning: the made-up inputs do not suit {}", onnxc_last_error());
}

std::optional<onnxc_gpu_info> Session::gpu() const {
  if (info().device.device_type == kDLCPU)
    return std::nullopt;
  onnxc_gpu_info gpu;
  check(onnxc_gpu_describe(info().device.device_id, &gpu));
  return gpu;
}

onnxc_tensor Session::describe(const ElementType &type, Shape &shape) const {
  return {.device = info().device,
          .ndim = static_cast<int32_t>(shape.size()),
          .dtype = type.dlpack,
          .shape = shape.data()};
}

void Session::bind(std::span<const Tensor> tensors) {
  release();
  inputShapes.assign(tensors.size(), {});
  for (auto [tensor, shape] : llvm::zip_equal(tensors, inputShapes)) {
    shape = tensor.shape;
    in.push_back(describe(*tensor.type, shape));
  }
  if (dependsOnData())
    return upload(tensors);
  std::vector<int64_t *> extents;
  outputShapes.assign(info().num_outputs, {});
  for (auto [index, shape] : llvm::enumerate(outputShapes)) {
    shape.resize(info().outputs[index].ndim);
    out.push_back(describe(ElementType::of(info().outputs[index].dtype), shape));
    extents.push_back(shape.data());
  }
  check(onnxc_output_shapes(model.get(), in.data(), in.size(), extents.data(), extents.size()));

  for (auto [shape, device] : llvm::zip_equal(outputShapes, out))
    device.data = allocate(Tensor::packedBytesFor(ElementType::of(device.dtype), shape));
  upload(tensors);
}

bool Session::dependsOnData() const {
  return llvm::any_of(std::span(info().outputs, info().num_outputs),
                      std::mem_fn(&onnxc_tensor_info::depends_on_data));
}

void Session::upload(std::span<const Tensor> tensors) {
  inputStrides.assign(tensors.size(), {});
  for (auto [index, tensor, device] : llvm::enumerate(tensors, in)) {
    if (inputs()[index].shared_with >= 0) {
      uploadIntoOutput(index, tensor);
    } else if (!tensor.bytes.empty()) {
      std::vector<std::byte> packed = tensor.packed();
      device.data = allocate(packed.size());
      check(onnxc_copy_to_device(model.get(), device.data, packed.data(), packed.size()));
    }
  }
}

void *Session::allocate(size_t bytes) {
  check(onnxc_allocate(model.get(), bytes, &allocations.emplace_back()));
  return allocations.back();
}

void Session::uploadIntoOutput(size_t input, const Tensor &tensor) {
  const onnxc_tensor_info &declared = inputs()[input];
  const Shape &room = outputShapes[declared.shared_with];
  Shape &strides = inputStrides[input] = Shape(room.size());
  std::exclusive_scan(room.rbegin(), room.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  in[input].strides = strides.data();
  in[input].data = out[declared.shared_with].data;

  Tensor whole = Tensor::zeros(*tensor.type, room);
  size_t rows =
      std::reduce(room.begin(), room.begin() + declared.shared_axis, int64_t{1}, std::multiplies());
  for (size_t row = 0; row < rows; ++row)
    std::copy_n(tensor.bytes.data() + tensor.bytes.size() / rows * row, tensor.bytes.size() / rows,
                whole.bytes.data() + whole.bytes.size() / rows * row);
  if (!whole.bytes.empty())
    check(
        onnxc_copy_to_device(model.get(), in[input].data, whole.bytes.data(), whole.bytes.size()));
}

void Session::run() {
  if (dependsOnData()) {
    auto values =
        llvm::map_to_vector(in, [](const onnxc_tensor &tensor) { return onnxc_value{&tensor, 1}; });
    const onnxc_value *results = nullptr;
    checkRun(onnxc_run_values(context.get(), values.data(), values.size(), &results, nullptr));
    out.clear();
    for (const onnxc_value &result : std::span(results, results ? info().num_outputs : 0))
      out.push_back(*result.tensors);
  } else {
    checkRun(onnxc_run(context.get(), in.data(), in.size(), out.data(), out.size(), nullptr));
  }
  reportWarnings();
  checkRun(onnxc_synchronize(model.get(), nullptr));
}

Tensor Session::download(size_t output) const {
  const onnxc_tensor &device = out.at(output);
  const ElementType &type = ElementType::of(device.dtype);
  Shape shape(device.shape, device.shape + device.ndim);
  std::vector<std::byte> packed(Tensor::packedBytesFor(type, shape));
  check(onnxc_copy_to_host(model.get(), packed.data(), device.data, packed.size()));
  Tensor tensor = Tensor::unpack(type, shape, packed);
  tensor.name = info().outputs[output].name;
  return tensor;
}

std::vector<Tensor> Session::downloadOutputs() const {
  std::vector<Tensor> tensors;
  for (size_t output : llvm::seq(out.size()))
    tensors.push_back(download(output));
  return tensors;
}

std::vector<double> Session::time(size_t runsPerSample, size_t samples) {
  std::vector<double> ms(samples, NAN);
  onnxc_status status = onnxc_time(context.get(), in.data(), in.size(), out.data(), out.size(),
                                   runsPerSample, ms.data(), ms.size());
  std::isnan(ms.back()) ? check(status) : checkRun(status);
  return ms;
}

std::vector<onnxc_step_profile> Session::profile() {
  std::vector<onnxc_step_profile> steps(info().num_steps);
  checkRun(onnxc_profile(context.get(), in.data(), in.size(), out.data(), out.size(), steps.data(),
                         steps.size()));
  return steps;
}

onnxc_statistics Session::statistics() const {
  onnxc_statistics statistics;
  check(onnxc_context_statistics(context.get(), &statistics));
  return statistics;
}

} // namespace onnxc::cli
