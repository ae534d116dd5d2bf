// Quantized tensors, and the products of them. Weights are unpacked by the kernel that reads them.
#include "compiler/onnx/ops/Quantization.h"

#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Matmul.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {

Tensor spread(Tensor parameter, Tensor x, int64_t axis, int64_t block) {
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

Tensor requantize(Node &node, Tensor sums, Tensor leftScale, Tensor rightScale, size_t scaleIndex) {
  Tensor quotient = asFloat32(sums) * (asFloat32(leftScale) * asFloat32(rightScale) /
                                       asFloat32(spread(node.input(scaleIndex), sums, 0)));
  DataType type = node.flow.typeOf(node.input(scaleIndex + 1));
  Tensor zero = spread(decode(node.input(scaleIndex + 1), node.flow), sums, 0);
  return isCoded(type) ? castTo(quotient + zero, type, node.flow)
                       : toInteger(quotient, zero, type, node.flow);
}

DynamicallyQuantized::DynamicallyQuantized(Tensor x, llvm::ArrayRef<int64_t> axes,
                                           FlowBuilder &flow) {
  Builder &b = x.builder();
  x = asFloat32(x);
  auto extreme = [&](Combiner which) {
    Tensor value = b.reduce(which, x, axes);
    return std::ssize(axes) == x.rank() ? b.reshape(value, {}) : value;
  };
  Tensor least = b.min(extreme(Combiner::Min), 0), range = b.max(extreme(Combiner::Max), 0) - least;
  // ONNX's body of the operator divides a tensor of zeros by 0.
  scale = b.select(b.equal(range, 0), 1, range / UINT8_MAX);
  zero = toInteger(-least / scale, {}, DataType::UInt8, flow);
  codes = toInteger(x / scale, zero, DataType::UInt8, flow);
}

Tensor multiplyQuantized(Node &node, Tensor lhs, Tensor lhsScale, Tensor lhsZero, Tensor rhs,
                         Tensor rhsScale, Tensor rhsZero) {
  Tensor sums = node.apply("MatMulInteger", {lhs, rhs, lhsZero, rhsZero});
  return sums.builder().convert(asFloat32(sums) * (asFloat32(lhsScale) * asFloat32(rhsScale)),
                                rhsScale.isFloat() ? rhsScale.elementType()
                                                   : sums.builder().ops().getF32Type());
}

Tensor packedInput(Node &node, size_t index, int64_t bits) {
  Tensor bytes = node.inputOfRank(index, 1);
  if (node.flow.typeOf(bytes) != DataType::UInt8 || !llvm::is_contained({2, 4, 8}, bits))
    fail("its input {} must be uint8 with codes of 2, 4 or 8 bits, but is {} with {}", index,
         nameOf(node.flow.typeOf(bytes)), bits);
  return bytes;
}

namespace {

Tensor parameterOf(Node &node, size_t index, mlir::Type element) {
  int64_t block = node.intAttr("block_size", 0);
  if (block < 0)
    fail("its block_size is negative");
  Tensor values = decode(node.input(index), node.flow);
  return spread(values.builder().cast(values, element), node.input(0), node.intAttr("axis", 1),
                block);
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

Tensor lowerDynamicQuantizeLinear(Node &node, Builder &) {
  DynamicallyQuantized x(node.input(0), axisRange(0, node.input(0).rank()), node.flow);
  return node.setOutputs({x.codes, x.scale, x.zero});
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
                    node.input(4), 6);
}

Tensor lowerQLinearConv(Node &node, Builder &) {
  Tensor sums = convolve(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0));
  if (node.hasInput(8))
    sums = sums + perChannel(node.input(8), sums.dim(1), sums.rank());
  return requantize(node, sums, spread(node.input(1), sums, 1), spread(node.input(4), sums, 1), 6);
}

Tensor lowerMatMulNBits(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t bits = node.intAttr("bits", 4), block = node.positiveAttr("block_size"),
          terms = node.positiveAttr("K"), columns = node.positiveAttr("N");
  node.ignoreAttrs({"accuracy_level"});
  node.requireAttr("weight_prepacked", 0);
  Tensor bytes = packedInput(node, 1, bits);
  if (block % (8 / bits) != 0)
    fail("its blocks must be whole bytes");
  Expr blocks = ceilDiv(Expr(terms), block);
  Tensor codes = unpackBits(b.reshape(bytes, {columns, blocks, block / (8 / bits)}), bits);
  Tensor zero = b.scalar(1 << (bits - 1), x.elementType());
  if (Tensor given = node.optionalInput(3))
    zero =
        given.isFloat()
            ? b.reshape(given, {columns, blocks, 1})
            : b.unsqueeze(
                  b.slice(unpackBits(b.reshape(given, {columns, ceilDiv(blocks, 8 / bits)}), bits),
                          1, 0, blocks),
                  {2});
  Tensor scale = b.reshape(node.input(2), {columns, blocks, 1});
  if (node.hasInput(4)) {
    // Each term names the block whose scale and zero point it has.
    Tensor groups =
        b.padWithZeros(b.reshape(node.input(4), Expr(terms)), {0}, blocks * block - terms);
    Tensor valid = node.checks.indices(groups = b.reshape(groups, {blocks, block}), blocks, 1);
    scale = orPoison(valid, b.take(b.squeeze(scale, {2}), groups, 1), 1);
    zero = zero.rank() == 0 ? zero : b.take(b.squeeze(zero, {2}), groups, 1);
  }
  Tensor weight = (b.cast(codes, x.elementType()) - b.cast(zero, x.elementType())) * scale;
  Tensor y = multiplyMatrices(
      x, b.swapAxes(b.slice(b.regroup(weight, 1, 3, blocks * block), 1, 0, terms), 0, 1));
  return node.hasInput(5) ? y + node.input(5) : y;
}

/// bitsandbytes' codes: the first of a byte is its high half, and blocks run on across rows.
Tensor lowerMatMulBnb4(Node &node, Builder &b) {
  static const std::vector<double> kFloat4 = {0,       1. / 192, 2. / 3,  1,         1. / 3,  0.5,
                                              1. / 6,  0.25,     -0.,     -1. / 192, -2. / 3, -1,
                                              -1. / 3, -0.5,     -1. / 6, -0.25};
  static const std::vector<double> kNormalFloat4 = {
      -1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
      0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};
  Tensor x = node.input(0);
  int64_t block = node.positiveAttr("block_size"), type = node.intAttr("quant_type");
  Expr terms = node.positiveAttr("K"), columns = node.positiveAttr("N");
  node.ignoreAttrs({"training_mode"});
  if (type != 0 && type != 1)
    fail("its attribute quant_type is {}, and must be 0 or 1", type);
  Tensor bytes = b.reshape(packedInput(node, 1, 4), {ceilDiv(terms * columns, 2), 1});
  Tensor codes = b.slice(flatten(reverse(unpackBits(bytes, 4), 1)), 0, 0, terms * columns);
  Tensor values = b.take(b.constant(graph::Constant::ofFloats(b.ops().getF32Type(), {16},
                                                              type == 0 ? kFloat4 : kNormalFloat4)),
                         codes, 0);
  Tensor weight = b.reshape(
      b.convert(values * spread(asFloat32(node.input(2)), values, 0, block), x.elementType()),
      {columns, terms});
  return multiplyMatrices(x, node.boolAttr("transB", true) ? b.swapAxes(weight, 0, 1) : weight);
}

/// Only the gathered codes are widened.
Tensor lowerGatherBlockQuantized(Node &node, Builder &b) {
  Tensor data = node.inputOfRank(0, 1), indices = asInt64(node.input(1));
  int64_t rank = data.rank(), axis = node.axisAttr("gather_axis", rank, 0),
          blockAxis = node.axisAttr("quantize_axis", rank, 1),
          block = node.positiveAttr("block_size", 128), bits = node.intAttr("bits", 4);
  bool isPacked = node.flow.typeOf(data) == DataType::UInt8;
  auto codesOf = [&](size_t index) {
    return isPacked ? unpackBits(packedInput(node, index, bits), bits)
                    : decode(node.input(index), node.flow);
  };
  Tensor codes = codesOf(0), valid = node.checks.indices(indices, codes.dim(axis), axis);
  Tensor y = asFloat32(b.take(codes, indices, axis));
  Shape shape(codes.shape());
  shape[blockAxis] = ceilDiv(shape[blockAxis], block);
  auto parameter = [&](Tensor all) {
    all = b.reshape(all, shape);
    if (axis == blockAxis)
      return asFloat32(
          b.take(all, b.select(indices < 0, indices + codes.dim(axis), indices) / block, axis));
    return spread(asFloat32(b.take(all, indices, axis)), y,
                  blockAxis + (blockAxis > axis ? indices.rank() - 1 : 0), block);
  };
  if (node.hasInput(3)) {
    node.inputOfRank(3, rank, rank);
    Tensor zeros = codesOf(3);
    b.require(shape.back() <= zeros.dim(-1),
              [] { return "its zero points must match its scales"; });
    y = y - parameter(b.slice(zeros, rank - 1, 0, shape.back()));
  } else if (isPacked) {
    y = y - (1 << (bits - 1));
  }
  Tensor scales = node.input(2);
  if (!scales.isFloat())
    fail("its scales cannot be of type {}", nameOf(node.flow.typeOf(scales)));
  return orPoison(valid, b.convert(y * parameter(scales), scales.elementType()), axis);
}

} // namespace

llvm::ArrayRef<OpLowering> quantizationOps() {
  static const OpLowering rows[] = {
      {"ConvInteger", {10}, lowerConvInteger},
      {"DequantizeLinear", {10, 13, 19, 21, 23, 24, 25}, lowerDequantizeLinear},
      {"DynamicQuantizeLinear", {11}, lowerDynamicQuantizeLinear},
      {"MatMulInteger", {10}, lowerMatMulInteger},
      {"QLinearConv", {10}, lowerQLinearConv},
      {"QLinearMatMul", {10, 21}, lowerQLinearMatMul},
      {"QuantizeLinear", {10, 13, 19, 21, 23, 24, 25}, lowerQuantizeLinear},
      {"com.microsoft.GatherBlockQuantized", {1}, lowerGatherBlockQuantized},
      {"com.microsoft.MatMulBnb4", {1}, lowerMatMulBnb4},
      {"com.microsoft.MatMulNBits", {1}, lowerMatMulNBits, "no prepacked weights"},
  };
  return rows;
}

} // namespace onnxc::importer
