// Quantized tensors, and the products of them. Weights are unpacked by the kernel that reads them.
#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Matmul.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

/// A scale or zero point for the whole tensor, for each position of an axis, or for each block.
Tensor spread(Tensor parameter, Tensor x, int64_t axis, int64_t block = 0) {
  Builder &b = x.builder();
  if (parameter.type().getNumElements().is(1) && block == 0)
    return b.reshape(parameter, {});
  axis = normalizeAxis(axis, x.rank());
  Shape shape = block == 0 ? Shape(x.rank(), 1) : Shape(x.shape());
  shape[axis] = ceilDiv(x.dim(axis), std::max<int64_t>(block, 1));
  parameter = b.reshape(parameter, shape);
  if (block == 0)
    return parameter;
  shape.insert(shape.begin() + axis + 1, block);
  return b.slice(b.regroup(b.broadcast(b.unsqueeze(parameter, {axis + 1}), shape), axis, axis + 2,
                           shape[axis] * block),
                 axis, 0, x.dim(axis));
}

Tensor parameterOf(Node &node, size_t index, mlir::Type element) {
  int64_t block = node.intAttr("block_size", 0);
  if (block < 0)
    fail("its block_size is negative");
  Tensor values = decode(node.input(index), node.flow);
  return spread(values.builder().cast(values, element), node.input(0), node.intAttr("axis", 1),
                block);
}

/// Rounds to the even neighbour, adds the zero point, and saturates.
Tensor toInteger(Tensor quotient, Tensor zero, DataType type, FlowBuilder &flow) {
  using enum DataType;
  Builder &b = quotient.builder();
  bool isSigned = llvm::is_contained({Int2, Int4, Int8, Int16, Int32}, type);
  int64_t least = isSigned ? llvm::minIntN(bitWidth(type)) : 0;
  Tensor rounded =
      b.apply(ScalarFn::Round, bitWidth(type) > 16 ? asFloat64(quotient) : b.atLeastF32(quotient));
  rounded = zero ? rounded + b.cast(zero, rounded.elementType()) : rounded;
  return castTo(
      b.clamp(rounded, least, least + static_cast<int64_t>(llvm::maxUIntN(bitWidth(type)))), type,
      flow);
}

Tensor lowerQuantizeLinear(Node &node, Builder &b) {
  using enum DataType;
  DataType type =
      node.dataTypeAttr("output_dtype", node.hasInput(2) ? node.flow.typeOf(node.input(2)) : UInt8);
  Tensor scale = decode(node.input(1), node.flow);
  mlir::Type precision =
      node.typeAttr("precision", scale.isFloat() ? scale.elementType() : b.ops().getF32Type());
  Tensor quotient = b.cast(b.atLeastF32(b.cast(node.input(0), precision)) /
                               b.atLeastF32(parameterOf(node, 1, precision)),
                           precision);
  Tensor zero = node.hasInput(2) ? parameterOf(node, 2, b.ops().getF32Type()) : Tensor();
  bool saturates = node.boolAttr("saturate", true);
  if (!isCoded(type) || llvm::is_contained({Int2, UInt2, Int4, UInt4}, type))
    return toInteger(quotient, zero, type, node.flow);
  return castTo(zero ? asFloat32(quotient) + zero : quotient, type, node.flow, {saturates});
}

Tensor lowerDequantizeLinear(Node &node, Builder &b) {
  mlir::Type f32 = b.ops().getF32Type();
  Tensor x = asFloat32(decode(node.input(0), node.flow));
  Tensor y = (node.hasInput(2) ? x - parameterOf(node, 2, f32) : x) * parameterOf(node, 1, f32);
  return b.convert(y,
                   node.typeAttr("output_dtype", decode(node.input(1), node.flow).elementType()));
}

/// The input less its zero point, which may be left out, or vary along `axis`.
Tensor centred(Node &node, size_t index, size_t zeroIndex, int64_t axis) {
  Tensor x = decode(node.input(index), node.flow);
  Builder &b = x.builder();
  mlir::Type wide = x.isFloat() ? x.elementType() : b.ops().getI32Type();
  if (!node.hasInput(zeroIndex))
    return b.cast(x, wide);
  Tensor zero = b.cast(decode(node.input(zeroIndex), node.flow), wide);
  return b.cast(x, wide) - (zero.rank() > 1 ? zero : spread(zero, x, axis));
}

Tensor requantize(Node &node, Tensor sums, Tensor leftScale, Tensor rightScale) {
  Tensor quotient = asFloat32(sums) * (asFloat32(leftScale) * asFloat32(rightScale) /
                                       asFloat32(spread(node.input(6), sums, 0)));
  DataType type = node.flow.typeOf(node.input(7));
  Tensor zero = spread(decode(node.input(7), node.flow), sums, 0);
  return isCoded(type) ? castTo(quotient + zero, type, node.flow)
                       : toInteger(quotient, zero, type, node.flow);
}

Tensor lowerMatMulInteger(Node &node, Builder &) {
  return multiplyMatrices(centred(node, 0, 2, -2), centred(node, 1, 3, -1));
}
Tensor lowerConvInteger(Node &node, Builder &) {
  return convolve(node, centred(node, 0, 2, 1), centred(node, 1, 3, 0));
}

Tensor lowerQLinearMatMul(Node &node, Builder &) {
  Tensor sums = multiplyMatrices(centred(node, 0, 2, -2), centred(node, 3, 5, -1));
  return requantize(node, sums,
                    node.input(1).rank() > 1 ? node.input(1) : spread(node.input(1), sums, -2),
                    node.input(4));
}

Tensor lowerQLinearConv(Node &node, Builder &) {
  Tensor sums = convolve(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0));
  if (node.hasInput(8))
    sums = sums + perChannel(node.input(8), sums.dim(1), sums.rank());
  return requantize(node, sums, spread(node.input(1), sums, 1), spread(node.input(4), sums, 1));
}

Tensor lowerMatMulNBits(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t bits = node.intAttr("bits", 4), block = node.positiveAttr("block_size"),
          terms = node.positiveAttr("K"), columns = node.positiveAttr("N");
  node.ignoreAttrs({"accuracy_level"});
  if (!llvm::is_contained({2, 4, 8}, bits) || block % (8 / bits) != 0 || node.hasInput(4))
    fail("it needs 2, 4 or 8 bits, blocks of whole bytes, and no g_idx");
  Expr blocks = ceilDiv(Expr(terms), block);
  Tensor codes = unpackBits(b.reshape(node.input(1), {columns, blocks, block / (8 / bits)}), bits);
  Tensor zero = b.scalar(1 << (bits - 1), x.elementType());
  if (Tensor given = node.optionalInput(3))
    zero =
        given.isFloat()
            ? b.reshape(given, {columns, blocks, 1})
            : b.unsqueeze(
                  b.slice(unpackBits(b.reshape(given, {columns, ceilDiv(blocks, 8 / bits)}), bits),
                          1, 0, blocks),
                  {2});
  Tensor weight = (b.cast(codes, x.elementType()) - b.cast(zero, x.elementType())) *
                  b.reshape(node.input(2), {columns, blocks, 1});
  Tensor y = multiplyMatrices(
      x, b.swapAxes(b.slice(b.regroup(weight, 1, 3, blocks * block), 1, 0, terms), 0, 1));
  return node.hasInput(5) ? y + node.input(5) : y;
}

} // namespace

llvm::ArrayRef<OpLowering> quantizationOps() {
  static const OpLowering rows[] = {
      {"ConvInteger", {10}, lowerConvInteger},
      {"DequantizeLinear", {10, 13, 19, 21, 23, 24, 25}, lowerDequantizeLinear},
      {"MatMulInteger", {10}, lowerMatMulInteger},
      {"QLinearConv", {10}, lowerQLinearConv},
      {"QLinearMatMul", {10, 21}, lowerQLinearMatMul},
      {"QuantizeLinear", {10, 13, 19, 21, 23, 24, 25}, lowerQuantizeLinear},
      {"com.microsoft.MatMulNBits", {1}, lowerMatMulNBits, "no g_idx"},
  };
  return rows;
}

} // namespace onnxc::importer
