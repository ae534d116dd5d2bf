// The builder's sizes, sources and elementwise ops.
#include "ir/graph/Builder.h"

#include "ir/graph/ScalarFns.h"

#include <fmt/ranges.h>

using namespace mlir;
using onnxc::sym::Expr;

namespace onnxc::graph {

std::string toString(ArrayRef<Expr> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string toString(Type element) {
  unsigned bits = element.getIntOrFloatBitWidth();
  if (bits == 1)
    return "bool";
  if (isa<FloatType>(element))
    return fmt::format("{}float{}", element.isBF16() ? "b" : "", bits);
  return fmt::format("{}int{}", element.isUnsignedInteger() ? "u" : "", bits);
}

Builder::Builder(OpBuilder &builder, Location location, sym::Analyzer &facts)
    : builder(builder), location(location), analyzer(facts) {}

//===- Sizes -===//

func::FuncOp Builder::function() const {
  Operation *parent = builder.getInsertionBlock()->getParentOp();
  auto direct = dyn_cast<func::FuncOp>(parent);
  return direct ? direct : parent->getParentOfType<func::FuncOp>();
}

TensorType Builder::makeType(Exprs shape, Type element) const {
  Shape simple;
  for (const Expr &size : shape)
    simple.push_back(size.constant() ? size : analyzer.simplify(size));
  if ((sym::product(simple) * byteWidth(element)).kind() == Expr::Kind::Overflow)
    throw InvalidOperands(fmt::format("the size of a {}{} tensor overflows 64 bits",
                                      toString(element), toString(simple)));
  return TensorType::get(simple, element);
}

bool Builder::provablyEqual(Exprs a, Exprs b) const {
  return llvm::equal(
      a, b, [&](const Expr &x, const Expr &y) { return x == y || analyzer.canProveEqual(x, y); });
}

void Builder::require(const sym::Cond &condition, function_ref<std::string()> what) {
  if (condition.isTrue() || analyzer.canProve(condition))
    return;
  if (analyzer.canProve(!condition))
    throw InvalidOperands(what());
  SmallVector<StringRef> nodes = nodeNames(location);
  std::string message =
      nodes.empty() ? what() : fmt::format("node {:?}: {}", nodes[0].str(), what());
  // The analyzer need not prove all that it was told.
  if (Sizes::add(function(), {condition, message}))
    analyzer.assume(condition);
}

Expr Builder::define(const Expr &value) {
  Definition definition = Sizes::define(function(), value);
  definition.teach(analyzer); // An old one may have been made under facts that have been dropped.
  return Expr::symbol(definition.symbol);
}

Expr Builder::shorten(const Expr &value) {
  if (!needsName(value))
    return value;
  if (analyzer.canProve(value >= 0))
    return define(value);
  Expr positive = define(sym::max(value, 0));
  return positive - define(sym::max(-value, 0));
}

void Builder::nameSizes(Tensor x) {
  if (llvm::none_of(x.shape(), needsName))
    return;
  Shape shape(x.shape());
  for (Expr &size : shape)
    size = needsName(size) ? define(size) : size;
  Value(x).setType(TensorType::get(shape, x.elementType()));
}

/// Whether `whole` came of broadcasting `part` with other sizes, so that it is 1 or the same.
static bool covers(const Sizes &known, const Expr &whole, const Expr &part, int depth = 0) {
  constexpr int kMaxDepth = 8;
  if (whole == part || depth == kMaxDepth)
    return whole == part;
  return llvm::any_of(known.definitions, [&](const Definition &definition) {
    const Expr &value = definition.value;
    if (value.kind() != Expr::Kind::Select ||
        (whole != value &&
         (whole.kind() != Expr::Kind::Symbol || whole.name() != definition.symbol)))
      return false;
    return llvm::any_of(value.operands(),
                        [&](const Expr &a) { return covers(known, a, part, depth + 1); });
  });
}

Expr Builder::broadcastSizes(const Expr &a, const Expr &b, Exprs shapeA, Exprs shapeB) {
  if (a == b || b.is(1))
    return a;
  if (a.is(1) || analyzer.canProveEqual(a, 1))
    return b;
  if (analyzer.canProveEqual(b, 1) || analyzer.canProveEqual(a, b))
    return a;
  auto what = [&] {
    return fmt::format("the shapes {} and {} must broadcast together", toString(shapeA),
                       toString(shapeB));
  };
  // Such as a length and a table cut to that length: one is 1 only if the other is too.
  auto isOneOnlyWith = [&](const Expr &x, const Expr &y) {
    return analyzer.canProve(ne(x, 1) || eq(y, 1));
  };
  if (!a.constant() && !b.constant() && isOneOnlyWith(a, b) && isOneOnlyWith(b, a)) {
    require(eq(a, b), what);
    return analyzer.simplify(a);
  }
  require(eq(a, b) || eq(a, 1) || eq(b, 1), what);
  for (const auto &[whole, part] : {std::pair(a, b), std::pair(b, a)})
    if (analyzer.canProve(ne(whole, 1)) || analyzer.canProve(eq(part, 1) || eq(part, whole)))
      return whole;
  Sizes known = Sizes::of(function());
  for (const auto &[whole, part] : {std::pair(a, b), std::pair(b, a)})
    if (covers(known, whole, part))
      return whole;
  // Both orders of the operands get the same symbol.
  return define(a.str() < b.str() ? sym::select(eq(a, 1), b, a) : sym::select(eq(b, 1), a, b));
}

Shape Builder::broadcastShapes(Exprs a, Exprs b) {
  Shape shape(a.size() < b.size() ? b : a);
  for (auto [size, x, y] : llvm::zip(llvm::reverse(shape), llvm::reverse(a), llvm::reverse(b)))
    size = broadcastSizes(x, y, a, b);
  return shape;
}

//===- Sources -===//

Tensor Builder::constant(const Constant &value) {
  return create<ConstantOp>(Shape(value.shape()), value.elementType(), value);
}

Tensor Builder::scalar(double value, Type element) {
  Constant rounded = Constant::ofFloats(element, {}, value);
  if (!isNarrowFloat(element) || rounded.floatAt(0) == value || std::isnan(value))
    return constant(rounded);
  return convert(scalar(value, builder.getF32Type()), element);
}

Tensor Builder::materialize(const Operand &operand, Type element) {
  if (const auto *given = std::get_if<Tensor>(&operand.value))
    return *given;
  if (const auto *number = std::get_if<double>(&operand.value))
    return scalar(*number, element);
  Expr size = analyzer.simplify(std::get<Expr>(operand.value));
  if (isa<IntegerType>(element) && size.constant())
    return sizes(size, {}, element);
  if (std::optional<int64_t> number = size.constant())
    return scalar(static_cast<double>(*number), element);
  Tensor wide = sizes(size, {}, builder.getI64Type());
  return isNarrowFloat(element) ? convert(cast(wide, builder.getF32Type()), element)
                                : cast(wide, element);
}

Tensor Builder::sizes(Exprs values, Axes shape, Type element) {
  Shape simple;
  SmallVector<int64_t> numbers;
  for (const Expr &value : values) {
    simple.push_back(analyzer.simplify(value));
    if (std::optional<int64_t> number = simple.back().constant())
      numbers.push_back(*number);
  }
  if (numbers.size() == values.size())
    return constant(Constant::ofInts(element, shape, numbers));
  return create<SizesOp>(Shape(shape), element, Exprs(simple));
}

Tensor Builder::iota(const Expr &size) { return create<IotaOp>(size, builder.getI64Type()); }

Tensor Builder::positions(const Expr &size, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return reshape(iota(size), shape);
}

//===- Elementwise -===//

Tensor Builder::apply(ScalarFn fn, ArrayRef<Tensor> operands) {
  assert(operands.size() == arityOf(fn) && fn != ScalarFn::Cast && fn != ScalarFn::Convert);
  Type element = operands.back().elementType();
  if (fn == ScalarFn::Select && !operands[0].elementType().isInteger(1))
    throw InvalidOperands("the condition must be bool, not " + toString(operands[0].elementType()));
  for (Tensor operand : operands.drop_front(fn == ScalarFn::Select ? 1 : 0))
    if (operand.elementType() != element)
      throw InvalidOperands(fmt::format("the operands must have one type, but are {} and {}",
                                        toString(operand.elementType()), toString(element)));
  if (isSpecialFunction(fn) && !isa<FloatType>(element))
    throw InvalidOperands(
        fmt::format("{} needs floats, not {}", stringifyScalarFn(fn).str(), toString(element)));
  Shape shape;
  for (Tensor operand : operands)
    shape = broadcastShapes(shape, operand.shape());
  SmallVector<Value, 3> inputs;
  for (Tensor operand : operands)
    inputs.push_back(broadcast(operand, shape));
  return create<ElementwiseOp>(shape, isPredicate(fn) ? builder.getI1Type() : element, fn, inputs);
}

Tensor Builder::recode(ScalarFn fn, Tensor x, Type element) {
  return create<ElementwiseOp>(x.shape(), element, fn, ValueRange{x});
}

Tensor Builder::binary(ScalarFn fn, const Operand &a, const Operand &b) {
  Type element =
      std::get<Tensor>(std::holds_alternative<Tensor>(a.value) ? a.value : b.value).elementType();
  return apply(fn, {materialize(a, element), materialize(b, element)});
}

Tensor Builder::select(Tensor condition, const Operand &ifTrue, const Operand &ifFalse) {
  const Operand &typed = std::holds_alternative<Tensor>(ifTrue.value) ? ifTrue : ifFalse;
  Type element = std::get<Tensor>(typed.value).elementType();
  return apply(ScalarFn::Select,
               {condition, materialize(ifTrue, element), materialize(ifFalse, element)});
}

Tensor Builder::cast(Tensor x, Type element) {
  if (x.elementType() == element)
    return x;
  return create<ElementwiseOp>(x.shape(), element, ScalarFn::Cast, ValueRange{Value(x)});
}

Tensor Builder::convert(Tensor x, Type element) {
  if (x.elementType() == element)
    return x;
  return create<ElementwiseOp>(x.shape(), element, ScalarFn::Convert, ValueRange{Value(x)});
}

Tensor Builder::atLeastF32(Tensor x) {
  return isNarrowFloat(x.elementType()) ? convert(x, builder.getF32Type()) : x;
}

Tensor Builder::check(Tensor holds, Tensor value, const Expr &size, StringRef message) {
  value = cast(value, value.isFloat() ? Type(builder.getF32Type()) : builder.getI64Type());
  return create<CheckOp>(holds.shape(), holds.elementType(), holds, broadcast(value, holds.shape()),
                         analyzer.simplify(size), message);
}

using enum ScalarFn;
Tensor Tensor::operator-() const { return owner->apply(Neg, *this); }
Tensor Tensor::operator~() const { return owner->apply(Not, *this); }
Tensor Tensor::operator+(const Operand &other) const { return owner->binary(Add, *this, other); }
Tensor Tensor::operator-(const Operand &other) const { return owner->binary(Sub, *this, other); }
Tensor Tensor::operator*(const Operand &other) const { return owner->binary(Mul, *this, other); }
Tensor Tensor::operator/(const Operand &other) const { return owner->binary(Div, *this, other); }
Tensor Tensor::operator&(const Operand &other) const { return owner->binary(And, *this, other); }
Tensor Tensor::operator|(const Operand &other) const { return owner->binary(Or, *this, other); }
Tensor Tensor::operator<(const Operand &other) const { return owner->binary(Lt, *this, other); }
Tensor Tensor::operator<=(const Operand &other) const { return owner->binary(Le, *this, other); }
Tensor Tensor::operator>(const Operand &other) const { return owner->binary(Lt, other, *this); }
Tensor Tensor::operator>=(const Operand &other) const { return owner->binary(Le, other, *this); }
Tensor operator-(double number, Tensor x) { return x.builder().binary(Sub, number, x); }
Tensor operator/(double number, Tensor x) { return x.builder().binary(Div, number, x); }

} // namespace onnxc::graph
