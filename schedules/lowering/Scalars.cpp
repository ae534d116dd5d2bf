#include "schedules/lowering/Scalars.h"

using namespace mlir;

namespace onnxc::schedules {

void Scalars::moveOutOfLoops(ValueRange inputs) {
  auto definesAnInput = [&](Block *block) {
    return llvm::any_of(inputs, [&](Value input) { return input.getParentBlock() == block; });
  };
  while (builder.getBlock() != top && !definesAnInput(builder.getBlock()))
    builder.setInsertionPoint(builder.getBlock()->getParentOp());
}

Value Scalars::constant(TypedAttr value) {
  Value &result = constants[value];
  if (!result) {
    OpBuilder::InsertionGuard guard(builder);
    moveOutOfLoops({});
    result = builder.create<kernel::ConstantOp>(location, value.getType(), value);
  }
  return result;
}

Value Scalars::integer(Type type, int64_t value) {
  APInt bits = APInt(64, value, /*isSigned=*/true).sextOrTrunc(type.getIntOrFloatBitWidth());
  return constant(IntegerAttr::get(type, bits));
}

Value Scalars::real(Type type, double value) { return constant(FloatAttr::get(type, value)); }

Value Scalars::zero(Type type) { return isa<FloatType>(type) ? real(type, 0) : integer(type, 0); }

Value Scalars::apply(ScalarFn fn, ValueRange inputs, Type result) {
  if (!result) {
    bool isTest =
        llvm::is_contained({ScalarFn::Eq, ScalarFn::Lt, ScalarFn::Le, ScalarFn::IsNan}, fn);
    result = isTest ? builder.getI1Type() : inputs.back().getType();
  }
  auto input = [&](size_t i) { return i < inputs.size() ? inputs[i] : Value(); };
  Value &value = applications[{static_cast<unsigned>(fn), result, input(0), input(1), input(2)}];
  if (!value) {
    OpBuilder::InsertionGuard guard(builder);
    moveOutOfLoops(inputs);
    value = builder.create<kernel::ApplyOp>(location, result, fn, inputs);
  }
  return value;
}

Value Scalars::cast(Value value, Type type) {
  return value.getType() == type ? value : apply(ScalarFn::Cast, value, type);
}

Value Scalars::select(Value condition, Value ifTrue, Value ifFalse) {
  return condition ? apply(ScalarFn::Select, {condition, ifTrue, ifFalse}) : ifTrue;
}

Value Scalars::identity(Combiner combiner, Type type) {
  if (combiner == Combiner::Add)
    return zero(type);
  if (combiner == Combiner::Mul)
    return isa<FloatType>(type) ? real(type, 1) : integer(type, 1);
  bool lowest = combiner == Combiner::Max;
  if (isa<FloatType>(type))
    return real(type, lowest ? -HUGE_VAL : HUGE_VAL);
  unsigned width = type.getIntOrFloatBitWidth();
  if (type.isUnsignedInteger() || width == 1)
    return integer(type, lowest ? 0 : -1);
  return integer(type, lowest ? llvm::minIntN(width) : llvm::maxIntN(width));
}

Value Scalars::addProduct(Value sum, Value a, Value b) {
  return isa<FloatType>(sum.getType()) ? apply(ScalarFn::Fma, {a, b, sum})
                                       : combine(Combiner::Add, sum, combine(Combiner::Mul, a, b));
}

Value Scalars::combineAll(Combiner combiner, ValueRange values) {
  if (values.size() == 1)
    return values.front();
  Value first = combineAll(combiner, values.take_front(values.size() / 2));
  return combine(combiner, first, combineAll(combiner, values.drop_front(values.size() / 2)));
}

Value Scalars::combine(Combiner combiner, Value a, Value b) {
  bool isBool = a.getType().isInteger(1);
  switch (combiner) {
  case Combiner::Add:
    return apply(isBool ? ScalarFn::Or : ScalarFn::Add, {a, b});
  case Combiner::Mul:
    return apply(isBool ? ScalarFn::And : ScalarFn::Mul, {a, b});
  case Combiner::Max:
    return apply(isBool ? ScalarFn::Or : ScalarFn::Max, {a, b});
  case Combiner::Min:
    return apply(isBool ? ScalarFn::And : ScalarFn::Min, {a, b});
  }
  llvm_unreachable("unknown combiner");
}

} // namespace onnxc::schedules
