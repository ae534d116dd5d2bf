#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <filesystem>

namespace onnxc::cli {

/// What ONNX Runtime makes of the named inputs, on the CPU with its optimizer off. It runs in
/// $ONNXC_PYTHON, or else in python3.
std::vector<Tensor> runOnnxRuntime(const std::filesystem::path &model,
                                   std::span<const Tensor> inputs);

} // namespace onnxc::cli
