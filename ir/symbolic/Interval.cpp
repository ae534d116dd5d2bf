#include "ir/symbolic/Interval.h"

#include <algorithm>

namespace onnxc::sym {
namespace {
using Kind = Expr::Kind;

struct Interval {
  Expr low, high;
};

/// By its form alone.
bool isNonNegative(const Expr &expr) {
  switch (expr.kind()) {
  case Kind::Constant:
    return expr.constant() >= 0;
  case Kind::Overflow:
    return false;
  case Kind::Max:
    return std::ranges::any_of(expr.operands(), isNonNegative);
  default:
    return std::ranges::all_of(expr.operands(), isNonNegative);
  }
}

Interval between(const Expr &a, const Expr &b) { return {min(a, b), max(a, b)}; }

Interval unite(const Interval &a, const Interval &b) {
  return {min(a.low, b.low), max(a.high, b.high)};
}

Interval multiply(const Interval &a, const Interval &b) {
  if (isNonNegative(a.low) && isNonNegative(b.low))
    return {a.low * b.low, a.high * b.high};
  for (const auto &[factor, other] : {std::pair(a, b), std::pair(b, a)})
    if (factor.low == factor.high && factor.low.constant())
      return factor.low.constant() < 0 ? Interval{other.high * factor.low, other.low * factor.low}
                                       : Interval{other.low * factor.low, other.high * factor.low};
  return unite(between(a.low * b.low, a.low * b.high), between(a.high * b.low, a.high * b.high));
}

Interval divide(const Interval &a, const Interval &b) {
  if (b.low == b.high)
    return isNonNegative(b.low) ? Interval{a.low / b.low, a.high / b.low}
                                : between(a.low / b.low, a.high / b.low);
  Interval magnitudes = isNonNegative(b.low) ? a : unite(a, {-a.high, -a.low});
  return unite(magnitudes, {0, 0});
}

Interval remainder(const Interval &a, const Interval &b) {
  return b.low.constant() > 0 ? Interval{0, b.high - 1} : unite(unite(a, b), {0, 0});
}

Interval combine(const Expr &expr, const Interval &a, const Interval &b, const SymbolSet &bounded) {
  switch (expr.kind()) {
  case Kind::Sum:
    return {a.low + b.low, a.high + b.high};
  case Kind::Product:
    return multiply(a, b);
  case Kind::FloorDiv:
    return divide(a, b);
  case Kind::Mod:
    return remainder(a, b);
  case Kind::Min:
    return {min(a.low, b.low), min(a.high, b.high)};
  case Kind::Max:
    return {max(a.low, b.low), max(a.high, b.high)};
  default:
    const Cond &condition = expr.condition();
    return intersect(condition.symbols(), bounded)
               ? unite(a, b)
               : Interval{select(condition, a.low, b.low), select(condition, a.high, b.high)};
  }
}

Interval intervalOf(const Expr &expr, const SymbolSet &bounded) {
  if (!intersect(expr.symbols(), bounded))
    return {expr, expr};
  if (expr.kind() == Kind::Symbol)
    return {0, expr};
  Interval all = intervalOf(expr.operands().front(), bounded);
  for (const Expr &next : expr.operands().subspan(1))
    all = combine(expr, all, intervalOf(next, bounded), bounded);
  return all;
}

} // namespace

Expr upperBound(const Expr &expr, const SymbolSet &bounded) {
  return bounded.empty() ? expr : intervalOf(expr, bounded).high;
}

bool intersect(const SymbolSet &few, const SymbolSet &many) {
  return std::ranges::any_of(few, [&](const std::string &name) { return many.contains(name); });
}

} // namespace onnxc::sym
