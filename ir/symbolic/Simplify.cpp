// Simplifies an expression from its leaves up.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Expr::Kind;

constexpr int kMaxRewriteDepth = 24;

Expr Solver::simplify(const Expr &expr) {
  if (expr.constant() || overflowed(expr))
    return expr;
  if (auto known = memo.simplified.find(expr); known != memo.simplified.end())
    return known->second;
  if (!spendOn(expr))
    return expr;
  Expr result = resolve(simplifyForm(expr));
  if (overflowed(result))
    result = expr;
  if (!isSpent())
    memo.simplified.emplace(expr, result);
  return result;
}

/// Replaces an expression as a whole, if the facts give its value.
Expr Solver::resolve(const Expr &expr) {
  if (expr.constant())
    return expr;
  if (const Expr *known = facts.rewrites.find(expr)) {
    Nested nested(rewriteDepth);
    return nested.exceeds(kMaxRewriteDepth) ? *known : simplify(*known);
  }
  Interval range = interval(expr);
  return range.isPoint() ? fromWide(range.min) : expr;
}

Expr Solver::simplifyForm(const Expr &expr) {
  if (expr.kind() == Kind::Select)
    return simplifySelect(expr);
  std::vector<Expr> parts;
  parts.reserve(expr.operands().size());
  for (const Expr &operand : expr.operands())
    parts.push_back(simplify(operand));
  switch (expr.kind()) {
  case Kind::FloorDiv:
    return recombine(quotient(parts[0], parts[1]));
  case Kind::Mod:
    return recombine(remainder(parts[0], parts[1]));
  case Kind::Min:
  case Kind::Max:
    return simplifyExtremum(expr.kind(), parts[0], parts[1]);
  default:
    return recombine(std::ranges::equal(parts, expr.operands()) ? expr : withOperands(expr, parts));
  }
}

Expr Solver::simplifyExtremum(Kind kind, const Expr &a, const Expr &b) {
  auto wins = [&](const Expr &x, const Expr &y) {
    // Intervals go first, since the difference from a huge constant overflows.
    const Expr &low = kind == Kind::Min ? x : y, &high = kind == Kind::Min ? y : x;
    return interval(low).max <= interval(high).min || isNonNegative(recombine(high - low));
  };
  if (wins(a, b))
    return a;
  if (wins(b, a))
    return b;
  auto combine = kind == Kind::Min ? min : max;
  if (a.kind() == kind)
    for (int i : {0, 1})
      if (wins(b, a.operands()[i]))
        return combine(a.operands()[1 - i], b);
  return combine(a, b);
}

Expr Solver::simplifySelect(const Expr &expr) {
  Cond condition = simplify(expr.condition());
  if (condition.isTrue() || condition.isFalse())
    return simplify(expr.operands()[condition.isTrue() ? 0 : 1]);
  Expr values[] = {simplify(expr.operands()[0]), simplify(expr.operands()[1])};
  if (values[0] == values[1])
    return values[0];
  for (int i : {0, 1}) {
    std::optional<Solver> scoped = inCase(i == 0 ? condition : !condition);
    if (!scoped)
      break;
    // If the other value serves in this case too, there is no choice to make.
    if (scoped->isZero(scoped->simplify(values[0] - values[1])))
      return values[1 - i];
    if (Expr simpler = scoped->simplify(values[i]); simpler.weight() < values[i].weight())
      values[i] = simpler;
  }
  return select(condition, values[0], values[1]);
}

} // namespace onnxc::sym
