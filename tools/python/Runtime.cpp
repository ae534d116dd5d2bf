// The runtime's C API for Python, with ownership and exceptions.
#include "runtime/executor/Failure.h"
#include "tools/python/Capsule.h"
#include "tools/python/Errors.h"
#include "tools/python/Exchange.h"

#include <algorithm>
#include <bit>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <onnxc/runtime.h>
#include <span>

namespace nb = nanobind;
using namespace onnxc::python;

namespace {

using Shape = std::vector<int64_t>;
/// DLPack's code and bits.
using Type = std::pair<uint8_t, uint8_t>;
using Bytes = nb::ndarray<nb::c_contig, nb::device::cpu>;

onnxc_stream toStream(uintptr_t handle) { return std::bit_cast<onnxc_stream>(handle); }

struct Model {
  Model(const std::filesystem::path &path, int device) {
    onnxc_model *loaded = nullptr;
    check(onnxc_model_load(path.c_str(), device, &loaded));
    handle.reset(loaded, onnxc_model_destroy);
  }
  const onnxc_model_info &info() const { return *onnxc_model_describe(handle.get()); }

  std::shared_ptr<onnxc_model> handle;
};

/// A tensor, and whatever keeps its memory alive.
struct Array {
  static Array of(const nb::ndarray<nb::ro> &source) {
    return {std::make_shared<nb::ndarray<nb::ro>>(source),
            const_cast<void *>(source.data()),
            {static_cast<DLDeviceType>(source.device_type()), source.device_id()},
            {source.dtype().code, source.dtype().bits},
            {source.shape_ptr(), source.shape_ptr() + source.ndim()},
            {source.stride_ptr(), source.stride_ptr() + source.ndim()}};
  }

  static Array empty(const Model &model, Shape shape, Type type) {
    Array array{.device = model.info().device, .type = type, .shape = std::move(shape)};
    check(onnxc_allocate(model.handle.get(), array.bytes(), &array.data));
    array.owner = {array.data,
                   [handle = model.handle](void *data) { onnxc_free(handle.get(), data); }};
    return array;
  }

  /// For calls that read only shapes and types.
  static Array withoutData(Shape shape, Type type) {
    return {.type = type, .shape = std::move(shape)};
  }

  static Array emptyOnHost(Shape shape, Type type) {
    constexpr std::align_val_t kAlignment{256};
    Array array{.device = {kDLCPU, 0}, .type = type, .shape = std::move(shape)};
    array.data = operator new(array.bytes(), kAlignment);
    array.owner = {array.data, [=](void *data) { operator delete(data, kAlignment); }};
    return array;
  }

  size_t bytes() const {
    uint64_t bits = type.second;
    for (int64_t size : shape)
      if (size < 0 || __builtin_mul_overflow(bits, size, &bits))
        throw Error("a shape is negative or too large");
    return (bits + 7) / 8;
  }

  void checkHolds(size_t count) const {
    if (count != bytes() || (count > 0 && !isDense(describe())))
      throw Error("only a dense array can be copied, and whole");
  }

  /// A dense array in the same memory, which starts `offset` bytes in.
  Array part(size_t offset, Shape partShape) const {
    checkHolds(bytes());
    Array view{owner, nullptr, device, type, std::move(partShape)};
    if (offset > bytes() || view.bytes() > bytes() - offset)
      throw Error("the part is outside the array");
    view.data = static_cast<std::byte *>(data) + offset;
    return view;
  }

  Array narrowed(size_t axis, int64_t length) const {
    if (axis >= shape.size() || length < 0 || length > shape[axis])
      throw Error("the length is outside the array");
    Array view = *this;
    if (strides.empty()) {
      view.strides.assign(shape.size(), 1);
      for (size_t i = shape.size() - 1; i > 0; --i)
        view.strides[i - 1] = view.strides[i] * shape[i];
    }
    view.shape[axis] = length;
    return view;
  }

  onnxc_tensor describe() const {
    return {data,
            device,
            static_cast<int32_t>(shape.size()),
            {type.first, type.second, 1},
            const_cast<int64_t *>(shape.data()),
            strides.empty() ? nullptr : const_cast<int64_t *>(strides.data())};
  }

  /// With the same strides, and so with whatever lies between its elements.
  Array copied(const Model &model, bool toHost) const {
    int64_t last = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      last += (shape[axis] - 1) * strides[axis];
    Shape span = strides.empty() || bytes() == 0 ? shape : Shape{last + 1};
    Array copy = toHost ? emptyOnHost(span, type) : empty(model, span, type);
    check((toHost ? onnxc_copy_to_host : onnxc_copy_to_device)(model.handle.get(), copy.data, data,
                                                               copy.bytes()));
    copy.shape = shape;
    copy.strides = strides;
    return copy;
  }

  nb::object exported(bool isVersioned, bool isCopy) const {
    return toCapsule(describe(), owner, isVersioned, isCopy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }

  std::shared_ptr<void> owner;
  void *data = nullptr;
  DLDevice device;
  Type type;
  Shape shape, strides;
};

using Arrays = std::vector<Array *>;

std::vector<onnxc_tensor> describe(const Arrays &arrays) {
  std::vector<onnxc_tensor> tensors;
  for (Array *array : arrays)
    tensors.push_back(array ? array->describe() : onnxc_tensor{});
  return tensors;
}

/// `ask` is onnxc_output_shapes or onnxc_output_bounds.
std::vector<Shape> askShapes(auto ask, auto *handle, const Model &model, const Arrays &inputs) {
  std::vector<onnxc_tensor> given = describe(inputs);
  std::vector<Shape> shapes(model.info().num_outputs);
  std::vector<int64_t *> rooms;
  for (Shape &shape : shapes) {
    shape.resize(model.info().outputs[rooms.size()].ndim);
    rooms.push_back(shape.data());
  }
  check(ask(handle, given.data(), given.size(), rooms.data(), rooms.size()));
  return shapes;
}

std::vector<Shape> outputShapes(const Model &model, const Arrays &inputs) {
  return askShapes(onnxc_output_shapes, model.handle.get(), model, inputs);
}

void refit(const Model &model, const std::vector<std::filesystem::path> &files) {
  std::vector<const char *> paths(files.size());
  std::ranges::transform(files, paths.begin(), &std::filesystem::path::c_str);
  check(onnxc_model_refit(model.handle.get(), paths.data(), paths.size()));
}

void refitTensors(const Model &model, const std::vector<std::string> &names,
                  const std::vector<Type> &types, const std::vector<Shape> &shapes,
                  const std::vector<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>> &data) {
  std::vector<Array> arrays;
  std::vector<const char *> texts;
  std::vector<onnxc_tensor> tensors;
  arrays.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    Array &array = arrays.emplace_back(Array{.data = const_cast<void *>(data.at(i).data()),
                                             .device = {kDLCPU, 0},
                                             .type = types.at(i),
                                             .shape = shapes.at(i)});
    array.checkHolds(data[i].nbytes());
    texts.push_back(names[i].c_str());
    tensors.push_back(array.describe());
  }
  check(onnxc_model_refit_tensors(model.handle.get(), texts.data(), tensors.data(), texts.size()));
}

struct Context {
  explicit Context(const Model &model) : model(model) {
    onnxc_context *created = nullptr;
    check(onnxc_context_create(model.handle.get(), &created));
    handle.reset(created, onnxc_context_destroy);
  }

  void run(const Arrays &inputs, const Arrays &outputs, uintptr_t stream) const {
    std::vector<onnxc_tensor> in = describe(inputs), out = describe(outputs);
    check(onnxc_run(handle.get(), in.data(), in.size(), out.data(), out.size(), toStream(stream)));
  }

  void runBounded(const Arrays &inputs, const Arrays &outputs, const Array &shapes,
                  uintptr_t stream) const {
    size_t count = 0;
    for (const onnxc_tensor_info &output :
         std::span(model.info().outputs, model.info().num_outputs))
      count += output.ndim;
    if (shapes.type != Type(kDLInt, 64) || shapes.shape != Shape{static_cast<int64_t>(count)} ||
        !isDense(shapes.describe()) || shapes.device.device_type != model.info().device.device_type)
      throw Error("`shapes` must be a dense int64 tensor on the model's device, of length " +
                  std::to_string(count));
    std::vector<onnxc_tensor> in = describe(inputs), out = describe(outputs);
    check(onnxc_run_bounded(handle.get(), in.data(), in.size(), out.data(), out.size(),
                            static_cast<int64_t *>(shapes.data), toStream(stream)));
  }

  std::vector<Shape> warm(const Arrays &inputs) const {
    return askShapes(onnxc_output_bounds, handle.get(), model, inputs);
  }

  /// The results are copies, since the context's own last only until its next run.
  std::vector<std::optional<std::vector<Array>>>
  runValues(const std::vector<std::optional<Arrays>> &inputs, uintptr_t stream) const {
    std::vector<std::vector<onnxc_tensor>> tensors;
    std::vector<onnxc_value> values;
    for (const std::optional<Arrays> &input : inputs) {
      tensors.push_back(describe(input.value_or(Arrays())));
      values.push_back({tensors.back().data(), tensors.back().size(), !input});
    }
    const onnxc_value *made = nullptr;
    check(onnxc_run_values(handle.get(), values.data(), values.size(), &made, toStream(stream)));
    check(onnxc_synchronize(model.handle.get(), toStream(stream)));
    std::vector<std::optional<std::vector<Array>>> results;
    for (const onnxc_value &value : std::span(made, model.info().num_outputs)) {
      std::vector<Array> copies;
      for (const onnxc_tensor &tensor : std::span(value.tensors, value.count)) {
        const Array &copy =
            copies.emplace_back(Array::empty(model, {tensor.shape, tensor.shape + tensor.ndim},
                                             {tensor.dtype.code, tensor.dtype.bits}));
        check(onnxc_copy_to_device(model.handle.get(), copy.data, tensor.data, copy.bytes()));
      }
      results.push_back(value.is_absent ? std::nullopt : std::optional(std::move(copies)));
    }
    return results;
  }

  Model model;
  std::shared_ptr<onnxc_context> handle;
};

nb::list describeAll(const onnxc_tensor_info *first, size_t count) {
  nb::list all;
  for (const onnxc_tensor_info &info : std::span(first, count)) {
    nb::list shape;
    for (int32_t axis = 0; axis < info.ndim; ++axis)
      shape.append(info.shape[axis] < 0 ? nb::cast(info.dim_names[axis])
                                        : nb::cast(info.shape[axis]));
    all.append(nb::make_tuple(info.name, Type(info.dtype.code, info.dtype.bits), nb::tuple(shape),
                              info.is_sequence != 0, info.is_optional != 0,
                              info.depends_on_data != 0, info.shared_with,
                              Shape(info.typical_shape, info.typical_shape + info.ndim)));
  }
  return all;
}

} // namespace

void defineRuntime(nb::module_ &module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  // PyTorch and servers hold models until the process ends.
  nb::set_leak_warnings(false);
  nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  nb::exception<ColdShape> cold(module, "ColdShape", error);
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const onnxc::runtime::Failure &failure) {
          PyErr_SetString(static_cast<PyObject *>(type), failure.what());
        }
      },
      error.ptr());
  module.attr("DLPACK_VERSION") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
  module.def("local_sm", []() -> std::optional<int> {
    onnxc_gpu_info gpu;
    return onnxc_gpu_describe(ONNXC_DEFAULT_DEVICE, &gpu) == ONNXC_OK ? std::optional(gpu.sm)
                                                                      : std::nullopt;
  });

  nb::class_<Array>(module, "Array")
      .def_static("of", &Array::of, nb::arg().noconvert())
      .def_static("of_writable",
                  [](const nb::object &source) {
                    nb::ndarray<> writable;
                    if (!nb::try_cast(source, writable, /*convert=*/false))
                      throw Error("a tensor in `out` is read-only");
                    return Array::of(nb::ndarray<nb::ro>(writable));
                  })
      .def_static("without_data", &Array::withoutData)
      .def_ro("shape", &Array::shape)
      .def_ro("type", &Array::type)
      .def_prop_ro("nbytes", &Array::bytes)
      .def("part", &Array::part)
      .def("narrowed", &Array::narrowed)
      .def("copied", &Array::copied, Released())
      .def("exported", &Array::exported);

  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::filesystem::path &, int>(), Released())
      .def_prop_ro("target", [](const Model &model) { return model.info().target; })
      .def_prop_ro("device",
                   [](const Model &model) {
                     return std::pair<int, int>(model.info().device.device_type,
                                                model.info().device.device_id);
                   })
      .def_prop_ro("inputs",
                   [](const Model &model) {
                     return describeAll(model.info().inputs, model.info().num_inputs);
                   })
      .def_prop_ro("outputs",
                   [](const Model &model) {
                     return describeAll(model.info().outputs, model.info().num_outputs);
                   })
      .def("output_shapes", outputShapes)
      .def("refit", refit, Released())
      .def("refit_tensors", refitTensors, Released())
      .def("empty", &Array::empty)
      .def(
          "upload",
          [](const Model &model, const Array &to,
             const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> &from) {
            to.checkHolds(from.nbytes());
            check(onnxc_copy_to_device(model.handle.get(), to.data, from.data(), from.nbytes()));
          },
          Released())
      .def(
          "download",
          [](const Model &model, const Bytes &to, const Array &from) {
            from.checkHolds(to.nbytes());
            check(onnxc_copy_to_host(model.handle.get(), to.data(), from.data, to.nbytes()));
          },
          Released())
      .def(
          "copy",
          [](const Model &model, const Array &to, const Array &from) {
            to.checkHolds(from.bytes());
            from.checkHolds(to.bytes());
            check(onnxc_copy_to_device(model.handle.get(), to.data, from.data, to.bytes()));
          },
          Released())
      .def(
          "synchronize",
          [](const Model &model, uintptr_t stream) {
            check(onnxc_synchronize(model.handle.get(), toStream(stream)));
          },
          Released());

  nb::class_<Exchange>(module, "Exchange")
      .def(nb::init<nb::type_object, nb::tuple>())
      .def("layouts_of", &Exchange::layoutsOf);

  nb::class_<Context>(module, "Context")
      .def(nb::init<const Model &>())
      .def("run", &Context::run, Released())
      .def("run_exchanged",
           [](const Context &context, Exchange &exchange, const nb::sequence &inputs,
              uintptr_t stream) {
             return exchange.run(context.model.handle.get(), context.handle.get(), inputs,
                                 toStream(stream));
           })
      .def("run_bounded", &Context::runBounded, Released())
      .def("warm", &Context::warm, Released())
      .def("run_values", &Context::runValues, Released())
      .def("check",
           [](const Context &context) { check(onnxc_context_check(context.handle.get())); })
      .def("seed",
           [](const Context &context, int64_t seed) {
             check(onnxc_context_set(context.handle.get(), ONNXC_SEED, seed));
           })
      .def("next_warning", [](const Context &context) {
        const char *warning = onnxc_context_next_warning(context.handle.get());
        return warning ? std::optional<std::string>(warning) : std::nullopt;
      });
}
