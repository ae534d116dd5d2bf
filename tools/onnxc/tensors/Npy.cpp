// A .npy file: magic, version, the header's length, the header as a Python dict, the elements.
#include "tools/onnxc/tensors/Files.h"

#include <algorithm>
#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/Regex.h>

namespace onnxc::cli {

using llvm::StringRef;

/// Removes all but the elements from `bytes`, and returns the header.
static StringRef takeHeader(StringRef &bytes) {
  if (!bytes.consume_front(kNpyMagic) || bytes.size() < 6)
    throw Error("not a .npy file, or a truncated one");
  int version = static_cast<unsigned char>(bytes[0]);
  if (version < 1 || version > 3)
    throw Error("version {} of the .npy format is not supported", version);
  size_t length = version == 1 ? llvm::support::endian::read16le(bytes.data() + 2)
                               : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (length > bytes.size())
    throw Error("the .npy header is truncated");
  StringRef header = bytes.take_front(length);
  bytes = bytes.drop_front(length);
  return header;
}

/// The first group of `value`, a pattern for what the dict holds under `key`.
static StringRef field(StringRef header, std::string_view key, std::string_view value) {
  llvm::SmallVector<StringRef> groups;
  if (!llvm::Regex(fmt::format(R"(['"]{}['"] *: *{})", key, value)).match(header, &groups))
    throw Error("the .npy header has no plain '{}'; only arrays of numbers are supported", key);
  return groups[1];
}

static const ElementType &parseType(std::string_view code) {
  for (const ElementType &type : ElementType::all())
    if (type.npy == code)
      return type;
  throw Error("NumPy's type {:?} is not supported; save an array of booleans, integers or floats",
              code);
}

static Shape parseShape(StringRef text) {
  llvm::SmallVector<StringRef> extents;
  llvm::SplitString(text, extents, ", L"); // Python 2 wrote 3L.
  Shape shape;
  for (StringRef extent : extents)
    if (extent.getAsInteger(10, shape.emplace_back()))
      throw Error("the .npy header's shape has the dimension {:?}", extent.str());
  return shape;
}

static void swapBytes(Tensor &tensor) {
  auto width = static_cast<ptrdiff_t>(tensor.type->bytes());
  for (auto element = tensor.bytes.begin(); element != tensor.bytes.end(); element += width)
    std::reverse(element, element + width);
}

static void fortranToRowMajor(Tensor &tensor) {
  std::vector<std::byte> reordered(tensor.bytes.size());
  size_t width = tensor.type->bytes();
  for (size_t from = 0; from < tensor.size(); ++from) {
    size_t to = 0, rest = from;
    for (int64_t extent : tensor.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::copy_n(&tensor.bytes[from * width], width, &reordered[to * width]);
  }
  tensor.bytes = std::move(reordered);
}

Tensor parseNpy(std::string_view bytes) {
  StringRef data = bytes;
  StringRef header = takeHeader(data);
  StringRef type = field(header, "descr", R"(['"]([<>|=]?[^'"<>|=]+)['"])");
  Shape shape = parseShape(field(header, "shape", R"(\(([^)]*)\))"));
  Tensor tensor = tensorFromBytes(parseType(type.ltrim("<>|=")), std::move(shape), data);
  if (type.starts_with(">"))
    swapBytes(tensor);
  if (field(header, "fortran_order", "(True|False)") == "True")
    fortranToRowMajor(tensor);
  return tensor;
}

std::string formatNpy(const Tensor &tensor) {
  if (tensor.type->npy.empty())
    return formatNpy(
        convert(tensor, ElementType::named(tensor.type->isFloat() ? "float32" : "int8")));
  constexpr size_t kPrefixBytes = 10, kAlignment = 64;
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  tensor.type->bytes() == 1 ? '|' : '<', tensor.type->npy,
                  fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  header.resize(llvm::alignTo(kPrefixBytes + header.size() + 1, kAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';
  std::string file(kNpyMagic);
  file += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  file += header;
  file.append(reinterpret_cast<const char *>(tensor.bytes.data()), tensor.bytes.size());
  return file;
}

} // namespace onnxc::cli
