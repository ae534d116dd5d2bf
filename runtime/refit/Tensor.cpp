#include "runtime/refit/Tensor.h"

#include "runtime/executor/Binding.h"
#include "runtime/executor/Failure.h"
#include "runtime/numeric/Elements.h"
#include "runtime/numeric/Views.h"

#include <algorithm>
#include <cmath>
#include <fmt/ranges.h>
#include <numeric>

namespace onnxc::refit {

using format::ElementType;
using runtime::fail;

std::byte *Tensor::allocate() {
  auto count = static_cast<size_t>(format::bytesOf(type, shape));
  std::shared_ptr<std::byte> memory(static_cast<std::byte *>(operator new(count)),
                                    [](void *held) { operator delete(held); });
  owner = memory;
  bytes = {memory.get(), count};
  return memory.get();
}

int64_t Tensor::size() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string Tensor::describe() const { return fmt::format("{}{}", format::nameOf(type), shape); }

Tensor borrow(const char *name, const onnxc_tensor &tensor) {
  auto refuse = [&](const char *why) { fail(ONNXC_INVALID_ARGUMENT, "weight {:?} {}", name, why); };
  const auto &types = format::EnumValuesElementType();
  const auto *type = std::ranges::find_if(types, [&](ElementType each) {
    DLDataType own = runtime::dlpackType(each);
    return own.code == tensor.dtype.code && own.bits == tensor.dtype.bits &&
           tensor.dtype.lanes == 1;
  });
  if (type == std::end(types))
    refuse("has a type that no weight can have");
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost)
    refuse("must be in the CPU's memory");
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape))
    refuse("has no shape");
  Tensor borrowed{name, *type, {tensor.shape, tensor.shape + tensor.ndim}};
  int64_t bytes = format::bytesOf(*type, borrowed.shape);
  if (bytes < 0 || (bytes > 0 && !tensor.data))
    refuse("has no data, or a shape that is negative or too large");
  if (bytes == 0)
    return borrowed;
  for (int64_t axis = tensor.ndim, step = 1; tensor.strides && axis-- > 0;
       step *= tensor.shape[axis])
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != step)
      refuse("must be dense and row-major");
  borrowed.bytes = {static_cast<const std::byte *>(tensor.data) + tensor.byte_offset,
                    static_cast<size_t>(bytes)};
  return borrowed;
}

Tensor transposed(const Tensor &tensor) {
  if (format::bitsOf(tensor.type) < 8)
    fail(ONNXC_INVALID_ARGUMENT, "weight {:?} is packed, and cannot be transposed", tensor.name);
  Tensor result{tensor.name, tensor.type, {tensor.shape.rbegin(), tensor.shape.rend()}};
  std::byte *to = result.allocate();
  if (result.bytes.empty())
    return result;
  std::vector<numeric::Stride> axes;
  for (int64_t size : result.shape)
    axes.push_back({size, axes.empty() ? 1 : axes.back().size * axes.back().step});
  numeric::copyStrided(tensor.bytes.data(), axes, format::bytesOf(tensor.type), 0, tensor.size(),
                       to);
  return result;
}

Tensor converted(const Tensor &tensor, ElementType type) {
  // Kernels take a boolean to be 0 or 1, and NumPy does not.
  if (tensor.type == type && type != ElementType::Bool)
    return tensor;
  if (std::max(tensor.type, type) > ElementType::F64 ||
      numeric::isFloat(tensor.type) != numeric::isFloat(type))
    fail(ONNXC_INVALID_ARGUMENT, "weight {:?} has type {}, but the model needs {}", tensor.name,
         format::nameOf(tensor.type), format::nameOf(type));
  Tensor result{tensor.name, type, tensor.shape};
  std::byte *to = result.allocate();
  constexpr int64_t kPiece = 1 << 10;
  std::array<double, kPiece> before{}, after{};
  for (int64_t done = 0, size = tensor.size(); done < size; done += kPiece) {
    int64_t count = std::min(kPiece, size - done);
    numeric::Elements from{tensor.type, &tensor.bytes[done * numeric::widthOf(tensor.type)]};
    std::byte *piece = to + done * numeric::widthOf(type);
    numeric::apply(format::ScalarFunction::Cast, {&from, 1}, count, type, piece);
    if (numeric::isFloat(type) && numeric::widthOf(type) > numeric::widthOf(tensor.type))
      continue;
    numeric::loadElements<double>(from, std::span(before).first(count));
    numeric::loadElements<double>({type, piece}, std::span(after).first(count));
    for (int64_t i = 0; i < count; ++i)
      if (numeric::isFloat(type) ? std::isinf(after[i]) && !std::isinf(before[i])
                                 : after[i] != before[i])
        fail(ONNXC_INVALID_ARGUMENT, "weight {:?} has the value {}, which does not fit {}",
             tensor.name, before[i], format::nameOf(type));
  }
  return result;
}

} // namespace onnxc::refit
