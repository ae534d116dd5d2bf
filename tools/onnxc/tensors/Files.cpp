#include "tools/onnxc/tensors/Files.h"

#include "runtime/format/OutputFile.h"

#include <fmt/ranges.h>
#include <llvm/Support/MemoryBuffer.h>

namespace onnxc::cli {

static std::vector<Tensor> parseTensors(std::string_view bytes) {
  if (bytes.empty())
    throw Error("the file is empty");
  if (bytes.starts_with("PK"))
    return parseNpz(bytes);
  std::vector<Tensor> one;
  one.push_back(bytes.starts_with(kNpyMagic) ? parseNpy(bytes) : parseTensorProto(bytes));
  return one;
}

std::vector<Tensor> readTensors(const std::filesystem::path &path) {
  auto file = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                          /*RequiresNullTerminator=*/false);
  if (!file)
    throw Error("cannot read {}: {}", path.string(), file.getError().message());
  try {
    std::vector<Tensor> tensors = parseTensors((*file)->getBuffer());
    for (Tensor &tensor : tensors)
      tensor.file = path;
    return tensors;
  } catch (const Error &error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

Tensor readTensor(const std::filesystem::path &path) {
  std::vector<Tensor> tensors = readTensors(path);
  if (tensors.size() != 1)
    throw Error("{} holds {} arrays, where one is needed", path.string(), tensors.size());
  return std::move(tensors.front());
}

void writeTensor(const std::filesystem::path &path, const Tensor &tensor) {
  std::string bytes = path.extension() == ".pb" ? formatTensorProto(tensor) : formatNpy(tensor);
  format::writeWhole(path, bytes);
}

Tensor tensorFromBytes(const ElementType &type, Shape shape, std::string_view bytes) {
  size_t needed = Tensor::packedBytesFor(type, shape);
  if (bytes.size() != needed)
    throw Error("{}{} needs {} bytes of data, but there are {}{}", type.name, shape, needed,
                bytes.size(), bytes.size() < needed ? "; the file may be truncated" : "");
  Tensor tensor = Tensor::unpack(type, std::move(shape), std::as_bytes(std::span(bytes)));
  // Kernels take a boolean to be 0 or 1, and NumPy does not.
  if (type.dlpack.code == kDLBool)
    for (size_t i = 0; i < needed; ++i)
      tensor.set(i, tensor.at(i));
  return tensor;
}

} // namespace onnxc::cli
