// Tensors in the CPU's memory, as the command line reads, compares and writes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace onnxc::cli {

/// Bad input, or a failed check. The message is for the user.
class Error : public std::runtime_error {
public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Holds any element of any type exactly, 64-bit integers included.
using Number = long double;

struct ElementType {
  /// As NumPy spells it.
  std::string_view name;
  DLDataType dlpack;
  /// In a .npy header, after the byte order. Empty if NumPy has no such type.
  std::string_view npy;
  /// As in ONNX's TensorProto.DataType.
  int32_t onnx;
  Number (*load)(const std::byte *from);
  /// Floats round to nearest. Returns false if the value is out of the type's range.
  bool (*store)(Number value, std::byte *to);

  /// In a Tensor, an element of less than a byte has a whole one.
  size_t bytes() const { return (dlpack.bits + 7) / 8; }
  bool isFloat() const {
    return dlpack.code != kDLInt && dlpack.code != kDLUInt && dlpack.code != kDLBool;
  }

  static std::span<const ElementType> all();
  static const ElementType &named(std::string_view name);
  static const ElementType &of(DLDataType type);
  /// Null if there is none.
  static const ElementType *ofOnnx(int32_t type);
};

using Shape = std::vector<int64_t>;

/// Dense and row-major.
struct Tensor {
  /// Throws if a dimension is negative, or the size overflows.
  static size_t bytesFor(const ElementType &type, const Shape &shape);
  static Tensor zeros(const ElementType &type, Shape shape);

  size_t size() const { return bytes.size() / type->bytes(); }
  Number at(size_t index) const { return type->load(&bytes[index * type->bytes()]); }
  /// Throws if the value is out of the type's range.
  void set(size_t index, Number value);

  /// As TensorProto and the runtime store it.
  static size_t packedBytesFor(const ElementType &type, const Shape &shape);
  std::vector<std::byte> packed() const;
  static Tensor unpack(const ElementType &type, Shape shape, std::span<const std::byte> packed);

  /// Such as "float32[2, 3]".
  std::string describe() const;
  /// The coordinates of an element, such as "[1, 2]".
  std::string position(size_t index) const;

  const ElementType *type;
  Shape shape;
  std::vector<std::byte> bytes;
  /// What its file calls it, if anything.
  std::string name;
  /// The path that it was read from, if any.
  std::string file;
};

/// Floats round to another float type; integers and booleans must keep their values. Throws for a
/// value that does not fit, and between floats and the rest, which suggests the wrong file.
Tensor convert(Tensor tensor, const ElementType &type);

} // namespace onnxc::cli
