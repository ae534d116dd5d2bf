#include "tools/python/Exchange.h"

#include "tools/python/Errors.h"

#include <bit>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace onnxc::python {

static constexpr uintptr_t kAlignment = 16;

bool isDense(const onnxc_tensor &tensor) {
  int64_t step = 1;
  for (int32_t axis = tensor.ndim - 1; tensor.strides && axis >= 0; step *= tensor.shape[axis--])
    if (step > 0 && tensor.shape[axis] > 1 && tensor.strides[axis] != step)
      return false;
  return true;
}

Exchange::Exchange(nb::type_object type, nb::tuple makers)
    : type(std::move(type)), makers(std::move(makers)),
      api(static_cast<const DLPackExchangeAPI *>(
          nb::cast<nb::capsule>(this->type.attr("__dlpack_c_exchange_api__"))
              .data("dlpack_exchange_api"))) {
  if (api->header.version.major != DLPACK_MAJOR_VERSION || !api->dltensor_from_py_object_no_sync)
    throw Error("the library's version of DLPack is not supported");
}

onnxc_tensor Exchange::describe(nb::handle tensor) const {
  onnxc_tensor described{};
  if (api->dltensor_from_py_object_no_sync(tensor.ptr(), &described) != 0)
    throw nb::python_error();
  return described;
}

nb::bytes Exchange::layoutsOf(const nb::tuple &tensors) const {
  constexpr size_t kUsualWords = 8;
  std::vector<int64_t> words;
  words.reserve(tensors.size() * kUsualWords);
  for (nb::handle each : tensors) {
    onnxc_tensor tensor = describe(each);
    words.push_back(std::bit_cast<int64_t>(static_cast<char *>(tensor.data) + tensor.byte_offset));
    words.push_back(tensor.ndim << 16 | tensor.dtype.code << 8 | tensor.dtype.bits);
    for (int32_t axis = 0; axis < tensor.ndim; ++axis) {
      words.push_back(tensor.shape[axis]);
      words.push_back(tensor.strides ? tensor.strides[axis] : -1);
    }
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

nb::tuple Exchange::outputShapesFor(const onnxc_model *model,
                                    const std::vector<onnxc_tensor> &inputs) {
  std::vector<int64_t> sizes;
  sizes.reserve(lastSizes.size());
  for (const onnxc_tensor &input : inputs) {
    sizes.push_back(input.ndim);
    sizes.insert(sizes.end(), input.shape, input.shape + input.ndim);
  }
  if (sizes == lastSizes)
    return lastShapes;

  const onnxc_model_info &info = *onnxc_model_describe(model);
  std::vector<std::vector<int64_t>> shapes(info.num_outputs);
  std::vector<int64_t *> rooms;
  for (std::vector<int64_t> &shape : shapes) {
    shape.resize(info.outputs[rooms.size()].ndim);
    rooms.push_back(shape.data());
  }
  check(onnxc_output_shapes(model, inputs.data(), inputs.size(), rooms.data(), rooms.size()));
  lastShapes = nb::tuple(nb::cast(shapes));
  lastSizes = std::move(sizes);
  return lastShapes;
}

nb::object Exchange::run(const onnxc_model *model, onnxc_context *context,
                         const nb::sequence &inputs, onnxc_stream stream) {
  std::vector<onnxc_tensor> in, out;
  // It keeps the tensors, and so their descriptions, alive while the GIL is released.
  nb::tuple held(inputs);
  in.reserve(held.size());
  for (nb::handle input : held) {
    if (!PyObject_TypeCheck(input.ptr(), reinterpret_cast<PyTypeObject *>(type.ptr())))
      return nb::none();
    const onnxc_tensor &tensor = in.emplace_back(describe(input));
    if (!isDense(tensor) ||
        (reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset) % kAlignment != 0)
      return nb::none();
  }
  nb::list results;
  for (nb::tuple shapes = outputShapesFor(model, in); nb::handle shape : shapes) {
    nb::object result = makers[out.size()](shape);
    out.push_back(describe(result));
    results.append(result);
  }
  {
    nb::gil_scoped_release released;
    check(onnxc_run(context, in.data(), in.size(), out.data(), out.size(), stream));
  }
  return std::move(results);
}

} // namespace onnxc::python
