// The quick way to run a model: on tensors that their library describes through DLPack's C exchange
// API, with no capsule and no Python code for each.
#pragma once

#include <nanobind/nanobind.h>
#include <onnxc/runtime.h>
#include <vector>

namespace onnxc::python {

/// Used only under the GIL.
class Exchange {
public:
  /// `makers` has a function for each of the model's outputs, from a shape to an empty `type`.
  Exchange(nanobind::type_object type, nanobind::tuple makers);

  /// Gives the outputs. Gives None, with nothing run, unless each input is a `type` that is dense
  /// and aligned.
  nanobind::object run(const onnxc_model *model, onnxc_context *context,
                       const nanobind::sequence &inputs, onnxc_stream stream);

  /// The address, type, shape and strides of each, to be compared with those of another time.
  nanobind::bytes layoutsOf(const nanobind::tuple &tensors) const;

private:
  onnxc_tensor describe(nanobind::handle tensor) const;
  nanobind::tuple outputShapesFor(const onnxc_model *model,
                                  const std::vector<onnxc_tensor> &inputs);

  nanobind::type_object type;
  nanobind::tuple makers;
  const DLPackExchangeAPI *api;
  /// Of the last run: each input's rank and sizes, and the outputs' shapes.
  std::vector<int64_t> lastSizes{-1};
  nanobind::tuple lastShapes;
};

/// Row-major, without gaps.
bool isDense(const onnxc_tensor &tensor);

} // namespace onnxc::python
