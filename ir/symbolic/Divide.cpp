// Takes an index apart into digits by division, and puts digits together again.
#include "ir/symbolic/Solver.h"

#include <algorithm>

namespace onnxc::sym {

using Kind = Expr::Kind;

constexpr int kMaxDivisionDepth = 16;

Expr Solver::quotient(const Expr &dividend, const Expr &divisor) {
  return divide(dividend, divisor).quotient;
}

Expr Solver::remainder(const Expr &dividend, const Expr &divisor) {
  return divide(dividend, divisor).rest;
}

static std::optional<Expr> exactQuotient(const Expr &dividend, const Expr &divisor) {
  auto [quotient, rest] = takeMultiples(dividend, divisor);
  return rest.is(0) ? std::optional(quotient) : std::nullopt;
}

/// The quotient and the remainder come from one analysis, so that their forms fit together.
Division Solver::divide(const Expr &dividend, const Expr &divisor) {
  Nested nested(rewriteDepth);
  if ((dividend.constant() && divisor.constant()) || overflowed(dividend) || overflowed(divisor) ||
      nested.exceeds(kMaxDivisionDepth))
    return {dividend / divisor, dividend % divisor};
  Expr key = Node::make(Kind::FloorDiv, {dividend, divisor});
  if (auto known = memo.divisions.find(key); known != memo.divisions.end())
    return known->second;
  if (!spendOn(key))
    return {dividend / divisor, dividend % divisor};

  Division result;
  if (isPositive(divisor)) {
    result = divideByPositive(dividend, divisor);
  } else if (std::optional<Expr> exact = exactQuotient(dividend, divisor);
             exact && isNonZero(divisor)) {
    result = {*exact, 0};
  } else {
    result = {dividend / divisor, resolve(dividend % divisor)};
  }
  if (!isSpent())
    memo.divisions.emplace(key, result);
  return result;
}

/// The quotient, if it is the same for all values. The divisor is positive.
std::optional<int64_t> Solver::fixedQuotient(const Expr &dividend, const Expr &divisor) {
  Interval range = intervalOfQuotient(dividend, divisor);
  if (range.isPoint())
    return fromWide(range.min).constant();
  if (divisor.constant() && facts.bounds.empty() && !hasDivision(dividend))
    return std::nullopt;
  for (int64_t guess : {0, -1})
    if (range.min <= guess && guess <= range.max && isPositive(divisor * (guess + 1) - dividend) &&
        isNonNegative(dividend - divisor * guess))
      return guess;
  return std::nullopt;
}

std::optional<Solver::Digits> Solver::splitDigits(const Expr &expr, const Expr &step) {
  Expr low = takeMultiples(expr, step).rest;
  if (std::optional<int64_t> modulus = step.constant(); modulus && !facts.congruences.empty()) {
    SumBuilder rest;
    for (const Expr &term : termsOf(low))
      if (auto known = congruence(term); known.modulus % *modulus || known.remainder % *modulus)
        rest.add(term);
    low = rest.addConstant(offsetOf(low)).build();
  }
  std::optional<int64_t> carry = fixedQuotient(low, step);
  if (!carry)
    return std::nullopt;
  low = low - step * *carry;
  Expr high = expr - low;
  return overflowed(high) ? std::nullopt : std::optional(Digits{high, low});
}

/// With x = step*h + l and 0 <= l < step: x / (step*e) is h / e, and x % (step*e) is
/// step * (h % e) + l.
std::optional<Division> Solver::divideInSteps(const Expr &dividend, const Expr &divisor) {
  Expr factor = divisor;
  if (divisor.kind() == Kind::Sum) {
    factor = offsetOf(divisor) != 0 ? Expr(offsetOf(divisor)) : termsOf(divisor)[0];
    for (const Expr &term : termsOf(divisor))
      factor = commonFactor(factor, term);
  }
  std::vector<Expr> steps;
  auto consider = [&](const Expr &step) {
    if (!step.is(1) && !overflowed(step) && std::ranges::find(steps, step) == steps.end())
      steps.push_back(step);
  };
  if (divisor.constant() && !facts.congruences.empty())
    consider(divisor);
  for (const Expr &term : termsOf(dividend))
    consider(commonFactor(term, factor));
  // A step may divide several terms and be the common factor of none alone.
  for (size_t i = 0, count = steps.size(); i < count && spendOn(dividend); ++i)
    for (size_t j = 0; j < i; ++j)
      consider(commonFactor(steps[i], steps[j]));

  for (const Expr &step : steps) {
    if (!spendOn(dividend))
      break;
    std::optional<Digits> digits = isPositive(step) ? splitDigits(dividend, step) : std::nullopt;
    if (!digits)
      continue;
    std::optional<Expr> high = exactQuotient(digits->high, step);
    if (std::optional<Expr> rest = exactQuotient(divisor, step); high && rest) {
      Division inner = divide(*high, *rest);
      return Division{inner.quotient, inner.rest * step + digits->low};
    }
    if (!digits->low.is(0)) {
      Division inner = divide(digits->high, divisor);
      return Division{inner.quotient, inner.rest + digits->low};
    }
  }
  return std::nullopt;
}

/// For a dividend that holds a quotient or is a remainder.
std::optional<Division> Solver::divideNested(const Expr &dividend, const Expr &divisor) {
  if (dividend.kind() == Kind::Mod) {
    const Expr &whole = dividend.operands()[0], &modulus = dividend.operands()[1];
    if (std::optional<Expr> count = exactQuotient(modulus, divisor); count && isPositive(*count)) {
      Division inner = divide(whole, divisor);
      return Division{remainder(inner.quotient, *count), inner.rest};
    }
  }
  for (const Expr &term : termsOf(dividend)) {
    if (term.kind() != Kind::FloorDiv || !isPositive(term.operands()[1]))
      continue;
    const Expr &inner = term.operands()[1];
    Expr whole = recombine(term.operands()[0] + (dividend - term) * inner);
    Expr merged = quotient(whole, inner * divisor);
    if (overflowed(merged))
      break;
    // A fixed quotient leaves no remainder to take.
    return Division{merged,
                    merged.constant() ? dividend - merged * divisor : resolve(dividend % divisor)};
  }
  return std::nullopt;
}

/// Takes the nearest multiple of a constant divisor from each coefficient. Rows that are read with
/// another length than they were written with, as relative positions are, leave a small rest.
static Division takeNearestMultiples(const Expr &dividend, const Expr &divisor) {
  SumBuilder taken;
  if (std::optional<int64_t> step = divisor.constant())
    for (const Expr &term : termsOf(dividend))
      taken.addTerm(monomialOf(term), floorDiv(Wide{coefficientOf(term)} + *step / 2, *step));
  Expr quotient = taken.build();
  return {quotient, dividend - quotient * divisor};
}

Division Solver::divideByPositive(const Expr &dividend, const Expr &divisor) {
  auto [taken, rest] = takeMultiples(dividend, divisor);
  if (std::optional<int64_t> fixed = fixedQuotient(rest, divisor))
    return {taken + *fixed, rest - divisor * *fixed};
  if (!taken.is(0) && !divisor.constant())
    if (std::optional<int64_t> fixed = fixedQuotient(dividend, divisor))
      return {*fixed, dividend - divisor * *fixed};

  std::optional<Division> result = divideInSteps(rest, divisor);
  if (!result)
    result = divideNested(rest, divisor);
  if (!result) {
    Division near = takeNearestMultiples(rest, divisor);
    if (!near.quotient.is(0) && !overflowed(near.rest))
      if (std::optional<int64_t> fixed = fixedQuotient(near.rest, divisor))
        result = {near.quotient + *fixed, near.rest - divisor * *fixed};
  }
  if (!result)
    result = {resolve(rest / divisor), resolve(rest % divisor)};
  if (std::optional<int64_t> modulus = divisor.constant())
    if (Congruence known = congruence(rest); known.modulus % *modulus == 0)
      result->rest = fromWide(floorMod(known.remainder, *modulus));
  return {taken + result->quotient, result->rest};
}

/// Expressions that are zero, and that cancel `term`, which has `atom` as a factor. Each is a
/// multiple of `x - d*(x/d) - x%d`.
std::vector<Expr> Solver::joinings(const Expr &term, const Expr &atom) {
  const Expr &dividend = atom.operands()[0], &divisor = atom.operands()[1];
  Expr scale = *divideTerm(term, atom);
  if (atom.kind() == Kind::FloorDiv) {
    // Of a divisor that is a sum, this term holds only one part.
    const Expr &part = divisor.constant() ? divisor : termsOf(divisor)[0];
    std::optional<Expr> times = divideTerm(scale, part);
    if (!times)
      return {};
    return {*times * (dividend - divisor * atom - remainder(dividend, divisor))};
  }

  std::vector<Expr> zeros = {scale * (dividend - divisor * quotient(dividend, divisor) - atom)};
  // Two neighbouring digits: d * ((x/d) % e) + x % d is x % (d*e).
  for (const Expr &inner : termsOf(dividend)) {
    if (inner.kind() != Kind::FloorDiv)
      continue;
    const Expr &step = inner.operands()[1];
    std::optional<Expr> times = divideTerm(scale, step.constant() ? step : termsOf(step)[0]);
    if (!times || !isPositive(step) || !isPositive(divisor))
      continue;
    Expr whole = inner.operands()[0] + (dividend - inner) * step;
    zeros.push_back(*times * (remainder(whole, step * divisor) - step * atom -
                              remainder(inner.operands()[0], step)));
  }
  return zeros;
}

Expr Solver::recombine(Expr sum) {
  auto lighter = [&]() -> std::optional<Expr> {
    for (const Expr &term : termsOf(sum))
      for (const Expr &atom : atomsOf(term))
        if ((atom.kind() == Kind::FloorDiv || atom.kind() == Kind::Mod) && spendOn(atom))
          for (const Expr &zero : joinings(term, atom))
            if (spendOn(sum))
              if (Expr next = sum + zero; !overflowed(next) && next.weight() < sum.weight())
                return next;
    return std::nullopt;
  };
  while (hasDivision(sum) && !isAtom(sum)) {
    std::optional<Expr> next = lighter();
    if (!next)
      break;
    sum = *next;
  }
  return sum;
}

} // namespace onnxc::sym
