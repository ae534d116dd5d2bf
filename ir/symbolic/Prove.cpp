// Proves that an expression is not negative, by replacing its atoms with their bounds.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Expr::Kind;

/// Past these, a proof gives up.
constexpr int kMaxProofDepth = 32;
constexpr int kMaxProofSteps = 250;

int Solver::levelOf(const Expr &expr) {
  const Node *node = Node::of(expr);
  if (!node)
    return 0;
  if (node->kind == Kind::Symbol) {
    const int *found = facts.levels.find(expr);
    return found ? *found : 0;
  }
  int level = 0;
  for (const Expr &operand : node->operands)
    level = std::max(level, levelOf(operand));
  return level;
}

Expr Solver::topAtom(const Expr &expr) {
  const Expr *top = nullptr;
  std::pair<int, int64_t> topRank;
  for (const Expr &term : termsOf(expr)) {
    for (const Expr &atom : atomsOf(term)) {
      std::pair rank(levelOf(atom), atom.weight());
      if (!top || rank > topRank || (rank == topRank && compare(atom, *top) > 0))
        top = &atom, topRank = rank;
    }
  }
  return top ? *top : expr;
}

Bound Solver::isolate(const Expr &expr, const Expr &atom) {
  auto [slope, rest] = takeMultiples(expr, atom);
  return {slope, rest};
}

int Solver::signOf(const Expr &expr) {
  return isNonNegative(expr) ? 1 : isNonNegative(-expr) ? -1 : 0;
}

/// With its top atom at a bound, an expression that is at most (sign 1) or at least `expr`.
std::optional<Expr> Solver::extremeOverTopAtom(const Expr &expr, int sign) {
  if (expr.constant() || !spendOn(expr))
    return std::nullopt;
  Expr atom = topAtom(expr);
  Bound parts = isolate(expr, atom);
  int side = sign * signOf(parts.slope);
  if (side == 0)
    return std::nullopt;
  for (const Bound &bound : boundsOf(atom, side))
    if (bound.slope.is(side))
      return parts.rest - parts.slope * bound.rest * side;
  return std::nullopt;
}

void Solver::addBoundsOfForm(const Expr &atom, int sign, std::vector<Bound> &bounds) {
  if (atom.operands().empty())
    return;
  const Expr &a = atom.operands()[0], &b = atom.operands()[1];
  auto limit = [&](const Expr &value) { bounds.push_back({sign, value * -sign}); };
  if (atom.kind() == (sign > 0 ? Kind::Max : Kind::Min)) {
    limit(a);
    limit(b);
  } else if (atom.kind() == Kind::FloorDiv && isPositive(b)) {
    bounds.push_back(sign > 0 ? Bound{b, b - 1 - a} : Bound{-b, a});
    // Scaling by the divisor forgets that the quotient is whole. Dividing a bound does not.
    if (std::optional<Expr> extreme = extremeOverTopAtom(a, sign))
      limit(quotient(*extreme, b));
  } else if (atom.kind() == Kind::FloorDiv && sign < 0 && isNonNegative(a) && isNonNegative(b)) {
    bounds.push_back({-b, a});
    limit(a);
  } else if (atom.kind() == Kind::Mod && isPositive(b)) {
    limit(sign > 0 ? 0 : b - 1);
    if (sign < 0 && isNonNegative(a))
      limit(a);
    // The remainder cancels against the quotient and the dividend.
    if (!b.constant() || !facts.bounds.empty())
      limit(a - b * (a / b));
  }
}

std::vector<Bound> Solver::boundsOf(const Expr &atom, int sign) {
  std::vector<Bound> bounds;
  if (const std::vector<Bound> *known = facts.bounds.find(atom))
    for (const Bound &bound : *known)
      if (signOf(bound.slope) != -sign)
        bounds.push_back(bound);
  addBoundsOfForm(atom, sign, bounds);
  Interval range = interval(atom);
  if (sign > 0 ? range.hasMin() : range.hasMax()) {
    Expr rest = fromWide(sign > 0 ? -range.min : range.max);
    auto same = [&](const Bound &bound) { return bound.slope.is(sign) && bound.rest == rest; };
    if (std::ranges::none_of(bounds, same))
      bounds.push_back({sign, rest});
  }
  return bounds;
}

/// For an atom that equals one of its operands.
bool Solver::holdsInEachCase(const Expr &atom, const Bound &goal, int sign) {
  std::span<const Expr> cases = atom.operands();
  auto goalAt = [&](int i) { return goal.slope * cases[i] + goal.rest; };
  Kind kind = atom.kind();
  if (kind != Kind::Select && kind != Kind::Min && kind != Kind::Max)
    return false;
  // One operand is enough on this side, and the bounds try each.
  if (kind == (sign > 0 ? Kind::Max : Kind::Min) && sign != 0)
    return false;
  Cond first = kind == Kind::Select ? atom.condition()
               : kind == Kind::Min  ? cases[0] <= cases[1]
                                    : cases[0] >= cases[1];
  for (int i : {0, 1}) {
    if (isNonNegative(goalAt(i)))
      continue;
    if (kind != Kind::Select && !hasKind(goalAt(i), Kind::Min) && !hasKind(goalAt(i), Kind::Max))
      return false;
    std::optional<Solver> scoped = inCase(i == 0 ? first : !first);
    if (!scoped || !scoped->isNonNegative(scoped->simplify(goalAt(i))))
      return false;
  }
  return true;
}

bool Solver::eliminateTopAtom(const Expr &expr) {
  Expr atom = topAtom(expr);
  Bound goal = isolate(expr, atom);
  int sign = signOf(goal.slope);
  if (holdsInEachCase(atom, goal, sign))
    return true;
  for (int side : {1, -1}) {
    if (side == -sign)
      continue;
    for (const Bound &bound : boundsOf(atom, side)) {
      if (isSpent())
        return false;
      // Take a multiple of the bound, which is not negative, from the goal or a multiple of it.
      auto [times, left] = takeMultiples(goal.slope, bound.slope);
      if (left.is(0)) {
        if (isNonNegative(times) && isNonNegative(goal.rest - times * bound.rest))
          return true;
        continue;
      }
      Expr scale = bound.slope * sign;
      if (sign != 0 && isPositive(scale) &&
          isNonNegative(scale * goal.rest - goal.slope * sign * bound.rest + (scale - 1)))
        return true;
    }
  }
  return false;
}

bool Solver::isNonNegative(const Expr &unscaled) {
  if (std::optional<int64_t> value = unscaled.constant())
    return *value >= 0;
  if (overflowed(unscaled))
    return false;
  Interval range = interval(unscaled);
  if (range.min >= 0 || range.max < 0)
    return range.min >= 0;
  // Intervals are exact for a linear function of unrelated symbols.
  auto isLinear = [](const Expr &term) { return monomialOf(term).kind() == Kind::Symbol; };
  if (facts.bounds.empty() && std::ranges::all_of(termsOf(unscaled), isLinear))
    return false;

  if (!spendOn(unscaled))
    return false;
  Expr expr = divideCoefficients(unscaled, contentOf(unscaled));
  if (auto known = memo.nonNegative.find(expr); known != memo.nonNegative.end())
    return known->second;
  if (proofDepth == 0)
    proofSteps = 0;
  Nested nested(proofDepth);
  if (nested.exceeds(kMaxProofDepth) || ++proofSteps > kMaxProofSteps ||
      (scopes > 0 && !takeCaseStep()))
    return false;
  // A proof that comes back to its own goal fails.
  memo.nonNegative[expr] = false;
  bool proved = eliminateTopAtom(expr);
  if (!proved && (isSpent() || (proofDepth > 1 && proofSteps > kMaxProofSteps)))
    memo.nonNegative.erase(expr);
  else
    memo.nonNegative[expr] = proved;
  return proved;
}

bool Solver::isZero(const Expr &expr) { return isNonNegative(expr) && isNonNegative(-expr); }

bool Solver::isNonZero(const Expr &expr) {
  if (congruence(expr).remainder != 0 || isPositive(expr) || isPositive(-expr))
    return true;
  if (expr.kind() == Kind::Product)
    return std::ranges::all_of(atomsOf(expr), [&](const Expr &atom) { return isNonZero(atom); });
  return facts.undecided.contains(ne(expr, 0));
}

} // namespace onnxc::sym
