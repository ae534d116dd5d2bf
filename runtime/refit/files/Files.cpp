#include "runtime/refit/files/Files.h"

#include <cstring>

namespace onnxc::refit {

Bytes partOf(Bytes bytes, uint64_t offset, uint64_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset)
    refuse("the file is truncated or damaged");
  return bytes.subspan(offset, length);
}

uint64_t numberAt(Bytes bytes, uint64_t offset, uint64_t width) {
  uint64_t number = 0;
  std::memcpy(&number, partOf(bytes, offset, width).data(), width);
  return number;
}

void checkByteCount(const Tensor &tensor) {
  if (format::bytesOf(tensor.type, tensor.shape) != std::ssize(tensor.bytes))
    refuse("tensor {:?} is {}, but has {} bytes", tensor.name, tensor.describe(),
           tensor.bytes.size());
}

} // namespace onnxc::refit
