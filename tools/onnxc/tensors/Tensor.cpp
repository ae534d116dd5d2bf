#include "tools/onnxc/tensors/Tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <fmt/ranges.h>
#include <limits>
#include <llvm/ADT/APFloat.h>
#include <llvm/Support/MathExtras.h>

namespace onnxc::cli {
namespace {

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value) {
    llvm::APFloat rounded(value);
    bool inexact = false;
    rounded.convert(llvm::APFloat::BFloat(), llvm::APFloat::rmNearestTiesToEven, &inexact);
    bits = rounded.bitcastToAPInt().getZExtValue();
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename T>
Number load(const std::byte *from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  if constexpr (std::is_integral_v<T>)
    return value;
  else
    return static_cast<double>(value);
}

Number loadBool(const std::byte *from) { return *from == std::byte{0} ? 0 : 1; }

template <typename T>
bool storeInteger(Number value, std::byte *to) {
  if (!(value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max()))
    return false;
  auto stored = static_cast<T>(value);
  std::memcpy(to, &stored, sizeof(T));
  return true;
}

template <typename T>
bool storeFloat(Number value, std::byte *to) {
  auto stored = static_cast<T>(static_cast<double>(value));
  std::memcpy(to, &stored, sizeof(T));
  return !std::isinf(static_cast<double>(stored)) || std::isinf(value);
}

template <typename T>
constexpr ElementType integer(std::string_view name, std::string_view npy, int32_t onnx) {
  DLDataType dlpack = {std::is_signed_v<T> ? kDLInt : kDLUInt, 8 * sizeof(T), 1};
  return {name, dlpack, npy, onnx, load<T>, storeInteger<T>};
}

template <int Bits, bool IsSigned>
constexpr ElementType shortInteger(std::string_view name, int32_t onnx) {
  auto load = [](const std::byte *from) -> Number {
    auto code = static_cast<uint64_t>(*from);
    return IsSigned ? llvm::SignExtend64<Bits>(code) : static_cast<int64_t>(code);
  };
  auto store = [](Number value, std::byte *to) {
    constexpr int kLeast = IsSigned ? -(1 << (Bits - 1)) : 0;
    bool fits = value >= kLeast && value < kLeast + (1 << Bits);
    *to = static_cast<std::byte>(fits ? static_cast<int>(value) & ((1 << Bits) - 1) : 0);
    return fits;
  };
  return {name, {IsSigned ? kDLInt : kDLUInt, Bits, 1}, "", onnx, load, store};
}

template <auto &Semantics, int Bits = 8>
constexpr ElementType shortFloat(std::string_view name, DLDataTypeCode code, int32_t onnx) {
  auto load = [](const std::byte *from) -> Number {
    return llvm::APFloat(Semantics(), llvm::APInt(Bits, static_cast<uint64_t>(*from)))
        .convertToDouble();
  };
  auto store = [](Number value, std::byte *to) {
    if ((std::isnan(value) && !llvm::APFloat::semanticsHasNaN(Semantics())) ||
        (std::signbit(value) && !llvm::APFloat::semanticsHasSignedRepr(Semantics())))
      return false;
    llvm::APFloat rounded(static_cast<double>(value));
    bool inexact = false;
    auto status = rounded.convert(Semantics(), llvm::APFloat::rmNearestTiesToEven, &inexact);
    *to = static_cast<std::byte>(rounded.bitcastToAPInt().getZExtValue());
    return (status & llvm::APFloat::opOverflow) == 0;
  };
  return {name, {static_cast<uint8_t>(code), Bits, 1}, "", onnx, load, store};
}

constexpr ElementType kElementTypes[] = {
    {"bool", {kDLBool, 8, 1}, "b1", 9, loadBool, storeInteger<bool>},
    integer<int8_t>("int8", "i1", 3),
    integer<int16_t>("int16", "i2", 5),
    integer<int32_t>("int32", "i4", 6),
    integer<int64_t>("int64", "i8", 7),
    integer<uint8_t>("uint8", "u1", 2),
    integer<uint16_t>("uint16", "u2", 4),
    integer<uint32_t>("uint32", "u4", 12),
    integer<uint64_t>("uint64", "u8", 13),
    {"float16", {kDLFloat, 16, 1}, "f2", 10, load<_Float16>, storeFloat<_Float16>},
    {"bfloat16", {kDLBfloat, 16, 1}, "", 16, load<BFloat16>, storeFloat<BFloat16>},
    {"float32", {kDLFloat, 32, 1}, "f4", 1, load<float>, storeFloat<float>},
    {"float64", {kDLFloat, 64, 1}, "f8", 11, load<double>, storeFloat<double>},
    shortFloat<llvm::APFloat::Float8E4M3FN>("float8_e4m3fn", kDLFloat8_e4m3fn, 17),
    shortFloat<llvm::APFloat::Float8E4M3FNUZ>("float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 18),
    shortFloat<llvm::APFloat::Float8E5M2>("float8_e5m2", kDLFloat8_e5m2, 19),
    shortFloat<llvm::APFloat::Float8E5M2FNUZ>("float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 20),
    shortFloat<llvm::APFloat::Float8E8M0FNU>("float8_e8m0fnu", kDLFloat8_e8m0fnu, 24),
    shortFloat<llvm::APFloat::Float4E2M1FN, 4>("float4_e2m1fn", kDLFloat4_e2m1fn, 23),
    shortInteger<4, false>("uint4", 21),
    shortInteger<4, true>("int4", 22),
    shortInteger<2, false>("uint2", 25),
    shortInteger<2, true>("int2", 26),
};

} // namespace

std::span<const ElementType> ElementType::all() { return kElementTypes; }

const ElementType &ElementType::named(std::string_view name) {
  for (const ElementType &type : kElementTypes)
    if (type.name == name)
      return type;
  throw Error("there is no element type {}", name);
}

const ElementType &ElementType::of(DLDataType dlpack) {
  for (const ElementType &type : kElementTypes)
    if (type.dlpack.code == dlpack.code && type.dlpack.bits == dlpack.bits)
      return type;
  throw Error("DLPack's type {} of {} bits is not supported", dlpack.code, dlpack.bits);
}

const ElementType *ElementType::ofOnnx(int32_t type) {
  const ElementType *found = std::ranges::find(kElementTypes, type, &ElementType::onnx);
  return found == std::end(kElementTypes) ? nullptr : found;
}

size_t Tensor::bytesFor(const ElementType &type, const Shape &shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    throw Error("the shape {} has a negative dimension", shape);
  auto bytes = static_cast<int64_t>(type.bytes());
  for (int64_t extent : shape)
    if (llvm::MulOverflow(bytes, extent, bytes))
      throw Error("the shape {} is too large", shape);
  return bytes;
}

Tensor Tensor::zeros(const ElementType &type, Shape shape) {
  std::vector<std::byte> bytes(bytesFor(type, shape));
  return {&type, std::move(shape), std::move(bytes)};
}

size_t Tensor::packedBytesFor(const ElementType &type, const Shape &shape) {
  return llvm::divideCeil(bytesFor(type, shape), std::max(8 / type.dlpack.bits, 1));
}

std::vector<std::byte> Tensor::packed() const {
  size_t bits = type->dlpack.bits;
  if (bits >= 8)
    return bytes;
  std::vector<std::byte> dense(packedBytesFor(*type, shape));
  for (size_t i = 0; i < bytes.size(); ++i)
    dense[i * bits / 8] |= bytes[i] << (i * bits % 8);
  return dense;
}

Tensor Tensor::unpack(const ElementType &type, Shape shape, std::span<const std::byte> packed) {
  size_t bits = type.dlpack.bits;
  if (bits >= 8)
    return {&type, std::move(shape), {packed.begin(), packed.end()}};
  Tensor tensor = zeros(type, std::move(shape));
  for (size_t i = 0; i < tensor.bytes.size(); ++i)
    tensor.bytes[i] =
        packed[i * bits / 8] >> (i * bits % 8) & static_cast<std::byte>((1 << bits) - 1);
  return tensor;
}

void Tensor::set(size_t index, Number value) {
  if (!type->store(value, &bytes[index * type->bytes()]))
    throw Error("the value {:.20g} at {} does not fit {}", value, position(index), type->name);
}

std::string Tensor::describe() const { return fmt::format("{}{}", type->name, shape); }

std::string Tensor::position(size_t index) const {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    coordinates[axis] = static_cast<int64_t>(index % shape[axis]);
  return fmt::format("{}", coordinates);
}

Tensor convert(Tensor tensor, const ElementType &type) {
  if (tensor.type == &type)
    return tensor;
  if (tensor.type->isFloat() != type.isFloat())
    throw Error("its type is {}, but must be {}; if that is the right data, convert it first",
                tensor.type->name, type.name);
  Tensor result = Tensor::zeros(type, tensor.shape);
  result.name = tensor.name;
  for (size_t i = 0, size = tensor.size(); i < size; ++i)
    result.set(i, tensor.at(i));
  return result;
}

} // namespace onnxc::cli
