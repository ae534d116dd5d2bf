// The canonical forms of division, min, max and select; substitution and evaluation.
#include "ir/symbolic/Node.h"

#include <algorithm>
#include <cassert>

namespace onnxc::sym {

using Kind = Expr::Kind;

/// The divisor of a FloorDiv or Mod of this kind, if it is a constant, and otherwise 0.
static int64_t constantDivisor(const Expr &expr, Kind kind) {
  return expr.kind() == kind ? expr.operands()[1].constant().value_or(0) : 0;
}

static Expr divideByPositive(const Expr &dividend, int64_t divisor) {
  auto [quotient, rest] = takeMultiples(dividend, divisor);
  if (rest.constant())
    return quotient;
  if (Wide common = gcd(contentOf(rest), divisor); common > 1)
    return quotient + divideCoefficients(rest, common) / fromWide(divisor / common);
  for (const Expr &term : termsOf(rest)) {
    // (x/a + y) / b is (x + a*y) / (a*b).
    if (int64_t inner = constantDivisor(term, Kind::FloorDiv)) {
      Expr merged = (term.operands()[0] + (rest - term) * inner) / (Expr(inner) * divisor);
      if (!overflowed(merged))
        return quotient + merged;
    }
  }
  // (x % (a*b)) / a is (x/a) % b, so that a digit of x has one form.
  if (int64_t modulus = constantDivisor(rest, Kind::Mod); modulus && modulus % divisor == 0)
    return quotient + rest.operands()[0] / divisor % (modulus / divisor);
  return quotient + Node::make(Kind::FloorDiv, {rest, divisor});
}

Expr operator/(const Expr &a, const Expr &b) {
  if (a.constant() && b.constant())
    return fromWide(floorDiv(*a.constant(), *b.constant()));
  if (overflowed(a) || overflowed(b))
    return overflow();
  if (a.is(0) || b.is(0))
    return 0;
  if (b.is(1))
    return a;
  if (std::optional<int64_t> divisor = b.constant())
    return *divisor > 0 ? divideByPositive(a, *divisor) : -a / -b;
  return Node::make(Kind::FloorDiv, {a, b});
}

static Expr remainderByPositive(const Expr &dividend, int64_t divisor) {
  Expr rest = takeMultiples(dividend, divisor).rest;
  if (rest.constant())
    return rest;
  if (Wide common = gcd(contentOf(rest), divisor); common > 1)
    return divideCoefficients(rest, common) % fromWide(divisor / common) * fromWide(common) +
           fromWide(offsetOf(rest) % common);
  for (const Expr &term : termsOf(rest)) {
    // An inner remainder only takes away multiples of our divisor.
    int64_t inner = constantDivisor(monomialOf(term), Kind::Mod);
    if (inner && Wide{inner} * coefficientOf(term) % divisor == 0)
      return (rest - term + monomialOf(term).operands()[0] * coefficientOf(term)) % divisor;
  }
  return Node::make(Kind::Mod, {rest, divisor});
}

Expr operator%(const Expr &a, const Expr &b) {
  if (a.constant() && b.constant())
    return fromWide(floorMod(*a.constant(), *b.constant()));
  if (overflowed(a) || overflowed(b))
    return overflow();
  if (b.is(0))
    return a;
  if (std::optional<int64_t> divisor = b.constant())
    return *divisor > 0 ? remainderByPositive(a, *divisor) : -(-a % -b);
  if (takeMultiples(a, b).rest.is(0))
    return 0;
  return Node::make(Kind::Mod, {a, b});
}

Expr ceilDiv(const Expr &a, const Expr &b) {
  if (a.constant() && b.constant())
    return fromWide(floorDiv(Wide{*a.constant()} + *b.constant() - 1, *b.constant()));
  return (a + (b - 1)) / b;
}

static void flatten(Kind kind, const Expr &expr, std::vector<Expr> &leaves) {
  if (expr.kind() == kind) {
    for (const Expr &operand : expr.operands())
      flatten(kind, operand, leaves);
    return;
  }
  // Of two that differ by a constant, only one can matter.
  for (Expr &leaf : leaves) {
    if (!std::ranges::equal(termsOf(leaf), termsOf(expr)))
      continue;
    if ((offsetOf(expr) < offsetOf(leaf)) == (kind == Kind::Min))
      leaf = expr;
    return;
  }
  leaves.push_back(expr);
}

/// Each Min or Max has two operands, and a longer one nests in the first.
static Expr extremum(Kind kind, const Expr &a, const Expr &b) {
  if (overflowed(a) || overflowed(b))
    return overflow();
  std::vector<Expr> leaves;
  flatten(kind, a, leaves);
  flatten(kind, b, leaves);
  std::ranges::sort(leaves, [](const Expr &x, const Expr &y) { return compare(x, y) < 0; });
  Expr result = leaves[0];
  for (const Expr &leaf : std::span(leaves).subspan(1))
    result = Node::make(kind, {result, leaf});
  return result;
}

Expr min(const Expr &a, const Expr &b) { return extremum(Kind::Min, a, b); }
Expr max(const Expr &a, const Expr &b) { return extremum(Kind::Max, a, b); }

Expr select(const Cond &condition, const Expr &ifTrue, const Expr &ifFalse) {
  if (condition.isTrue() || condition.isFalse())
    return condition.isTrue() ? ifTrue : ifFalse;
  if (overflowed(condition) || overflowed(ifTrue) || overflowed(ifFalse))
    return overflow();
  if (ifTrue == ifFalse)
    return ifTrue;
  if (condition.kind() == Cond::Kind::NonZero)
    return select(!condition, ifFalse, ifTrue);
  return Node::make(Kind::Select, {ifTrue, ifFalse}, {condition});
}

Expr withOperands(const Expr &expr, std::span<const Expr> operands) {
  switch (expr.kind()) {
  case Kind::Sum:
    return sum(operands);
  case Kind::Product:
    return product(operands);
  case Kind::FloorDiv:
    return operands[0] / operands[1];
  case Kind::Mod:
    return operands[0] % operands[1];
  case Kind::Min:
  case Kind::Max:
    return extremum(expr.kind(), operands[0], operands[1]);
  default:
    assert(operands.empty());
    return expr;
  }
}

Expr Expr::substitute(const Substitution &values) const {
  if (!node || values.empty())
    return *this;
  if (kind() == Kind::Symbol) {
    auto found = values.find(name());
    return found == values.end() ? *this : found->second;
  }
  std::vector<Expr> replaced;
  replaced.reserve(operands().size());
  for (const Expr &operand : operands())
    replaced.push_back(operand.substitute(values));
  if (kind() == Kind::Select)
    return select(condition().substitute(values), replaced[0], replaced[1]);
  return std::ranges::equal(replaced, operands()) ? *this : withOperands(*this, replaced);
}

static Wide apply(Kind kind, Wide a, Wide b) {
  switch (kind) {
  case Kind::Sum:
    return a + b;
  case Kind::Product:
    return a * b;
  case Kind::FloorDiv:
    return floorDiv(a, b);
  case Kind::Mod:
    return floorMod(a, b);
  case Kind::Min:
    return std::min(a, b);
  default:
    return std::max(a, b);
  }
}

std::optional<int64_t> Expr::evaluate(const Valuation &values) const {
  switch (kind()) {
  case Kind::Constant:
    return value;
  case Kind::Overflow:
    return std::nullopt;
  case Kind::Symbol: {
    auto found = values.find(name());
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  case Kind::Select: {
    std::optional<bool> holds = condition().evaluate(values);
    return holds ? operands()[*holds ? 0 : 1].evaluate(values) : std::nullopt;
  }
  default:
    break;
  }
  std::optional<int64_t> result = operands()[0].evaluate(values);
  for (const Expr &operand : operands().subspan(1)) {
    std::optional<int64_t> next = operand.evaluate(values);
    if (!result || !next)
      return std::nullopt;
    result = fromWide(apply(kind(), *result, *next)).constant();
  }
  return result;
}

} // namespace onnxc::sym
