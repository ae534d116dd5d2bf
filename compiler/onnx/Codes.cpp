#include "compiler/onnx/Codes.h"

#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"

#include <cmath>

using llvm::APFloat;
using llvm::ArrayRef;

namespace onnxc::importer {
using graph::Builder;
using graph::Constant;

static mlir::Type elementOf(DataType type, Builder &b) {
  return toElementType(type, b.ops().getContext());
}

static Tensor shiftsWithinByte(Builder &b, int64_t bits) {
  return b.cast(b.iota(8 / bits) * bits, elementOf(DataType::UInt8, b));
}

Tensor unpackBits(Tensor bytes, int64_t bits) {
  Builder &b = bytes.builder();
  if (bits == 8)
    return bytes;
  int64_t last = bytes.rank() - 1;
  Tensor codes =
      b.binary(ScalarFn::Shr, b.unsqueeze(bytes, {last + 1}), shiftsWithinByte(b, bits)) &
      ((1 << bits) - 1);
  return b.regroup(codes, last, last + 2, bytes.dim(-1) * (8 / bits));
}

Expr packedLength(DataType type, ArrayRef<Expr> shape) {
  return ceilDiv(sym::product(shape), 8 / bitWidth(type));
}

Tensor unpack(Tensor bytes, DataType type, ArrayRef<Expr> shape) {
  Builder &b = bytes.builder();
  return b.reshape(b.slice(unpackBits(bytes, bitWidth(type)), 0, 0, sym::product(shape)), shape);
}

Tensor pack(Tensor codes, DataType type) {
  Builder &b = codes.builder();
  int64_t perByte = 8 / bitWidth(type);
  Expr count = codes.type().getNumElements(), length = packedLength(type, codes.shape());
  Tensor grouped = b.reshape(b.padWithZeros(b.reshape(codes, count), {0}, length * perByte - count),
                             {length, perByte});
  return b.reshape(
      b.sum(b.binary(ScalarFn::Shl, grouped, shiftsWithinByte(b, bitWidth(type))), {1}), length);
}

Tensor constantOf(const TensorDef &tensor, Builder &b, FlowBuilder &flow,
                  const std::optional<Constant> &traced) {
  Tensor stored = b.constant(traced ? *traced : toConstant(tensor, b.ops().getContext()));
  mlir::Value(stored).setLoc(b.ops().getUnknownLoc());
  return flow.retype(bitWidth(tensor.type) < 8
                         ? unpack(stored, tensor.type, Shape(ArrayRef(tensor.shape)))
                         : stored,
                     tensor.type);
}

/// Null for an integer type.
static const llvm::fltSemantics *semanticsOf(DataType type) {
  using enum DataType;
  static const std::map<DataType, const llvm::fltSemantics *> kSemantics = {
      {Float8E4M3FN, &APFloat::Float8E4M3FN()}, {Float8E4M3FNUZ, &APFloat::Float8E4M3FNUZ()},
      {Float8E5M2, &APFloat::Float8E5M2()},     {Float8E5M2FNUZ, &APFloat::Float8E5M2FNUZ()},
      {Float4E2M1, &APFloat::Float4E2M1FN()},   {Float8E8M0, &APFloat::Float8E8M0FNU()}};
  return kSemantics.contains(type) ? kSemantics.at(type) : nullptr;
}

static std::vector<double> valuesOf(DataType type) {
  std::vector<double> values;
  for (uint64_t code = 0; code < uint64_t{1} << bitWidth(type); ++code)
    values.push_back(
        APFloat(*semanticsOf(type), llvm::APInt(bitWidth(type), code)).convertToDouble());
  return values;
}

static Tensor tableOf(Builder &b, ArrayRef<double> values, mlir::Type element) {
  return b.constant(Constant::ofFloats(element, {std::ssize(values)}, values));
}

Tensor decode(Tensor x, FlowBuilder &flow) {
  Builder &b = x.builder();
  DataType type = flow.typeOf(x);
  if (!isCoded(type))
    return x;
  if (type == DataType::Float8E4M3FN)
    return b.recode(ScalarFn::FromE4M3, x, b.ops().getF32Type());
  if (semanticsOf(type))
    return b.take(tableOf(b, valuesOf(type), b.ops().getF32Type()), x, 0);
  int64_t sign = type == DataType::Int4 || type == DataType::Int2 ? 1 << (bitWidth(type) - 1) : 0;
  return b.binary(ScalarFn::Xor, b.cast(x, b.ops().getI8Type()), sign) - sign;
}

/// How many of the ascending `limits` an f64 is at or above, by bisection.
static Tensor countReached(Tensor x, std::vector<double> limits) {
  Builder &b = x.builder();
  limits.resize(llvm::NextPowerOf2(limits.size()) - 1, NAN);
  Tensor table = tableOf(b, limits, x.elementType()), count = b.scalar(0, b.ops().getI32Type());
  for (int64_t step = (std::ssize(limits) + 1) / 2; step > 0; step /= 2)
    count = b.select(x >= b.take(table, count + (step - 1), 0), count + step, count);
  return count;
}

static Tensor hasSignBit(Tensor x) { return (x < 0) | (1.0 / x < 0); }

static Tensor encodeFloat(Tensor x, DataType type, const Rounding &rounding) {
  Builder &b = x.builder();
  const llvm::fltSemantics &semantics = *semanticsOf(type);
  auto codeOf = [](const APFloat &value) {
    return static_cast<int64_t>(value.bitcastToAPInt().getZExtValue());
  };
  bool isExponent = type == DataType::Float8E8M0, hasNan = APFloat::semanticsHasNaN(semantics);
  int64_t largest = codeOf(APFloat::getLargest(semantics)),
          signBit = isExponent ? 0 : 1 << (bitWidth(type) - 1);
  std::vector<double> values = valuesOf(type), limits;
  values.resize(largest + 1);
  values.push_back(isExponent ? 2 * values.back() : 2 * values.back() - values[largest - 1]);
  for (int64_t code : llvm::seq(largest + 1)) {
    double low = values[code], middle = (low + values[code + 1]) / 2;
    if (!isExponent) // A tie goes to the even code.
      limits.push_back(code % 2 == 1 ? middle : std::nextafter(middle, HUGE_VAL));
    else
      limits.push_back(rounding.mode == "up"     ? std::nextafter(low, HUGE_VAL)
                       : rounding.mode == "down" ? values[code + 1]
                                                 : middle);
  }
  Tensor magnitude = countReached(b.abs(x), limits), isNan = b.apply(ScalarFn::IsNan, x);
  bool hasOneZero = hasNan && codeOf(APFloat::getNaN(semantics)) == signBit;
  if (rounding.saturates || !hasNan)
    magnitude = b.min(magnitude, largest);
  else if (!APFloat::semanticsHasInf(semantics))
    isNan = isNan | (magnitude > largest);
  Tensor sign =
      b.cast(hasOneZero ? (x < 0) & (magnitude > 0) : hasSignBit(x), magnitude.elementType()) *
      signBit;
  return b.select(isNan, hasNan ? codeOf(APFloat::getNaN(semantics)) : signBit, magnitude | sign);
}

Tensor castTo(Tensor x, DataType type, FlowBuilder &flow, const Rounding &rounding) {
  Builder &b = x.builder();
  if (flow.typeOf(x) == type)
    return x;
  x = decode(x, flow);
  if (!isCoded(type))
    return b.cast(x, elementOf(type, b));
  if (type == DataType::Float8E4M3FN && rounding.saturates && x.isFloat() &&
      !x.elementType().isF64())
    return flow.retype(b.recode(ScalarFn::ToE4M3, x, elementOf(type, b)), type);
  Tensor codes = semanticsOf(type) ? encodeFloat(b.cast(x, b.ops().getF64Type()), type, rounding)
                                   : b.cast(x, b.ops().getI32Type()) & ((1 << bitWidth(type)) - 1);
  return flow.retype(b.cast(codes, elementOf(type, b)), type);
}

namespace {

/// The fields of an IEEE float. All arithmetic on them is exact in f64.
struct Fields {
  explicit Fields(mlir::Type element) {
    const llvm::fltSemantics &semantics = mlir::cast<mlir::FloatType>(element).getFloatSemantics();
    bits = element.getIntOrFloatBitWidth();
    fraction = APFloat::semanticsPrecision(semantics) - 1;
    special = (int64_t{1} << (bits - 1 - fraction)) - 1;
    for (int64_t exponent : llvm::seq(special + 1))
      powers.push_back(
          std::ldexp(1, static_cast<int>(std::max<int64_t>(exponent, 1) - special / 2)));
  }

  Tensor toBits(Tensor x) const {
    Builder &b = x.builder();
    x = b.cast(x, b.ops().getF64Type());
    mlir::Type i64 = b.ops().getI64Type();
    Tensor exponent = b.cast(countReached(b.abs(x), ArrayRef(powers).drop_front()), i64);
    Tensor digits = b.cast(b.abs(x) / b.take(tableOf(b, powers, x.elementType()), exponent, 0) *
                               std::ldexp(1, fraction),
                           i64);
    Tensor magnitude = b.binary(ScalarFn::Shl, exponent, fraction) | (digits & (one() - 1));
    magnitude = b.select(b.apply(ScalarFn::IsNan, x), special * one() + one() / 2, magnitude);
    return magnitude | b.binary(ScalarFn::Shl, b.cast(hasSignBit(x), i64), bits - 1);
  }

  Tensor fromBits(Tensor word) const {
    Builder &b = word.builder();
    mlir::Type f64 = b.ops().getF64Type();
    Tensor exponent = b.binary(ScalarFn::Shr, word, fraction) & special,
           digits = word & (one() - 1);
    Tensor magnitude = b.cast(b.select(exponent > 0, digits + one(), digits), f64) *
                       std::ldexp(1, -fraction) * b.take(tableOf(b, powers, f64), exponent, 0);
    magnitude = b.select(b.equal(exponent, special),
                         b.select(digits > 0, b.scalar(NAN, f64), HUGE_VAL), magnitude);
    return b.select(b.binary(ScalarFn::Shr, word, bits - 1) > 0, -magnitude, magnitude);
  }

  int64_t one() const { return int64_t{1} << fraction; }

  int64_t bits, special;
  int fraction;
  /// By the exponent field.
  std::vector<double> powers;
};

} // namespace

Tensor bitCastTo(Tensor x, DataType type, FlowBuilder &flow) {
  Builder &b = x.builder();
  DataType from = flow.typeOf(x);
  if (bitWidth(from) != bitWidth(type))
    fail("it cannot read the bits of {} as {}, which has another width", nameOf(from),
         nameOf(type));
  if (from == type)
    return x;
  mlir::Type element = elementOf(type, b);
  Tensor word = x.isFloat() ? Fields(x.elementType()).toBits(x) : x;
  if (!mlir::isa<mlir::FloatType>(element))
    return flow.retype(b.cast(word, element), type);
  word = b.cast(word, b.ops().getIntegerType(bitWidth(type), /*isSigned=*/false));
  return b.cast(Fields(element).fromBits(b.cast(word, elementOf(DataType::UInt64, b))), element);
}

} // namespace onnxc::importer
