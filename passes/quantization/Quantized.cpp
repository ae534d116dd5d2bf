#include "passes/quantization/Quantized.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

Value beforeConverts(Value value) {
  while (ElementwiseOp convert = definedBy(value, ScalarFn::Convert))
    value = convert.getOperand(0);
  return value;
}

std::optional<Dequantizer> Dequantizer::of(Value value) {
  Dequantizer found = {};
  value = beforeConverts(value);
  for (auto [fn, parameter] :
       {std::pair(ScalarFn::Mul, &found.scale), {ScalarFn::Sub, &found.zero}})
    if (ElementwiseOp op = definedBy(value, fn))
      *parameter = op.getOperand(1), value = op.getOperand(0);
  bool isFp8 = definedBy(value, ScalarFn::FromE4M3);
  if (isFp8 ? static_cast<bool>(found.zero) : !definedBy(value, ScalarFn::Cast))
    return std::nullopt;
  found.codes = value.getDefiningOp()->getOperand(0);
  found.format = isFp8 ? Factors::E4M3 : Factors::Int8;
  return typeOf(found.codes).getElementType().isInteger(8) ? std::optional(found) : std::nullopt;
}

std::optional<Quantizer> Quantizer::of(ElementwiseOp op) {
  if (op.getFn() != ScalarFn::Saturate && op.getFn() != ScalarFn::ToE4M3)
    return std::nullopt;
  Quantizer found = {.fn = op.getFn(), .code = op.getType().getElementType()};
  Value value = op.getOperand(0);
  if (ElementwiseOp shift = definedBy(value, ScalarFn::Add)) {
    found.zero = splatValue(shift.getOperand(1));
    value = shift.getOperand(0);
    ElementwiseOp round = definedBy(value, ScalarFn::Round);
    if (!found.zero || static_cast<bool>(round) != (found.fn == ScalarFn::Saturate))
      return std::nullopt;
    value = round ? round.getOperand(0) : value;
  }
  ElementwiseOp quotient = definedBy(value, ScalarFn::Div);
  std::optional<double> scale = quotient ? splatValue(quotient.getOperand(1)) : std::nullopt;
  if (!scale || !std::isnormal(static_cast<float>(*scale)) || *scale < 0 ||
      !typeOf(value).getElementType().isF32())
    return std::nullopt;
  found.input = quotient.getOperand(0), found.scale = *scale;
  return found;
}

Tensor Quantizer::operator()(Tensor x) const {
  graph::Builder &b = x.builder();
  x = x / scale;
  if (zero)
    x = (fn == ScalarFn::Saturate ? b.apply(ScalarFn::Round, x) : x) + *zero;
  return b.recode(fn, x, code);
}

Tensor repeatOn(Operation *op, ArrayRef<Tensor> operands) {
  graph::Builder &b = operands.front().builder();
  Operation *copy = b.ops().clone(*op);
  copy->setOperands(llvm::to_vector_of<Value>(operands));
  Value result = copy->getResult(0);
  result.setType(graph::TensorType::get(typeOf(result).getShape(), operands.front().elementType()));
  return b.tensor(result);
}

} // namespace onnxc
