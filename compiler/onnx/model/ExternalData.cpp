#include "compiler/onnx/model/ExternalData.h"

#include "compiler/onnx/model/Error.h"

#include "llvm/Support/MemoryBuffer.h"

namespace onnxc::importer {

std::shared_ptr<const llvm::MemoryBuffer> ExternalData::map(const std::string &location,
                                                            const std::string &tensor) {
  if (auto found = files.find(location); found != files.end())
    return found->second;

  // Only the model's own text is judged. Symbolic links are the doing of whoever laid out the
  // folder, and a Hugging Face cache is made of them.
  std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos)
    fail("tensor {:?} has external data, but no valid location", tensor);
  if (relative.is_absolute() || *relative.begin() == "..")
    fail("tensor {:?} has its external data at {:?}, which is outside the model's folder", tensor,
         location);

  if (model.empty())
    fail("tensor {:?} has external data, but the model was given without a path\n"
         "  note: give the model's file instead",
         tensor);

  std::filesystem::path path = model.parent_path() / relative;
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) {
    auto buffer = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (buffer) {
      paths.push_back(path);
      return files[location] = std::move(*buffer);
    }
    error = buffer.getError();
  }
  fail("cannot read {:?}, the external data of tensor {:?}: {}\n"
       "  note: that file must be copied together with the model",
       path.string(), tensor, error ? error.message() : "it is not a regular file");
}

void ExternalData::attach(TensorDef &tensor, const std::map<std::string, std::string> &fields) {
  auto number = [&](const std::string &key, uint64_t value) {
    auto found = fields.find(key);
    if (found != fields.end() && llvm::StringRef(found->second).getAsInteger(10, value))
      fail("tensor {:?} has external data whose {} is {:?}, which is no number of bytes",
           tensor.name, key, found->second);
    return value;
  };
  std::string location = fields.contains("location") ? fields.at("location") : "";
  std::shared_ptr<const llvm::MemoryBuffer> file = map(location, tensor.name);
  auto whole = std::as_bytes(std::span(file->getBufferStart(), file->getBufferSize()));

  uint64_t implied = bitWidth(tensor.type);
  for (int64_t size : tensor.shape)
    implied = llvm::SaturatingMultiply(implied, static_cast<uint64_t>(size));
  uint64_t offset = number("offset", 0);
  uint64_t length = number("length", llvm::divideCeil(implied, 8));
  if (offset > whole.size() || length > whole.size() - offset)
    fail("tensor {:?} has {} bytes at offset {} of {:?}, but that file has only {}\n"
         "  note: it may be truncated, or belong to another export",
         tensor.name, length, offset, location, whole.size());
  tensor.bytes = whole.subspan(offset, length);
  tensor.owner = file;
}

} // namespace onnxc::importer
