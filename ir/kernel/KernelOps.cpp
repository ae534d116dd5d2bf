// The kernel dialect's syntax:
//
//   kernel.def @sum(%x: !kernel.buffer<read f16, "n*8">, %y: !kernel.buffer<write f16, n>)
//       parallel("$i" < n) inner("$k" < 8) sizes(n = 128) facts "n <= 512" approximate {
//     %0 = kernel.load %x["$i*8 + $k"] if "$k < 7" : <read f16, "n*8">
//     %1 = kernel.reduce add %0 over ["$k"] : f32
//     kernel.store %1 to %y["$i"] : <write f16, n>
//   }
#include "ir/kernel/Axes.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "ir/kernel/KernelOpsDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "ir/kernel/KernelOpsTypes.cpp.inc"
#define GET_OP_CLASSES
#include "ir/kernel/KernelOpsOps.cpp.inc"

namespace onnxc::kernel {

void KernelDialect::initialize() {
  addTypes<BufferType>(); // NOLINT(clang-analyzer-core.StackAddressEscape)
  addOperations<
#define GET_OP_LIST
#include "ir/kernel/KernelOpsOps.cpp.inc"
      >();
}

Type BufferType::parse(AsmParser &parser) {
  StringRef keyword;
  Type element;
  sym::Expr numElements;
  SMLoc start = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseKeyword(&keyword) || parser.parseType(element) ||
      parser.parseComma() || graph::parseExpr(parser, numElements) || parser.parseGreater())
    return {};
  std::optional<Access> access = symbolizeAccess(keyword);
  if (!access) {
    parser.emitError(start, "expected read, weight, write, shared or fault");
    return {};
  }
  return get(parser.getContext(), *access, element, numElements);
}

void BufferType::print(AsmPrinter &printer) const {
  printer << '<' << stringifyAccess(getAccess()) << ' ' << getElementType() << ", ";
  graph::printExpr(printer, getNumElements());
  printer << '>';
}

/// `keyword "condition"`, which is left out for a true one.
static ParseResult parseCondition(OpAsmParser &parser, StringRef keyword, graph::CondAttr &cond) {
  if (succeeded(parser.parseOptionalKeyword(keyword)))
    return parser.parseCustomAttributeWithFallback(cond);
  cond = graph::CondAttr::get(parser.getContext(), sym::Cond());
  return success();
}

static void printCondition(OpAsmPrinter &printer, StringRef keyword, graph::CondAttr cond) {
  if (cond.getValue().isTrue())
    return;
  printer << ' ' << keyword << ' ';
  printer.printStrippedAttrOrType(cond);
}

/// `keyword(element, ...)`, which is left out for an empty list.
static ParseResult parseList(OpAsmParser &parser, StringRef keyword,
                             function_ref<ParseResult()> parseElement) {
  if (failed(parser.parseOptionalKeyword(keyword)))
    return success();
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseElement);
}

static void printList(OpAsmPrinter &printer, StringRef keyword, size_t size,
                      function_ref<void(size_t)> printElement) {
  if (size == 0)
    return;
  printer << ' ' << keyword << '(';
  llvm::interleaveComma(llvm::seq(size), printer, printElement);
  printer << ')';
}

static ParseResult parseAxes(OpAsmParser &parser, StringRef keyword, graph::ExprsAttr &symbolsAttr,
                             graph::ExprsAttr &extentsAttr) {
  SmallVector<sym::Expr> symbols, extents;
  if (parseList(parser, keyword, [&] {
        return failure(graph::parseExpr(parser, symbols.emplace_back()) || parser.parseLess() ||
                       graph::parseExpr(parser, extents.emplace_back()));
      }))
    return failure();
  symbolsAttr = graph::ExprsAttr::get(parser.getContext(), symbols);
  extentsAttr = graph::ExprsAttr::get(parser.getContext(), extents);
  return success();
}

static void printAxes(OpAsmPrinter &printer, StringRef keyword, ArrayRef<sym::Expr> symbols,
                      ArrayRef<sym::Expr> extents) {
  printList(printer, keyword, symbols.size(), [&](size_t i) {
    graph::printExpr(printer, symbols[i]);
    printer << " < ";
    graph::printExpr(printer, extents[i]);
  });
}

ParseResult DefOp::parse(OpAsmParser &parser, OperationState &result) {
  auto &properties = result.getOrAddProperties<Properties>();
  SmallVector<OpAsmParser::Argument> buffers;
  SmallVector<sym::Expr> sizes;
  SmallVector<int64_t> typical;
  auto parseSize = [&] {
    return failure(graph::parseExpr(parser, sizes.emplace_back()) || parser.parseEqual() ||
                   parser.parseInteger(typical.emplace_back()));
  };
  if (parser.parseSymbolName(properties.sym_name) ||
      parser.parseArgumentList(buffers, AsmParser::Delimiter::Paren, /*allowType=*/true) ||
      parseAxes(parser, "parallel", properties.parallel, properties.parallelExtents) ||
      parseAxes(parser, "inner", properties.inner, properties.innerExtents) ||
      parseList(parser, "sizes", parseSize) || parseCondition(parser, "facts", properties.facts))
    return failure();
  properties.sizes = graph::ExprsAttr::get(parser.getContext(), sizes);
  properties.typical = parser.getBuilder().getDenseI64ArrayAttr(typical);
  if (succeeded(parser.parseOptionalKeyword("approximate")))
    properties.approximate = parser.getBuilder().getUnitAttr();

  Region *body = result.addRegion();
  if (parser.parseOptionalAttrDictWithKeyword(result.attributes) ||
      parser.parseRegion(*body, buffers))
    return failure();
  if (body->empty())
    body->emplaceBlock();
  return success();
}

void DefOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  printer.printSymbolName(getSymName());
  printer << '(';
  llvm::interleaveComma(getBody()->getArguments(), printer,
                        [&](BlockArgument buffer) { printer.printRegionArgument(buffer); });
  printer << ')';
  printAxes(printer, "parallel", getParallel(), getParallelExtents());
  printAxes(printer, "inner", getInner(), getInnerExtents());
  printList(printer, "sizes", getSizes().size(), [&](size_t i) {
    graph::printExpr(printer, getSizes()[i]);
    printer << " = " << getTypical()[i];
  });
  printCondition(printer, "facts", getFactsAttr());
  if (getApproximate())
    printer << " approximate";
  printer.printOptionalAttrDictWithKeyword((*this)->getDiscardableAttrDictionary().getValue());
  printer << ' ';
  printer.printRegion(getBodyRegion(), /*printEntryBlockArgs=*/false);
}

/// `%buffer[offset] if "mask"`
template <typename Properties>
static ParseResult parseElement(OpAsmParser &parser, OpAsmParser::UnresolvedOperand &buffer,
                                Properties &properties) {
  sym::Expr offset;
  if (parser.parseOperand(buffer) || parser.parseLSquare() || graph::parseExpr(parser, offset) ||
      parser.parseRSquare())
    return failure();
  properties.offset = graph::ExprAttr::get(parser.getContext(), offset);
  return parseCondition(parser, "if", properties.mask);
}

template <typename Op>
static void printElement(OpAsmPrinter &printer, Op op) {
  printer << op.getBuffer() << '[';
  graph::printExpr(printer, op.getOffset());
  printer << ']';
  printCondition(printer, "if", op.getMaskAttr());
}

static ParseResult parseBufferType(OpAsmParser &parser, OperationState &result, BufferType &type) {
  return failure(parser.parseOptionalAttrDict(result.attributes) || parser.parseColon() ||
                 parser.parseCustomTypeWithFallback(type));
}

static void printBufferType(OpAsmPrinter &printer, Operation *op, BufferType type) {
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  printer << " : ";
  printer.printStrippedAttrOrType(type);
}

ParseResult LoadOp::parse(OpAsmParser &parser, OperationState &result) {
  OpAsmParser::UnresolvedOperand buffer;
  SmallVector<OpAsmParser::UnresolvedOperand> subscripts;
  BufferType type;
  if (parseElement(parser, buffer, result.getOrAddProperties<Properties>()) ||
      (succeeded(parser.parseOptionalKeyword("using")) && parser.parseOperandList(subscripts)) ||
      parseBufferType(parser, result, type) ||
      parser.resolveOperand(buffer, type, result.operands) ||
      parser.resolveOperands(subscripts, parser.getBuilder().getI64Type(), result.operands))
    return failure();
  result.addTypes(scalarTypeOf(type.getElementType()));
  return success();
}

void LoadOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  printElement(printer, *this);
  if (!getSubscripts().empty())
    printer << " using " << getSubscripts();
  printBufferType(printer, *this, getBuffer().getType());
}

ParseResult StoreOp::parse(OpAsmParser &parser, OperationState &result) {
  auto &properties = result.getOrAddProperties<Properties>();
  properties.axes = graph::ExprsAttr::get(parser.getContext(), {});
  OpAsmParser::UnresolvedOperand value, buffer;
  SmallVector<OpAsmParser::UnresolvedOperand> subscripts;
  BufferType type;
  if (StringRef word; succeeded(parser.parseOptionalKeyword(&word, {"add", "mul", "max", "min"})))
    properties.combiner = CombinerAttr::get(parser.getContext(), *symbolizeCombiner(word));
  return failure(
      parser.parseOperand(value) || parser.parseKeyword("to") ||
      parseElement(parser, buffer, properties) ||
      (succeeded(parser.parseOptionalKeyword("using")) && parser.parseOperandList(subscripts)) ||
      (succeeded(parser.parseOptionalKeyword("over")) &&
       parser.parseCustomAttributeWithFallback(properties.axes)) ||
      parseBufferType(parser, result, type) ||
      parser.resolveOperand(value, scalarTypeOf(type.getElementType()), result.operands) ||
      parser.resolveOperand(buffer, type, result.operands) ||
      parser.resolveOperands(subscripts, parser.getBuilder().getI64Type(), result.operands));
}

void StoreOp::print(OpAsmPrinter &printer) {
  if (std::optional<Combiner> combiner = getCombiner())
    printer << ' ' << stringifyCombiner(*combiner);
  printer << ' ' << getValue() << " to ";
  printElement(printer, *this);
  if (!getSubscripts().empty())
    printer << " using " << getSubscripts();
  if (!getAxes().empty()) {
    printer << " over ";
    printer.printStrippedAttrOrType(getAxesAttr());
  }
  printBufferType(printer, *this, getBuffer().getType());
}

} // namespace onnxc::kernel
