// Simplifies and proves conditions.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Cond::Kind;

/// An expression of the same sign, without the terms that are too small to change it:
/// with 0 <= l < 8, `8*o + l < 8*m` is `o < m`.
Expr Solver::dropLowDigits(const Expr &expr) {
  if (termsOf(expr).size() < 2 || !spendOn(expr))
    return expr;
  std::vector<int64_t> steps;
  for (const Expr &term : termsOf(expr)) {
    int64_t step = congruence(term).modulus;
    for (size_t i = 0, count = steps.size(); i < count; ++i)
      steps.push_back(static_cast<int64_t>(gcd(steps[i], step)));
    steps.push_back(step);
    std::erase_if(steps, [](int64_t value) { return value < 2; });
    std::ranges::sort(steps, std::greater());
    steps.erase(std::ranges::unique(steps).begin(), steps.end());
  }
  for (int64_t step : steps)
    if (std::optional<Digits> digits = splitDigits(expr, step); digits && !digits->low.constant())
      return dropLowDigits(digits->high);
  return expr;
}

/// Whether `test` holds of the expression, or once its newest names give way to their values. Only
/// a few do, so a chain of names costs no more than a short one.
bool Solver::holdsUnfolded(Expr expr, bool (Solver::*test)(const Expr &)) {
  constexpr int kMaxUnfoldings = 2;
  for (int unfoldings = 0; !(this->*test)(expr); ++unfoldings) {
    if (facts.names.empty() || scopes > 0 || unfoldings == kMaxUnfoldings || !spendOn(expr))
      return false;
    SymbolSet symbols = expr.symbols();
    std::optional<Expr> newest;
    for (const std::string &name : symbols)
      if (Expr symbol = Expr::symbol(name);
          facts.names.find(symbol) && (!newest || levelOf(symbol) > levelOf(*newest)))
        newest = symbol;
    // Its range has been tried, so the value helps only if it meets the rest of the expression.
    // A choice would cost a proof for each case.
    const Expr *value = newest ? facts.names.find(*newest) : nullptr;
    if (!value || value->kind() == Expr::Kind::Select ||
        std::ranges::none_of(symbols, [&](const std::string &name) { return value->uses(name); }))
      return false;
    expr = simplify(expr.substitute({{newest->name(), *value}}));
  }
  return true;
}

Cond Solver::simplifyComparison(Kind kind, const Expr &expr) {
  if (kind == Kind::NonNegative) {
    if (holdsUnfolded(expr, &Solver::isNonNegative))
      return Cond::constant(true);
    if (holdsUnfolded(-1 - expr, &Solver::isNonNegative))
      return Cond::constant(false);
    return comparison(kind, dropLowDigits(expr));
  }
  if (holdsUnfolded(expr, &Solver::isZero))
    return Cond::constant(kind == Kind::Zero);
  if (isNonZero(expr))
    return Cond::constant(kind == Kind::NonZero);
  return comparison(kind, expr);
}

Cond Solver::simplify(const Cond &cond) {
  if (cond.isTrue() || cond.isFalse())
    return cond;
  if (auto known = memo.conditions.find(cond); known != memo.conditions.end())
    return known->second;
  Cond result;
  if (cond.operands().empty()) {
    result = simplifyComparison(cond.kind(), simplify(cond.expr()));
  } else {
    std::vector<Cond> operands;
    for (const Cond &operand : cond.operands())
      operands.push_back(simplify(operand));
    result = junction(cond.kind(), operands);
  }
  if (overflowed(result))
    result = cond;
  else if (facts.undecided.contains(result))
    result = Cond::constant(true);
  if (!isSpent())
    memo.conditions.emplace(cond, result);
  return result;
}

/// One of the cases holds if it does where the others do not.
bool Solver::proveAny(std::span<const Cond> cases) {
  for (size_t i = 0; i < cases.size() && !isSpent(); ++i) {
    std::vector<Cond> others(cases.begin(), cases.end());
    others.erase(others.begin() + static_cast<ptrdiff_t>(i));
    std::optional<Solver> scoped = inCase(!junction(Kind::Or, others));
    if (scoped && scoped->prove(cases[i]))
      return true;
  }
  return false;
}

bool Solver::prove(const Cond &cond) {
  if (cond.kind() == Kind::And)
    return std::ranges::all_of(cond.operands(), [&](const Cond &part) { return prove(part); });
  // Half the work of simplifying, which would also try to refute it.
  if (cond.kind() == Kind::NonNegative)
    return holdsUnfolded(simplify(cond.expr()), &Solver::isNonNegative);
  Cond simple = simplify(cond);
  return simple.isTrue() || (simple.kind() == Kind::Or && proveAny(simple.operands()));
}

} // namespace onnxc::sym
