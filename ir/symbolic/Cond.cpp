// The canonical forms of conditions.
#include "ir/symbolic/Node.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Cond::Kind;

static bool holds(Kind kind, Wide value) {
  return kind == Kind::NonNegative ? value >= 0 : (value == 0) == (kind == Kind::Zero);
}

Cond comparison(Kind kind, const Expr &expr) {
  if (std::optional<int64_t> value = expr.constant())
    return Cond::constant(holds(kind, *value));
  Wide content = contentOf(expr);
  if (kind != Kind::NonNegative) {
    if (offsetOf(expr) % content != 0)
      return Cond::constant(kind == Kind::NonZero);
    if (coefficientOf(termsOf(expr)[0]) < 0)
      content = -content;
  }
  return Node::make(kind, {divideCoefficients(expr, content)});
}

static Cond compareDifference(Kind kind, const Expr &a, const Expr &b, int offset = 0) {
  if (a.constant() && b.constant())
    return Cond::constant(holds(kind, Wide{*a.constant()} - *b.constant() + offset));
  return comparison(kind, SumBuilder().add(a).add(b, -1).addConstant(offset).build());
}

Cond eq(const Expr &a, const Expr &b) { return compareDifference(Kind::Zero, a, b); }
Cond ne(const Expr &a, const Expr &b) { return compareDifference(Kind::NonZero, a, b); }
Cond operator>=(const Expr &a, const Expr &b) { return compareDifference(Kind::NonNegative, a, b); }
Cond operator<=(const Expr &a, const Expr &b) { return b >= a; }
Cond operator<(const Expr &a, const Expr &b) { return b > a; }
Cond operator>(const Expr &a, const Expr &b) {
  return compareDifference(Kind::NonNegative, a, b, -1);
}

/// Whether `a` implies `b` by their forms alone.
static bool implies(const Cond &a, const Cond &b) {
  if (overflowed(a) || overflowed(b))
    return false;
  if (a.kind() != Kind::NonNegative || b.kind() != Kind::NonNegative)
    return a == b;
  return offsetOf(a.expr()) <= offsetOf(b.expr()) &&
         std::ranges::equal(termsOf(a.expr()), termsOf(b.expr()));
}

Cond junction(Kind kind, std::span<const Cond> operands) {
  bool isAnd = kind == Kind::And;
  Cond identity = Cond::constant(isAnd), absorbing = Cond::constant(!isAnd);
  auto covers = [&](const Cond &a, const Cond &b) { return isAnd ? implies(a, b) : implies(b, a); };
  std::vector<Cond> kept;
  for (const Cond &operand : operands) {
    for (const Cond &next : operand.kind() == kind ? operand.operands() : std::span(&operand, 1)) {
      auto covered = [&](const Cond &cond) {
        return std::ranges::any_of(kept, [&](const Cond &old) { return covers(old, cond); });
      };
      if (next == identity || covered(next))
        continue;
      if (next == absorbing || (!kept.empty() && covered(!next)))
        return absorbing;
      std::erase_if(kept, [&](const Cond &old) { return covers(next, old); });
      kept.push_back(next);
    }
  }
  if (kept.size() < 2)
    return kept.empty() ? identity : kept[0];
  std::ranges::sort(kept, [](const Cond &a, const Cond &b) { return compare(a, b) < 0; });
  return Node::make(kind, {}, std::move(kept));
}

Cond operator&&(const Cond &a, const Cond &b) {
  const Cond both[] = {a, b};
  return a.isTrue() ? b : b.isTrue() ? a : junction(Kind::And, both);
}

Cond operator||(const Cond &a, const Cond &b) {
  const Cond both[] = {a, b};
  return junction(Kind::Or, both);
}

Cond operator!(const Cond &a) {
  switch (a.kind()) {
  case Kind::True:
  case Kind::False:
    return Cond::constant(a.isFalse());
  case Kind::Zero:
    return Node::make(Kind::NonZero, {a.expr()});
  case Kind::NonZero:
    return Node::make(Kind::Zero, {a.expr()});
  case Kind::NonNegative:
    return a.expr() < 0;
  default:
    break;
  }
  std::vector<Cond> negated;
  for (const Cond &operand : a.operands())
    negated.push_back(!operand);
  return junction(a.kind() == Kind::And ? Kind::Or : Kind::And, negated);
}

Cond Cond::substitute(const Substitution &values) const {
  if (isTrue() || isFalse())
    return *this;
  if (operands().empty())
    return comparison(kind(), expr().substitute(values));
  std::vector<Cond> replaced;
  for (const Cond &operand : operands())
    replaced.push_back(operand.substitute(values));
  return junction(kind(), replaced);
}

std::optional<bool> Cond::evaluate(const Valuation &values) const {
  if (isTrue() || isFalse())
    return isTrue();
  if (operands().empty()) {
    std::optional<int64_t> value = expr().evaluate(values);
    return value ? std::optional(holds(kind(), *value)) : std::nullopt;
  }
  bool decisive = kind() == Kind::Or;
  std::optional<bool> result = !decisive;
  for (const Cond &operand : operands()) {
    std::optional<bool> value = operand.evaluate(values);
    if (value == decisive)
      return decisive;
    if (!value)
      result = std::nullopt;
  }
  return result;
}

} // namespace onnxc::sym
