// Interval and congruence arithmetic.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Expr::Kind;
constexpr Wide kInfinite = Interval::kInfinite;
/// How far a chain of symbols that bound each other is followed.
constexpr int kMaxBoundDepth = 16;

/// Widens bounds that left 64 bits.
static Interval between(Wide min, Wide max) {
  return {min < INT64_MIN ? -kInfinite : std::min<Wide>(min, INT64_MAX),
          max > INT64_MAX ? kInfinite : std::max<Wide>(max, INT64_MIN)};
}

static Interval intersect(Interval a, Interval b) {
  return {std::max(a.min, b.min), std::min(a.max, b.max)};
}

static Interval add(Interval a, Interval b) {
  return between(a.hasMin() && b.hasMin() ? a.min + b.min : -kInfinite,
                 a.hasMax() && b.hasMax() ? a.max + b.max : kInfinite);
}

static bool isInfinite(Wide value) { return magnitude(value) >= kInfinite; }
static Wide signum(Wide value) { return (value > 0) - (value < 0); }

template <typename Function>
static Interval overCorners(Interval a, Interval b, Function function) {
  auto [min, max] = std::minmax({function(a.min, b.min), function(a.min, b.max),
                                 function(a.max, b.min), function(a.max, b.max)});
  return between(min, max);
}

static Interval multiply(Interval a, Interval b) {
  return overCorners(a, b, [](Wide x, Wide y) {
    return isInfinite(x) || isInfinite(y) ? signum(x) * signum(y) * kInfinite : x * y;
  });
}

static Interval divideByPositives(Interval a, Interval b) {
  return overCorners(a, b, [](Wide x, Wide y) { return isInfinite(x) ? x : floorDiv(x, y); });
}

Interval Solver::intervalOfQuotient(const Expr &dividend, const Expr &divisor) {
  Interval a = interval(dividend), b = interval(divisor);
  if (b.min > 0 && b.max > 0)
    return divideByPositives(a, b);
  if (b.min >= 0 && b.max >= 0)
    return {std::min<Wide>(a.min, 0), std::max<Wide>(a.max, 0)};
  Wide largest = std::max(magnitude(a.min), magnitude(a.max));
  return between(-largest, largest);
}

Interval Solver::intervalOfRemainder(const Expr &dividend, const Expr &divisor) {
  Interval a = interval(dividend), b = interval(divisor);
  if (b.min > 0)
    return between(0, std::min(b.max - 1, a.min >= 0 ? a.max : kInfinite));
  if (b.max < 0)
    return between(b.min + 1, 0);
  if (a.min >= 0 && b.min >= 0)
    return {0, a.max};
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

Interval Solver::intervalOfForm(const Expr &expr) {
  std::span<const Expr> parts = expr.operands();
  switch (expr.kind()) {
  case Kind::Sum: {
    Interval result{0, 0};
    for (const Expr &part : parts)
      result = add(result, interval(part));
    return result;
  }
  case Kind::Product: {
    if (parts.back().constant())
      return multiply(interval(monomialOf(expr)), interval(parts.back()));
    Interval result{1, 1};
    for (size_t i = 0; i < parts.size(); ++i) {
      Interval factor = interval(parts[i]);
      if (i + 1 < parts.size() && parts[i] == parts[i + 1]) {
        factor = intersect(multiply(factor, factor), {0, kInfinite});
        ++i;
      }
      result = multiply(result, factor);
    }
    return result;
  }
  case Kind::FloorDiv:
    return intervalOfQuotient(parts[0], parts[1]);
  case Kind::Mod:
    return intervalOfRemainder(parts[0], parts[1]);
  case Kind::Min:
  case Kind::Max:
  case Kind::Select: {
    Interval a = interval(parts[0]), b = interval(parts[1]);
    return {expr.kind() == Kind::Max ? std::max(a.min, b.min) : std::min(a.min, b.min),
            expr.kind() == Kind::Min ? std::min(a.max, b.max) : std::max(a.max, b.max)};
  }
  default:
    return {};
  }
}

/// Moves each bound inward to a value of the congruence.
static Interval align(Interval interval, Congruence congruence) {
  if (interval.hasMin())
    interval.min += floorMod(congruence.remainder - interval.min, congruence.modulus);
  if (interval.hasMax())
    interval.max -= floorMod(interval.max - congruence.remainder, congruence.modulus);
  return between(interval.min, interval.max);
}

Interval Solver::interval(const Expr &expr) {
  if (std::optional<int64_t> value = expr.constant())
    return {*value, *value};
  // The entry is unbounded meanwhile, which ends any cycle among the bounds.
  auto [entry, isNew] = memo.intervals.try_emplace(expr);
  Interval &slot = entry->second;
  if (!isNew)
    return slot;
  Interval result = intervalOfForm(expr);
  if (const Interval *known = facts.intervals.find(expr))
    result = intersect(result, *known);
  // The names within a name's value have the ranges that they were given.
  if (const Expr *value = facts.names.find(expr); value && boundDepth == 0) {
    Nested nested(boundDepth);
    result = intersect(result, interval(*value));
  }
  const std::vector<Bound> *bounds = facts.bounds.find(expr);
  if (bounds && boundDepth < kMaxBoundDepth) {
    Nested nested(boundDepth);
    for (const Bound &bound : *bounds) {
      Interval slope = interval(bound.slope), rest = interval(bound.rest);
      if (slope.min > 0 && slope.max > 0)
        result = intersect(result, between(-divideByPositives(rest, slope).max, kInfinite));
      else if (slope.min < 0 && slope.max < 0)
        result.max = std::min(result.max, divideByPositives(rest, {-slope.max, -slope.min}).max);
    }
  }
  if (const Congruence *known = facts.congruences.find(expr))
    result = align(result, *known);
  return slot = result;
}

Interval Solver::tightInterval(const Expr &expr) {
  Interval result = interval(expr);
  // Whether a size is empty or an index negative is what callers ask most.
  for (int64_t least : {0, 1})
    if (result.min < least && result.max >= least && isNonNegative(expr - least))
      result.min = least;
  return result;
}

static Congruence modulo(Wide modulus, Wide remainder) {
  remainder = floorMod(remainder, magnitude(modulus));
  if (!fits(magnitude(modulus)) || !fits(remainder))
    return {};
  return {static_cast<int64_t>(magnitude(modulus)), static_cast<int64_t>(remainder)};
}

static Congruence combine(Kind kind, Congruence a, Congruence b) {
  Wide m = a.modulus, r = a.remainder, n = b.modulus, s = b.remainder;
  switch (kind) {
  case Kind::Sum:
    return modulo(gcd(m, n), r + s);
  case Kind::Product:
    return modulo(gcd(m * n, gcd(m * s, n * r)), r * s);
  case Kind::FloorDiv:
    return n == 0 && s > 0 && m % s == 0 ? modulo(m / s, floorDiv(r, s)) : Congruence();
  case Kind::Mod:
    return modulo(gcd(m, gcd(n, s)), r);
  default:
    // The value is one of the two.
    return modulo(gcd(gcd(m, n), r - s), r);
  }
}

Congruence Solver::congruenceOfForm(const Expr &expr) {
  std::span<const Expr> parts = expr.operands();
  if (parts.empty())
    return {};
  if (expr.kind() == Kind::Product && parts.back().constant())
    return combine(Kind::Product, congruence(monomialOf(expr)), congruence(parts.back()));
  Congruence result = congruence(parts[0]);
  for (const Expr &part : parts.subspan(1))
    result = combine(expr.kind(), result, congruence(part));
  return result;
}

Congruence Solver::congruence(const Expr &expr) {
  if (std::optional<int64_t> value = expr.constant())
    return {0, *value};
  Congruence result = congruenceOfForm(expr);
  if (facts.congruences.empty() || result.modulus == 0)
    return result;
  const Congruence *known = facts.congruences.find(expr - offsetOf(expr));
  if (!known || known->modulus <= result.modulus)
    return result;
  return combine(Kind::Sum, *known, {0, offsetOf(expr)});
}

} // namespace onnxc::sym
