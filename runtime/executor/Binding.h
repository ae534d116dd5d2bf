// Checks a caller's tensors against the model, and computes the sizes that follow from them.
#pragma once

#include "runtime/format/Sizes.h"

#include <onnxc/runtime.h>

namespace onnxc::runtime {

using Tensors = std::span<const onnxc_tensor>;
using Sizes = std::span<const int64_t>;

/// The model's sizes for some input shapes, which meet its requirements.
struct Binding {
  std::vector<format::Shape> inputShapes;
  std::vector<int64_t> sizes;

  /// The inputs have passed `checkSignature`.
  bool hasShapesOf(const format::ModelT &model, Tensors inputs) const;
};

/// The caller's memory, in the model's order. Empty tensors are null.
struct Pointers {
  std::vector<std::byte *> inputs, outputs;
  /// The context's Faults.
  std::byte *faults = nullptr;
  bool operator==(const Pointers &) const = default;
};

DLDataType dlpackType(format::ElementType type);

/// Checks the count, types and ranks. `role` is "input" or "output".
void checkSignature(const std::vector<std::unique_ptr<format::TensorT>> &declared, Tensors given,
                    const char *role);

/// The inputs have passed `checkSignature`.
Binding bindSizes(const format::ModelT &model, Tensors inputs);

std::vector<format::Shape> outputShapesOf(const format::ModelT &model, Sizes sizes);

/// Checks the tensors' shapes, layouts, devices, alignments and overlaps, and fills in `pointers`.
/// `sizes` have been bound to the inputs.
void checkTensors(const format::ModelT &model, Sizes sizes, DLDevice device, Tensors inputs,
                  Tensors outputs, Pointers &pointers);

/// Checks a tensor that may have any shape, as those of a sequence do. Returns its first
/// byte, or null if it is empty.
std::byte *checkedElement(const format::TensorT &declared, const onnxc_tensor &given,
                          DLDevice device, const char *role);

/// Checks that each buffer lies within its space.
void checkBuffers(const format::ModelT &model, const format::ProgramT &program, Sizes sizes,
                  uint64_t weightBytes);

} // namespace onnxc::runtime
