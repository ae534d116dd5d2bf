#include "tools/ort/Piece.h"

#include <fmt/format.h>

namespace onnxc::ort {

void check(onnxc_status status) {
  if (status != ONNXC_OK)
    throw std::runtime_error(onnxc_last_error());
}

Piece::Piece(const std::filesystem::path &binary, int device) {
  onnxc_model *loaded = nullptr;
  check(onnxc_model_load(binary.c_str(), device, &loaded));
  model.reset(loaded, onnxc_model_destroy);
  onnxc_context *created = nullptr;
  check(onnxc_context_create(loaded, &created));
  context.reset(created, onnxc_context_destroy);
  buffers.resize(onnxc_model_describe(loaded)->num_inputs);
}

void *Piece::upload(Ort::ConstValue value, Buffer &buffer) const {
  size_t bytes = value.GetTensorSizeInBytes();
  if (bytes > buffer.bytes) {
    void *data = nullptr;
    check(onnxc_allocate(model.get(), bytes, &data));
    buffer = {{data, [owner = model](void *held) { onnxc_free(owner.get(), held); }}, bytes};
  }
  check(onnxc_copy_to_device(model.get(), buffer.data.get(), value.GetTensorRawData(), bytes));
  return buffer.data.get();
}

std::vector<std::string> Piece::run(Ort::KernelContext call) {
  std::scoped_lock lock(mutex);
  const onnxc_model_info &info = *onnxc_model_describe(model.get());
  std::vector<std::vector<int64_t>> shapes(info.num_inputs);
  std::vector<onnxc_tensor> tensors(info.num_inputs);
  std::vector<onnxc_value> inputs;
  for (size_t i = 0; i < info.num_inputs; ++i) {
    Ort::ConstValue value = call.GetInput(i);
    shapes[i] = value.GetTensorTypeAndShapeInfo().GetShape();
    tensors[i] = {upload(value, buffers[i]), info.device, static_cast<int32_t>(shapes[i].size()),
                  info.inputs[i].dtype, shapes[i].data()};
    inputs.push_back({&tensors[i], 1});
  }

  const onnxc_value *outputs = nullptr;
  check(onnxc_run_values(context.get(), inputs.data(), inputs.size(), &outputs, nullptr));
  for (size_t i = 0; i < info.num_outputs; ++i) {
    const onnxc_tensor &made = *outputs[i].tensors;
    Ort::UnownedValue value = call.GetOutput(i, made.shape, made.ndim);
    size_t bytes = value.GetTensorSizeInBytes();
    if (bytes != (value.GetTensorTypeAndShapeInfo().GetElementCount() * made.dtype.bits + 7) / 8)
      throw std::runtime_error(
          fmt::format("ONNX Runtime expects another type for {:?}", info.outputs[i].name));
    check(onnxc_copy_to_host(model.get(), value.GetTensorMutableRawData(), made.data, bytes));
  }

  std::vector<std::string> warnings;
  while (const char *warning = onnxc_context_next_warning(context.get()))
    warnings.emplace_back(warning);
  return warnings;
}

} // namespace onnxc::ort
