#include "schedules/lowering/Indices.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc::schedules {

using Kind = sym::Expr::Kind;

static std::span<const sym::Expr> partsOf(const sym::Expr &expr, Kind kind) {
  return expr.kind() == kind ? expr.operands() : std::span(&expr, 1);
}

static std::optional<int64_t> constantPart(const sym::Expr &expr, Kind kind) {
  for (const sym::Expr &part : partsOf(expr, kind))
    if (part.constant())
      return part.constant();
  return std::nullopt;
}

int64_t constantTerm(const sym::Expr &expr) { return constantPart(expr, Kind::Sum).value_or(0); }

void Indices::defineSize(const sym::Expr &symbol, Value value) {
  values[symbol] = scalars.cast(value, indexType);
}

sym::Expr Indices::placeholder(const sym::Expr &limit) {
  // No axis, subscript or size has such a name.
  sym::Expr symbol = sym::Expr::symbol(fmt::format("$.{}", numSymbols++));
  // These facts also hold outside the symbol's loop, where its extent may be 0.
  if (canProve(limit > 0))
    known.assumeIndex(symbol, limit);
  else
    known.assume(symbol >= 0);
  magnitudes.declare(symbol, limit.constant() ? limit - 1 : limit);
  return symbol;
}

sym::Expr Indices::name(Value value, const sym::Expr &limit, int64_t multiple) {
  value = scalars.cast(value, indexType);
  if (multiple != 1) {
    Value shift = scalars.integer(indexType, llvm::Log2_64(multiple));
    value = llvm::isPowerOf2_64(multiple)
                ? scalars.apply(ScalarFn::Shr, {value, shift})
                : scalars.apply(ScalarFn::Div, {value, scalars.integer(indexType, multiple)});
  }
  magnitudes.mustFit(limit);
  sym::Expr symbol = placeholder(ceilDiv(limit, multiple));
  values[symbol] = value;
  return symbol * multiple;
}

template <typename Map, typename Compute>
static auto remembered(Map &map, const typename Map::key_type &key, Compute compute) {
  auto found = map.find(key);
  return found != map.end() ? found->second : map.emplace(key, compute()).first->second;
}

sym::Expr Indices::simplify(const sym::Expr &expr) {
  // A tile's offsets mostly differ in this term alone.
  int64_t constant = constantTerm(expr);
  sym::Expr rest = expr - constant;
  return remembered(simpleExprs, rest, [&] { return known.simplify(rest); }) + constant;
}

sym::Cond Indices::simplify(const sym::Cond &cond) {
  return remembered(simpleConds, cond, [&] { return known.simplify(cond); });
}

bool Indices::canProve(const sym::Cond &cond) {
  return remembered(proofs, cond, [&] { return known.canProve(cond); });
}

Value Indices::value(const sym::Expr &expr) {
  magnitudes.mustFit(expr);
  return wrapping(expr);
}

Value Indices::offset(const sym::Expr &expr, kernel::BufferType buffer) {
  magnitudes.mustFit(buffer.getNumElements());
  return wrapping(expr);
}

Value Indices::wrapping(const sym::Expr &expr) {
  return remembered(values, expr, [&] { return build(expr); });
}

/// Starts with the operands that are defined furthest out, so that their part leaves the loops.
Value Indices::fold(ScalarFn fn, SmallVector<Value> operands) {
  llvm::stable_sort(operands, [](Value a, Value b) {
    return a.getParentRegion()->isProperAncestor(b.getParentRegion());
  });
  Value result = operands.front();
  for (Value operand : llvm::drop_begin(operands))
    result = scalars.apply(fn, {result, operand});
  return result;
}

Value Indices::divide(const sym::Expr &expr) {
  const sym::Expr &dividend = expr.operands()[0], &divisor = expr.operands()[1];
  bool isMod = expr.kind() == Kind::Mod;
  Value a = value(dividend), b = value(divisor);
  if (!canProve(dividend >= 0) || !canProve(divisor >= 0))
    return scalars.apply(isMod ? ScalarFn::Mod : ScalarFn::FloorDiv, {a, b});
  Type type = IntegerType::get(indexType.getContext(), indexType.getIntOrFloatBitWidth(),
                               IntegerType::Unsigned);
  Value result = scalars.apply(isMod ? ScalarFn::Rem : ScalarFn::Div,
                               {scalars.cast(a, type), scalars.cast(b, type)});
  return scalars.cast(result, indexType);
}

Value Indices::build(const sym::Expr &expr) {
  auto all = [&](Value (Indices::*get)(const sym::Expr &)) {
    return llvm::map_to_vector(expr.operands(),
                               [&](const sym::Expr &e) { return (this->*get)(e); });
  };
  switch (expr.kind()) {
  case Kind::Constant:
    return scalars.integer(indexType, constantTerm(expr));
  case Kind::Overflow:
    // No tensor is that large, so the kernel never runs with such sizes.
    return scalars.zero(indexType);
  case Kind::Symbol:
    llvm_unreachable("the symbol has no value");
  case Kind::Sum:
    if (int64_t constant = constantTerm(expr))
      return scalars.apply(ScalarFn::Add, {wrapping(expr - constant), wrapping(constant)});
    return fold(ScalarFn::Add, all(&Indices::wrapping));
  case Kind::Product:
    return fold(ScalarFn::Mul, all(&Indices::wrapping));
  case Kind::FloorDiv:
  case Kind::Mod:
    return divide(expr);
  case Kind::Min:
    return fold(ScalarFn::Min, all(&Indices::value));
  case Kind::Max:
    return fold(ScalarFn::Max, all(&Indices::value));
  case Kind::Select: {
    SmallVector<Value> choices = all(&Indices::wrapping);
    return scalars.select(mask(expr.condition()), choices[0], choices[1]);
  }
  }
  llvm_unreachable("unknown kind of expression");
}

/// Compares the negative terms with the positive ones.
Value Indices::compare(ScalarFn fn, const sym::Expr &difference) {
  magnitudes.mustFit(difference);
  int64_t constant = constantTerm(difference);
  sym::Expr rest = difference - constant, left = 0;
  for (const sym::Expr &term : partsOf(rest, Kind::Sum))
    if (constantPart(term, Kind::Product).value_or(1) < 0)
      left = left - term;
  if (left.is(0))
    left = -sym::Expr(constant);
  return scalars.apply(fn, {wrapping(left), wrapping(difference + left)});
}

Value Indices::mask(const sym::Cond &cond) { return cond.isTrue() ? Value() : test(cond); }

Value Indices::test(const sym::Cond &cond) {
  auto all = [&] {
    return llvm::map_to_vector(cond.operands(), [&](const sym::Cond &c) { return test(c); });
  };
  switch (cond.kind()) {
  case sym::Cond::Kind::True:
  case sym::Cond::Kind::False:
    return scalars.integer(IntegerType::get(indexType.getContext(), 1), cond.isTrue());
  case sym::Cond::Kind::Zero:
    return compare(ScalarFn::Eq, cond.expr());
  case sym::Cond::Kind::NonZero:
    return scalars.apply(ScalarFn::Not, compare(ScalarFn::Eq, cond.expr()));
  case sym::Cond::Kind::NonNegative:
    return compare(ScalarFn::Le, cond.expr());
  case sym::Cond::Kind::And:
    return fold(ScalarFn::And, all());
  case sym::Cond::Kind::Or:
    return fold(ScalarFn::Or, all());
  }
  llvm_unreachable("unknown kind of condition");
}

} // namespace onnxc::schedules
