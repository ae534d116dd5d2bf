// The dialect, and the syntax of its type and attributes.
#include "ir/graph/GraphOps.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

// Generated storage would copy the lists into the context's arena, and never release their nodes.
namespace onnxc::graph::detail {

struct TensorTypeStorage : TypeStorage {
  using KeyTy = std::tuple<ArrayRef<sym::Expr>, Type>;

  explicit TensorTypeStorage(const KeyTy &key)
      : shape(std::get<0>(key)), element(std::get<1>(key)) {}
  static TensorTypeStorage *construct(TypeStorageAllocator &allocator, const KeyTy &key) {
    return new (allocator.allocate<TensorTypeStorage>()) TensorTypeStorage(key);
  }
  static llvm::hash_code hashKey(const KeyTy &key) { return llvm::hash_value(key); }
  KeyTy getAsKey() const { return {shape, element}; }
  bool operator==(const KeyTy &key) const { return key == getAsKey(); }

  SmallVector<sym::Expr, 4> shape;
  Type element;
};

struct ExprsAttrStorage : AttributeStorage {
  using KeyTy = ArrayRef<sym::Expr>;

  explicit ExprsAttrStorage(KeyTy key) : value(key) {}
  static ExprsAttrStorage *construct(AttributeStorageAllocator &allocator, KeyTy key) {
    return new (allocator.allocate<ExprsAttrStorage>()) ExprsAttrStorage(key);
  }
  static llvm::hash_code hashKey(KeyTy key) { return llvm::hash_value(key); }
  bool operator==(KeyTy key) const { return key == ArrayRef(value); }

  SmallVector<sym::Expr, 4> value;
};

} // namespace onnxc::graph::detail

#include "ir/graph/GraphOpsDialect.cpp.inc"
#include "ir/graph/GraphOpsEnums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/graph/GraphOpsTypes.cpp.inc"
// The generated attribute parser and printer go unused: they would not wrap the bare syntax.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#define GET_ATTRDEF_CLASSES
#include "ir/graph/GraphOpsAttrs.cpp.inc"
#pragma GCC diagnostic pop
#define GET_OP_CLASSES
#include "ir/graph/GraphOpsOps.cpp.inc"

namespace onnxc::graph {

ArrayRef<sym::Expr> TensorType::getShape() const { return getImpl()->shape; }
Type TensorType::getElementType() const { return getImpl()->element; }
ArrayRef<sym::Expr> ExprsAttr::getValue() const { return getImpl()->value; }

void GraphDialect::initialize() {
  addTypes<TensorType>(); // NOLINT(clang-analyzer-core.StackAddressEscape)
  addAttributes<ExprAttr, ExprsAttr, CondAttr, ConstantAttr>();
  addOperations<
#define GET_OP_LIST
#include "ir/graph/GraphOpsOps.cpp.inc"
      >();
}

Attribute GraphDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  SMLoc start = parser.getCurrentLocation();
  StringRef mnemonic;
  if (parser.parseKeyword(&mnemonic) || parser.parseLess())
    return {};
  auto *parse = llvm::StringSwitch<Attribute (*)(AsmParser &, Type)>(mnemonic)
                    .Case(ExprAttr::getMnemonic(), ExprAttr::parse)
                    .Case(ExprsAttr::getMnemonic(), ExprsAttr::parse)
                    .Case(CondAttr::getMnemonic(), CondAttr::parse)
                    .Case(ConstantAttr::getMnemonic(), ConstantAttr::parse)
                    .Default(nullptr);
  if (!parse) {
    parser.emitError(start, "unknown attribute ") << mnemonic;
    return {};
  }
  Attribute attribute = parse(parser, type);
  return attribute && succeeded(parser.parseGreater()) ? attribute : Attribute();
}

void GraphDialect::printAttribute(Attribute attribute, DialectAsmPrinter &printer) const {
  TypeSwitch<Attribute>(attribute).Case<ExprAttr, ExprsAttr, CondAttr, ConstantAttr>([&](auto own) {
    printer << own.getMnemonic() << '<';
    own.print(printer);
    printer << '>';
  });
}

/// Reads a string, and gives it to the `parse` of Expr or Cond.
template <typename T>
static ParseResult parseQuoted(AsmParser &parser, T &result) {
  SMLoc start = parser.getCurrentLocation();
  std::string text;
  std::string error;
  if (parser.parseString(&text))
    return failure();
  std::optional<T> parsed = T::parse(text, &error);
  if (!parsed)
    return parser.emitError(start, error);
  result = *parsed;
  return success();
}

ParseResult parseExpr(AsmParser &parser, sym::Expr &expr) {
  StringRef name;
  if (succeeded(parser.parseOptionalKeyword(&name))) {
    expr = sym::Expr::symbol(name);
    return success();
  }
  int64_t value = 0;
  if (OptionalParseResult integer = parser.parseOptionalInteger(value); integer.has_value()) {
    expr = value;
    return *integer;
  }
  return parseQuoted(parser, expr);
}

static bool isBareName(StringRef name) {
  return !name.empty() && !llvm::isDigit(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

void printExpr(AsmPrinter &printer, const sym::Expr &expr) {
  if (std::optional<int64_t> value = expr.constant())
    printer << *value;
  else if (expr.kind() == sym::Expr::Kind::Symbol && isBareName(expr.name()))
    printer << expr.name();
  else
    printer.printString(expr.str());
}

static ParseResult parseExprs(AsmParser &parser, Shape &exprs) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parseExpr(parser, exprs.emplace_back()); });
}

static void printExprs(AsmPrinter &printer, ArrayRef<sym::Expr> exprs) {
  printer << '[';
  llvm::interleaveComma(exprs, printer, [&](const sym::Expr &expr) { printExpr(printer, expr); });
  printer << ']';
}

static bool isElementType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return type.isSignlessInteger(1) ||
           (!integer.isSigned() && llvm::is_contained({8U, 16U, 32U, 64U}, integer.getWidth()));
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(type);
}

Type TensorType::parse(AsmParser &parser) {
  Shape shape;
  Type element;
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseLess() || parseExprs(parser, shape) || parser.parseComma() ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  if (!isElementType(element)) {
    parser.emitError(start, "a tensor cannot hold ") << element;
    return {};
  }
  if (llvm::any_of(shape, [](const sym::Expr &size) { return size.constant().value_or(0) < 0; })) {
    parser.emitError(start, "a size is negative");
    return {};
  }
  return get(shape, element);
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printExprs(printer, getShape());
  printer << ", " << getElementType() << '>';
}

sym::Expr TensorType::getNumElements() const { return sym::product(getShape()); }

std::optional<SmallVector<int64_t>> TensorType::getStaticShape() const {
  SmallVector<int64_t> sizes;
  for (const sym::Expr &size : getShape()) {
    std::optional<int64_t> value = size.constant();
    if (!value)
      return std::nullopt;
    sizes.push_back(*value);
  }
  return sizes;
}

Attribute ExprAttr::parse(AsmParser &parser, Type) {
  sym::Expr value;
  return parseExpr(parser, value) ? Attribute() : get(parser.getContext(), value);
}
void ExprAttr::print(AsmPrinter &printer) const { printExpr(printer, getValue()); }

Attribute ExprsAttr::parse(AsmParser &parser, Type) {
  Shape values;
  return parseExprs(parser, values) ? Attribute() : get(parser.getContext(), values);
}
void ExprsAttr::print(AsmPrinter &printer) const { printExprs(printer, getValue()); }

Attribute CondAttr::parse(AsmParser &parser, Type) {
  sym::Cond value;
  return parseQuoted(parser, value) ? Attribute() : get(parser.getContext(), value);
}
void CondAttr::print(AsmPrinter &printer) const { printer.printString(getValue().str()); }

ParseResult ConstantOp::parse(OpAsmParser &parser, OperationState &state) {
  auto value = cast_or_null<ConstantAttr>(ConstantAttr::parse(parser, {}));
  if (!value || parser.parseOptionalAttrDict(state.attributes))
    return failure();
  state.getOrAddProperties<Properties>().value = value;
  Constant constant = value.getValue();
  state.addTypes(TensorType::get(Shape(constant.shape()), constant.elementType()));
  return success();
}

void ConstantOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  getValueAttr().print(printer);
  printer.printOptionalAttrDict((*this)->getAttrs(), {getValueAttrName()});
}

} // namespace onnxc::graph
