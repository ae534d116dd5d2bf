// Sums and products in canonical form, and their division as polynomials.
#include "ir/symbolic/Node.h"

#include <algorithm>
#include <iterator>

namespace onnxc::sym {

using Kind = Expr::Kind;

static bool precedes(const Expr &a, const Expr &b) { return compare(a, b) < 0; }

static std::span<const Expr> variableOperands(const Expr &expr, Kind kind) {
  const Node *node = Node::of(expr);
  if (!node)
    return {};
  if (node->kind != kind)
    return {&expr, 1};
  std::span<const Expr> all = node->operands;
  return Node::of(all.back()) ? all : all.first(all.size() - 1);
}

static int64_t constantOperand(const Expr &expr, Kind kind, int64_t identity) {
  const Node *node = Node::of(expr);
  return (node && node->kind == kind ? node->operands.back() : expr).constant().value_or(identity);
}

std::span<const Expr> termsOf(const Expr &expr) { return variableOperands(expr, Kind::Sum); }
std::span<const Expr> atomsOf(const Expr &term) { return variableOperands(term, Kind::Product); }
int64_t offsetOf(const Expr &expr) { return constantOperand(expr, Kind::Sum, 0); }
int64_t coefficientOf(const Expr &term) { return constantOperand(term, Kind::Product, 1); }

const Expr &monomialOf(const Expr &term) {
  const Node *node = Node::of(term);
  return node && Node::of(node->monomial) ? node->monomial : term;
}

Wide contentOf(const Expr &expr) {
  Wide content = 0;
  for (const Expr &term : termsOf(expr))
    content = gcd(content, coefficientOf(term));
  return content;
}

bool isAtom(const Expr &expr) {
  Kind kind = expr.kind();
  return kind != Kind::Constant && kind != Kind::Sum && kind != Kind::Product;
}

static Expr makeTerm(std::vector<Expr> atoms, Wide coefficient) {
  if (atoms.empty() || coefficient == 0 || !fits(coefficient))
    return fromWide(coefficient);
  if (coefficient != 1)
    atoms.push_back(fromWide(coefficient));
  return atoms.size() == 1 ? atoms[0] : Node::make(Kind::Product, std::move(atoms));
}

SumBuilder &SumBuilder::addConstant(Wide value) {
  tooLarge |= __builtin_add_overflow(offset, value, &offset);
  return *this;
}

SumBuilder &SumBuilder::addTerm(const Expr &monomial, Wide coefficient) {
  entries.push_back({monomial, coefficient});
  return *this;
}

SumBuilder &SumBuilder::add(const Expr &expr, Wide scale) {
  tooLarge |= overflowed(expr) || magnitude(scale) > Wide{1} << 63;
  if (tooLarge)
    return *this;
  for (const Expr &term : termsOf(expr))
    addTerm(monomialOf(term), coefficientOf(term) * scale);
  return addConstant(offsetOf(expr) * scale);
}

Expr SumBuilder::build() {
  if (tooLarge || !fits(offset))
    return overflow();
  std::ranges::sort(entries, precedes, &Entry::monomial);
  std::vector<Expr> terms;
  terms.reserve(entries.size() + 1);
  for (size_t i = 0; i < entries.size();) {
    const Expr &monomial = entries[i].monomial;
    Wide total = 0;
    for (; i < entries.size() && entries[i].monomial == monomial; ++i)
      tooLarge |= __builtin_add_overflow(total, entries[i].coefficient, &total);
    if (tooLarge || !fits(total))
      return overflow();
    std::span<const Expr> atoms = atomsOf(monomial);
    if (total != 0)
      terms.push_back(total == 1 ? monomial : makeTerm({atoms.begin(), atoms.end()}, total));
  }
  if (offset != 0 || terms.empty())
    terms.push_back(fromWide(offset));
  return terms.size() == 1 ? terms[0] : Node::make(Kind::Sum, std::move(terms));
}

Expr operator+(const Expr &a, const Expr &b) {
  if (!Node::of(a) && !Node::of(b))
    return fromWide(Wide{*a.constant()} + *b.constant());
  if (a.is(0) || b.is(0))
    return a.is(0) ? b : a;
  return SumBuilder().add(a).add(b).build();
}

Expr operator-(const Expr &a, const Expr &b) {
  if (!Node::of(a) && !Node::of(b))
    return fromWide(Wide{*a.constant()} - *b.constant());
  return b.is(0) ? a : SumBuilder().add(a).add(b, -1).build();
}

Expr operator-(const Expr &a) { return 0 - a; }

Expr operator*(const Expr &a, const Expr &b) {
  if (!Node::of(a) && !Node::of(b))
    return fromWide(Wide{*a.constant()} * *b.constant());
  if (a.is(1) || b.is(1))
    return a.is(1) ? b : a;
  if (overflowed(a) || overflowed(b))
    return overflow();
  SumBuilder sum;
  sum.add(a, offsetOf(b));
  for (const Expr &y : termsOf(b)) {
    sum.addTerm(monomialOf(y), Wide{coefficientOf(y)} * offsetOf(a));
    for (const Expr &x : termsOf(a)) {
      std::vector<Expr> atoms;
      std::ranges::merge(atomsOf(x), atomsOf(y), std::back_inserter(atoms), precedes);
      sum.addTerm(makeTerm(std::move(atoms), 1), Wide{coefficientOf(x)} * coefficientOf(y));
    }
  }
  return sum.build();
}

Expr sum(std::span<const Expr> terms) {
  SumBuilder total;
  for (const Expr &term : terms)
    total.add(term);
  return total.build();
}

Expr product(std::span<const Expr> factors) {
  // An empty tensor has no elements, however large its other sizes.
  if (std::ranges::any_of(factors, [](const Expr &factor) { return factor.is(0); }))
    return 0;
  Expr result = 1;
  for (const Expr &factor : factors)
    result = result * factor;
  return result;
}

Expr divideCoefficients(const Expr &expr, Wide divisor) {
  if (divisor == 1 || overflowed(expr))
    return expr;
  SumBuilder sum;
  for (const Expr &term : termsOf(expr))
    sum.addTerm(monomialOf(term), coefficientOf(term) / divisor);
  return sum.addConstant(floorDiv(offsetOf(expr), divisor)).build();
}

std::optional<Expr> divideTerm(const Expr &term, const Expr &divisor) {
  Wide top = coefficientOf(term), bottom = coefficientOf(divisor);
  if (bottom == 0 || top % bottom != 0 ||
      !std::ranges::includes(atomsOf(term), atomsOf(divisor), precedes))
    return std::nullopt;
  std::vector<Expr> atoms;
  std::ranges::set_difference(atomsOf(term), atomsOf(divisor), std::back_inserter(atoms), precedes);
  return makeTerm(std::move(atoms), top / bottom);
}

Expr commonFactor(const Expr &a, const Expr &b) {
  std::vector<Expr> atoms;
  std::ranges::set_intersection(atomsOf(a), atomsOf(b), std::back_inserter(atoms), precedes);
  return makeTerm(std::move(atoms), gcd(coefficientOf(a), coefficientOf(b)));
}

static Division takeMultiplesOfTerm(const Expr &expr, const Expr &divisor) {
  SumBuilder quotient, rest;
  for (const Expr &term : termsOf(expr)) {
    if (std::optional<Expr> part = divideTerm(term, divisor))
      quotient.add(*part);
    else
      rest.add(term);
  }
  Wide constant = divisor.constant().value_or(0);
  quotient.addConstant(floorDiv(offsetOf(expr), constant));
  rest.addConstant(floorMod(offsetOf(expr), constant));
  return {quotient.build(), rest.build()};
}

/// One step of long division by a sum, taken only if it leaves fewer terms.
static bool takeOneMultiple(Division &division, const Expr &divisor) {
  std::span<const Expr> terms = termsOf(division.rest);
  auto degree = [](const Expr &term) { return atomsOf(term).size(); };
  const Expr &leading = *std::ranges::max_element(termsOf(divisor), {}, degree);
  for (const Expr &term : terms) {
    std::optional<Expr> part = divideTerm(term, leading);
    if (!part)
      continue;
    Expr rest = division.rest - *part * divisor;
    if (!overflowed(rest) && termsOf(rest).size() < terms.size()) {
      division = {division.quotient + *part, rest};
      return true;
    }
  }
  return false;
}

Division takeMultiples(const Expr &expr, const Expr &divisor) {
  Division division{0, expr};
  if (overflowed(expr) || overflowed(divisor))
    return division;
  if (divisor.kind() != Kind::Sum)
    return takeMultiplesOfTerm(expr, divisor);
  while (takeOneMultiple(division, divisor)) {
  }
  return division;
}

} // namespace onnxc::sym
