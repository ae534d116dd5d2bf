// [1.5, -2.0, "inf"] : <[3], f32>     the elements, in row-major order
// [0] : <[4, 4], i64>                 one value throughout
// elided : <[768, 768], f16>          too many to print; read back, it is a new weight of zeros
#include "ir/graph/GraphOps.h"

#include "mlir/IR/DialectImplementation.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc::graph {

constexpr int64_t kMaxPrintedElements = 64;

static std::optional<double> floatOf(Attribute value) {
  if (auto real = dyn_cast<FloatAttr>(value))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return static_cast<double>(integer.getInt());
  double special = 0;
  if (auto text = dyn_cast<StringAttr>(value); text && llvm::to_float(text.getValue(), special))
    return special;
  return std::nullopt;
}

static std::optional<Constant> constantOf(ArrayAttr values, Type element, Constant::Dims shape) {
  SmallVector<double> floats;
  SmallVector<int64_t> ints;
  for (Attribute value : values) {
    if (std::optional<double> real = floatOf(value); real && isa<FloatType>(element))
      floats.push_back(*real);
    else if (auto integer = dyn_cast<IntegerAttr>(value))
      ints.push_back(integer.getValue().getSExtValue());
    else
      return std::nullopt;
  }
  return ints.empty() ? Constant::ofFloats(element, shape, floats)
                      : Constant::ofInts(element, shape, ints);
}

static Constant unknownWeight(TensorType type, Constant::Dims shape, int64_t count) {
  size_t bytes = count * byteWidth(type.getElementType());
  // Pages that are never read cost nothing.
  std::shared_ptr<void> zeros(llvm::safe_calloc(bytes, 1), std::free);
  return Constant::view(type.getElementType(), shape,
                        {static_cast<const std::byte *>(zeros.get()), bytes}, zeros);
}

Attribute ConstantAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  ArrayAttr values;
  TensorType type;
  if ((failed(parser.parseOptionalKeyword("elided")) && parser.parseAttribute(values)) ||
      parser.parseColon() || parser.parseCustomTypeWithFallback(type))
    return {};
  std::optional<SmallVector<int64_t>> shape = type.getStaticShape();
  std::optional<int64_t> count = type.getNumElements().constant();
  if (!shape || !count) {
    parser.emitError(start, "a constant must have a static shape");
    return {};
  }
  if (!values)
    return get(parser.getContext(), unknownWeight(type, *shape, *count));
  if (values.size() == 1 || std::ssize(values) == *count)
    if (std::optional<Constant> value = constantOf(values, type.getElementType(), *shape))
      return get(parser.getContext(), *value);
  parser.emitError(start, "expected one value or ") << *count << " of " << type.getElementType();
  return {};
}

static std::string spell(const Constant &constant, int64_t index) {
  Type element = constant.elementType();
  if (element.isUnsignedInteger())
    return fmt::to_string(static_cast<uint64_t>(constant.intAt(index)));
  if (isa<IntegerType>(element))
    return fmt::to_string(constant.intAt(index));
  double value = constant.floatAt(index);
  std::string text =
      element.isF64() ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
  if (!std::isfinite(value))
    return '"' + text + '"';
  if (text.find('.') == std::string::npos) // MLIR's floats need a point.
    text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

void ConstantAttr::print(AsmPrinter &printer) const {
  Constant value = getValue();
  int64_t count = value.isSplat() ? std::min<int64_t>(value.size(), 1) : value.size();
  if (count > kMaxPrintedElements) {
    printer << "elided";
  } else {
    printer << '[';
    llvm::interleaveComma(llvm::seq(count), printer,
                          [&](int64_t i) { printer << spell(value, i); });
    printer << ']';
  }
  printer << " : ";
  TensorType::get(Shape(value.shape()), value.elementType()).print(printer);
}

} // namespace onnxc::graph
