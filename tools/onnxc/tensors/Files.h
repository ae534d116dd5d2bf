// Tensor files: NumPy's .npy and .npz, and ONNX's TensorProto. Everything here throws Error.
#pragma once

#include "tools/onnxc/tensors/Tensor.h"

#include <filesystem>

namespace onnxc::cli {

/// Goes by the contents, whatever the file is called. Only a .npz gives other than one tensor.
std::vector<Tensor> readTensors(const std::filesystem::path &path);
Tensor readTensor(const std::filesystem::path &path);

/// Writes a TensorProto if the name ends in .pb, else .npy; whole, or not at all.
void writeTensor(const std::filesystem::path &path, const Tensor &tensor);

constexpr std::string_view kNpyMagic = "\x93NUMPY";

Tensor parseNpy(std::string_view bytes);
std::vector<Tensor> parseNpz(std::string_view bytes);
Tensor parseTensorProto(std::string_view bytes);

/// Types that NumPy lacks are written as float32 or int8.
std::string formatNpy(const Tensor &tensor);
std::string formatTensorProto(const Tensor &tensor);

/// Copies little-endian, row-major elements, once it has checked that their number is right.
Tensor tensorFromBytes(const ElementType &type, Shape shape, std::string_view bytes);

} // namespace onnxc::cli
