// Operators that are one scalar function, or nearly.
#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"

namespace onnxc::importer {
using enum ScalarFn;

template <ScalarFn Fn>
static Tensor direct(Node &node, Builder &b) {
  return b.apply(Fn, node.inputs());
}

template <ScalarFn Fn>
static Tensor swapped(Node &node, Builder &b) {
  return b.apply(Fn, {node.input(1), node.input(0)});
}

template <ScalarFn Fn>
static Tensor variadic(Node &node, Builder &b) {
  Tensors inputs = node.inputs();
  return std::accumulate(inputs.begin() + 1, inputs.end(), inputs.front(),
                         [&](Tensor all, Tensor next) { return b.apply(Fn, {all, next}); });
}

static Tensor lowerMean(Node &node, Builder &b) {
  return variadic<Add>(node, b) / node.inputs().size();
}

static Tensor lowerReciprocal(Node &node, Builder &) { return 1.0 / node.input(0); }

static Tensor lowerErf(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return x.isFloat() ? b.apply(Erf, x)
                     : b.cast(b.apply(Erf, b.cast(x, b.ops().getF64Type())), x.elementType());
}

static Tensor divide(ScalarFn fn, Node &node, Builder &b) {
  Tensor x = node.input(0), divisor = node.input(1);
  if (!divisor.isFloat())
    divisor = orElse(node.checks.divisors(divisor, b.broadcastShapes(x.shape(), divisor.shape())),
                     divisor, 1);
  return b.apply(fn, {x, divisor});
}

static Tensor lowerDiv(Node &node, Builder &b) { return divide(Div, node, b); }

static Tensor lowerMod(Node &node, Builder &b) {
  return divide(node.boolAttr("fmod", false) ? Rem : Mod, node, b);
}

static Tensor lowerPow(Node &node, Builder &b) {
  Tensor base = node.input(0), exponent = node.input(1);
  if (!base.isFloat() && node.checks.mayBeNegative(exponent))
    base = orElse(node.checks.that(~(b.equal(base, 0) & (exponent < 0)), exponent,
                                   "integer division by zero: 0 is raised to the power {value}"),
                  base, 1);
  // A narrow float would round a large exponent, and an integer drop its fraction.
  mlir::Type common = base.elementType();
  if (exponent.elementType() != common && (base.isFloat() || exponent.isFloat()))
    common = base.isFloat() && !common.isF64() ? b.ops().getF32Type() : b.ops().getF64Type();
  Tensor wide = base.isFloat() ? b.convert(base, common) : b.cast(base, common);
  Tensor power = b.apply(Pow, {wide, b.cast(exponent, common)});
  return base.isFloat() ? b.convert(power, base.elementType()) : b.cast(power, base.elementType());
}

static Tensor lowerBitShift(Node &node, Builder &b) {
  return b.apply(node.choiceAttr("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Shl : Shr,
                 node.inputs());
}

static Tensor lowerIsInf(Node &node, Builder &b) {
  Tensor x = decode(node.input(0), node.flow);
  bool negative = node.boolAttr("detect_negative", true),
       positive = node.boolAttr("detect_positive", true);
  if (negative == positive)
    return negative ? b.apply(IsInf, x) : b.broadcast(b.scalar(0, b.ops().getI1Type()), x.shape());
  return b.equal(x, positive ? HUGE_VAL : -HUGE_VAL);
}

static Tensor lowerCast(Node &node, Builder &b) {
  using enum DataType;
  Tensor x = node.input(0);
  DataType to = node.hasInput(1) ? node.flow.typeOf(node.input(1)) : node.dataTypeAttr("to");
  // NaN becomes the lowest int32 or int64, which nobody takes for a result. These have no such
  // value.
  if (x.isFloat() && !node.checks.isInDefinition &&
      llvm::is_contained({Int8, Int16, UInt8, UInt16, UInt32, UInt64}, to))
    x = orElse(
        node.checks.that(~b.apply(IsNan, x), x, fmt::format("{{value}} is no {}", nameOf(to))), x,
        0);
  return castTo(
      x, to, node.flow,
      {node.boolAttr("saturate", true), node.choiceAttr("round_mode", {"up", "down", "nearest"})});
}

static Tensor lowerBitCast(Node &node, Builder &) {
  return bitCastTo(node.input(0), node.dataTypeAttr("to"), node.flow);
}

template <ScalarFn Fn>
static Tensor onValues(Node &node, Builder &b) {
  return b.apply(Fn, decode(node.input(0), node.flow));
}

llvm::ArrayRef<OpLowering> arithmeticOps() {
  static const OpLowering rows[] = {
      {"Abs", {6, 13}, direct<Abs>},
      {"Acos", {7, 22}, direct<Acos>},
      {"Acosh", {9, 22}, direct<Acosh>},
      {"Add", {7, 13, 14}, direct<Add>},
      {"And", {7}, direct<And>},
      {"Asin", {7, 22}, direct<Asin>},
      {"Asinh", {9, 22}, direct<Asinh>},
      {"Atan", {7, 22}, direct<Atan>},
      {"Atanh", {9, 22}, direct<Atanh>},
      {"BitCast", {26}, lowerBitCast, "a NaN's payload is lost"},
      {"BitShift", {11}, lowerBitShift},
      {"BitwiseAnd", {18}, direct<And>},
      {"BitwiseNot", {18}, direct<Not>},
      {"BitwiseOr", {18}, direct<Or>},
      {"BitwiseXor", {18}, direct<Xor>},
      {"Cast", {6, 9, 13, 19, 21, 23, 24, 25}, lowerCast},
      {"CastLike", {15, 19, 21, 23, 24, 25}, lowerCast},
      {"Ceil", {6, 13}, direct<Ceil>},
      {"Cos", {7, 22}, direct<Cos>},
      {"Cosh", {9, 22}, direct<Cosh>},
      {"Div", {7, 13, 14}, lowerDiv},
      {"Equal", {7, 11, 13, 19}, direct<Eq>},
      {"Erf", {9, 13}, lowerErf},
      {"Exp", {6, 13}, direct<Exp>},
      {"Floor", {6, 13}, direct<Floor>},
      {"Greater", {7, 9, 13}, swapped<Lt>},
      {"GreaterOrEqual", {12, 16}, swapped<Le>},
      {"IsInf", {10, 20}, lowerIsInf},
      {"IsNaN", {9, 13, 20}, onValues<IsNan>},
      {"Less", {7, 9, 13}, direct<Lt>},
      {"LessOrEqual", {12, 16}, direct<Le>},
      {"Log", {6, 13}, direct<Log>},
      {"Max", {6, 8, 12, 13}, variadic<Max>},
      {"Mean", {6, 8, 13}, lowerMean},
      {"Min", {6, 8, 12, 13}, variadic<Min>},
      {"Mod", {10, 13}, lowerMod},
      {"Mul", {7, 13, 14}, direct<Mul>},
      {"Neg", {6, 13}, direct<Neg>},
      {"Not", {1}, direct<Not>},
      {"Or", {7}, direct<Or>},
      {"Pow", {7, 12, 13, 15}, lowerPow},
      {"Reciprocal", {6, 13}, lowerReciprocal},
      {"Round", {11, 22}, direct<Round>},
      {"Sigmoid", {6, 13}, direct<Sigmoid>},
      {"Sign", {9, 13}, direct<Sign>},
      {"Sin", {7, 22}, direct<Sin>},
      {"Sinh", {9, 22}, direct<Sinh>},
      {"Sqrt", {6, 13}, direct<Sqrt>},
      {"Sub", {7, 13, 14}, direct<Sub>},
      {"Sum", {6, 8, 13}, variadic<Add>},
      {"Tan", {7, 22}, direct<Tan>},
      {"Tanh", {6, 13}, direct<Tanh>},
      {"Where", {9, 16}, direct<Select>},
      {"Xor", {7}, direct<Xor>},
  };
  return rows;
}

} // namespace onnxc::importer
