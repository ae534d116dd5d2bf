// Files each assumption where proofs and simplification will look for it.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Expr::Kind;

/// Past these, consequences are no longer drawn.
constexpr int kMaxAssumeDepth = 8;
constexpr size_t kMaxBoundsPerAtom = 16;
constexpr int kMaxNestedCases = 2, kMaxCaseSteps = 300;
/// A name gives way to little more than another symbol.
constexpr int64_t kMaxWeightForName = 6;

void Solver::introduce(const Expr &expr) {
  if (expr.kind() == Kind::Symbol && !facts.levels.find(expr)) {
    int level = static_cast<int>(facts.levels.size()) + 1;
    facts.levels[expr] = level;
  }
  for (const Expr &operand : expr.operands())
    introduce(operand);
}

bool Solver::takeCaseStep() { return ++effort().caseSteps <= kMaxCaseSteps && !isSpent(); }

std::optional<Solver> Solver::inCase(const Cond &fact) {
  if (scopes >= kMaxNestedCases || !takeCaseStep())
    return std::nullopt;
  Solver scoped(facts);
  scoped.scopes = scopes + 1;
  scoped.outer = &effort();
  scoped.assume(fact);
  return scoped;
}

void Solver::assume(const Cond &fact) {
  if (fact.kind() == Cond::Kind::And) {
    for (const Cond &operand : fact.operands())
      assume(operand);
    return;
  }
  Nested nested(assumeDepth);
  if (fact.isTrue() || fact.isFalse() || overflowed(fact) || nested.exceeds(kMaxAssumeDepth))
    return;
  record(fact);
  memo = {};
  if (fact.kind() != Cond::Kind::Or)
    revisitUndecided(fact);
}

/// Proofs see the value's range, and the value itself only when they compare the name with it.
void Solver::name(const Expr &symbol, const Expr &value) {
  if (overflowed(value) || facts.names.find(symbol))
    return;
  introduce(value);
  introduce(symbol);
  Interval range = interval(value);
  Congruence known = congruence(value);
  facts.names[symbol] = value;
  Interval &slot = facts.intervals[symbol];
  slot = {std::max(slot.min, range.min), std::min(slot.max, range.max)};
  if (known.modulus > 1)
    facts.congruences[symbol] = known;
  memo = {};
}

/// For `symbol - select(...) == 0`, as when many sizes are broadcast together. Past the first few,
/// such a symbol is only a name, or each proof would go through the cases of them all.
bool Solver::nameLateChoice(const Expr &expr) {
  constexpr int kMaxChain = 3;
  if (expr.operands().size() != 2 || expr.kind() != Kind::Sum)
    return false;
  const Expr &symbol = expr.operands()[0];
  Expr value = -expr.operands()[1];
  if (symbol.kind() != Kind::Symbol || value.kind() != Kind::Select || value.uses(symbol.name()))
    return false;
  int length = 1;
  for (const std::string &name : value.symbols())
    if (const int *before = facts.choices.find(Expr::symbol(name)))
      length = std::max(length, *before + 1);
  facts.choices[symbol] = length;
  if (length > kMaxChain)
    name(symbol, value);
  return length > kMaxChain;
}

void Solver::record(const Cond &fact) {
  if (fact.kind() == Cond::Kind::Or) {
    Cond simple = simplify(fact);
    if (simple.kind() == Cond::Kind::Or)
      facts.undecided.insert(simple);
    else
      assume(simple);
    return;
  }
  if (fact.kind() == Cond::Kind::Zero && nameLateChoice(fact.expr()))
    return;
  // What an equation defines is newer than what defines it.
  for (const Expr &term : termsOf(fact.expr()))
    if (monomialOf(term).kind() != Kind::Symbol)
      introduce(term);
  introduce(fact.expr());
  Cond simple = comparison(fact.kind(), simplify(fact.expr()));
  if (simple.isTrue() || simple.isFalse() || overflowed(simple))
    return;
  if (fact.kind() == Cond::Kind::NonZero)
    return addInequation(simple.expr());
  facts.comparisons.insert(simple);
  if (fact.kind() == Cond::Kind::Zero)
    addEquality(simple.expr());
  else
    addInequality(simple.expr());
}

void Solver::revisitUndecided(const Cond &fact) {
  if (assumeDepth > 2)
    return;
  std::vector<Cond> related;
  for (const std::string &symbol : fact.symbols())
    for (const Cond &old : facts.undecided.about(symbol))
      if (old != fact && std::ranges::find(related, old) == related.end())
        related.push_back(old);
  for (const Cond &old : related) {
    // It leaves the list first, or it would prove itself.
    if (isSpent() || !facts.undecided.erase(old))
      continue;
    memo = {};
    Nested nested(assumeDepth);
    record(old);
    memo = {};
  }
}

/// Records `term + offset >= 0`, where the term's coefficient is 1 or -1.
void Solver::addConstantBound(const Expr &term, int64_t offset) {
  Interval &known = facts.intervals[monomialOf(term)];
  if (coefficientOf(term) < 0)
    known.max = std::min<Wide>(known.max, offset);
  else if (offset != INT64_MIN)
    known.min = std::max<Wide>(known.min, -offset);
  memo = {};
  // No factor of a positive product is zero.
  if (coefficientOf(term) > 0 && offset < 0 && atomsOf(term).size() > 1)
    for (const Expr &atom : atomsOf(term))
      if (isNonNegative(atom))
        addInequality(atom - 1);
}

void Solver::addInequality(const Expr &unscaled) {
  Nested nested(assumeDepth);
  if (unscaled.constant() || overflowed(unscaled) || nested.exceeds(kMaxAssumeDepth))
    return;
  Expr expr = divideCoefficients(unscaled, contentOf(unscaled));
  if (interval(expr).min >= 0)
    return;
  Expr atom = topAtom(expr);
  Bound bound = isolate(expr, atom);
  int sign = signOf(bound.slope);
  std::vector<Bound> opposite = sign == 0 ? std::vector<Bound>() : boundsOf(atom, -sign);

  if (termsOf(expr).size() == 1)
    addConstantBound(termsOf(expr)[0], offsetOf(expr));
  if (!bound.slope.constant() || !bound.rest.constant()) {
    std::vector<Bound> &bounds = facts.bounds[atom];
    auto same = [&](const Bound &old) {
      return old.slope == bound.slope && old.rest == bound.rest;
    };
    if (bounds.size() >= kMaxBoundsPerAtom || std::ranges::any_of(bounds, same))
      return;
    // The newest is the likeliest to be needed.
    bounds.insert(bounds.begin(), bound);
    memo = {};
  }
  // Proofs only ever look below their own atoms, so what this says of lower ones is filed now.
  for (const Bound &other : opposite)
    if (spendOn(other.rest) && isNonNegative(other.slope * -sign))
      addInequality((bound.slope * other.rest - other.slope * bound.rest) * sign);
  // What holds of a minimum or maximum holds of one of its operands, so of the only one left.
  if (atom.kind() != (sign > 0 ? Kind::Max : Kind::Min))
    return;
  auto at = [&](int i) { return simplify(bound.slope * atom.operands()[i] + bound.rest); };
  for (int i : {0, 1})
    if (isPositive(-at(1 - i)))
      return addInequality(at(i));
}

void Solver::addInequation(const Expr &expr) {
  if (int sign = signOf(expr))
    return assume(expr * sign > 0);
  if (!isNonZero(expr))
    facts.undecided.insert(ne(expr, 0));
}

void Solver::addCongruence(const Expr &expr, int64_t modulus, int64_t remainder) {
  Expr variable = expr - offsetOf(expr);
  if (overflowed(variable))
    return;
  Congruence old = congruence(variable);
  Wide wanted = floorMod(Wide{remainder} - offsetOf(expr), modulus);
  // The Chinese remainder theorem, by search: moduli are small.
  constexpr Wide kMaxSearch = 4096;
  Wide steps = old.modulus / gcd(old.modulus, modulus);
  if (steps > kMaxSearch || !fits(steps * modulus))
    return;
  for (Wide value = wanted; value < steps * modulus; value += modulus)
    if (value % old.modulus == old.remainder)
      facts.congruences[variable] = {static_cast<int64_t>(steps * modulus),
                                     static_cast<int64_t>(value)};
  memo = {};
}

/// The newest symbol that `expr == 0` can be solved for.
std::optional<Expr> Solver::eliminableSymbol(const Expr &expr) {
  // A choice between sizes reads better, and costs less, under its name.
  if (hasKind(expr, Kind::Select))
    return std::nullopt;
  std::optional<Expr> best;
  for (const Expr &term : termsOf(expr)) {
    const Expr &symbol = monomialOf(term);
    if (symbol.kind() == Kind::Symbol && magnitude(coefficientOf(term)) == 1 &&
        (!best || levelOf(symbol) > levelOf(*best)) &&
        (!facts.names.find(symbol) || expr.weight() <= kMaxWeightForName) && spendOn(expr) &&
        !(expr - term).uses(symbol.name()))
      best = symbol;
  }
  return best;
}

void Solver::addEquality(const Expr &expr) {
  std::optional<Expr> symbol = eliminableSymbol(expr);
  Expr atom = symbol.value_or(topAtom(expr));
  Bound parts = isolate(expr, atom);
  Expr value = -parts.slope * parts.rest;
  if (symbol)
    return addRewrite(atom, value);

  bool solved = parts.slope.is(1) || parts.slope.is(-1);
  addInequality(expr);
  addInequality(-expr);
  if (solved && atom.kind() == Kind::Mod && value.constant())
    if (int64_t modulus = atom.operands()[1].constant().value_or(0); modulus > 0)
      addCongruence(atom.operands()[0], modulus, *value.constant());
  if (solved && value.weight() < atom.weight())
    addRewrite(atom, value);
}

void Solver::addRewrite(const Expr &atom, const Expr &value) {
  if (overflowed(value) || facts.rewrites.find(atom))
    return;
  facts.rewrites[atom] = value;
  memo = {};
  if (atom.kind() != Kind::Symbol)
    return;
  // Whatever was said of the symbol now holds of its value.
  std::vector<Cond> stale = facts.comparisons.about(atom.name());
  for (const Cond &old : stale)
    facts.comparisons.erase(old);
  for (const Cond &old : stale)
    assume(old);
}

} // namespace onnxc::sym
