// Finds a tensor of the right type for each input of a model, in the model's order.
#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <filesystem>
#include <onnxc/runtime.h>

namespace onnxc::cli {

using InputInfos = std::span<const onnxc_tensor_info>;

/// Each argument is FILE or NAME=FILE. A folder by itself is an ONNX test data set.
std::vector<Tensor> readInputs(InputInfos infos, std::span<const std::string> arguments);

/// From an ONNX test data set, which may also hold inputs that were bound when compiling.
std::vector<Tensor> readTestInputs(InputInfos infos, const std::filesystem::path &dataSet);

/// The files ROLE_0, ROLE_1, ... of an ONNX test data set, as .pb or .npy.
std::vector<Tensor> readNumbered(const std::filesystem::path &dataSet, std::string_view role);

/// Seeded floats between -1 and 1, and ones for the other types. The sizes are the typical ones,
/// but for those that `dims` and `shapes` give, as the flags of those names do.
std::vector<Tensor> inventInputs(InputInfos infos, int64_t seed,
                                 std::span<const std::string> dims = {},
                                 std::span<const std::string> shapes = {});

/// Such as `"x" float32[1, 3], "y" int64[1]`.
std::string describeInputs(InputInfos infos, std::span<const Tensor> tensors);

} // namespace onnxc::cli
