#include "schedules/lowering/Magnitudes.h"

#include <algorithm>
#include <cmath>

namespace onnxc::schedules {

using Kind = sym::Expr::Kind;

void Magnitudes::declare(const sym::Expr &symbol, const sym::Expr &limit) {
  bounds.emplace(symbol, boundOf(limit));
}

void Magnitudes::mustFit(const sym::Expr &expr) { raise(largest, boundOf(expr)); }

sym::Cond Magnitudes::allFit() const {
  // Short of the limit by more than the coefficients' rounding errors.
  constexpr int64_t kLimit = INT32_MAX - 1;
  sym::Expr total = 0;
  for (const auto &[symbols, coefficient] : largest) {
    if (!(coefficient <= kLimit))
      return sym::Cond::constant(false);
    sym::Expr term = static_cast<int64_t>(std::ceil(coefficient));
    for (const std::string &symbol : symbols)
      term = term * sym::Expr::symbol(symbol);
    total = total + term;
  }
  return total <= kLimit;
}

void Magnitudes::raise(Polynomial &bound, const Polynomial &other) {
  for (const auto &[symbols, coefficient] : other)
    bound[symbols] = std::max(bound[symbols], coefficient);
}

Magnitudes::Polynomial Magnitudes::multiply(const Polynomial &a, const Polynomial &b) {
  Polynomial product;
  for (const auto &[left, x] : a) {
    for (const auto &[right, y] : b) {
      std::vector<std::string> symbols;
      std::ranges::merge(left, right, std::back_inserter(symbols));
      product[symbols] += x * y;
    }
  }
  // A product of sums doubles its terms with each factor. No bound at all just means 64 bits.
  constexpr size_t kMaxTerms = 256;
  return product.size() > kMaxTerms ? Polynomial{{{}, INFINITY}} : product;
}

/// A factor of the divisor that is 0 makes the quotient 0, so each counts as at least 1.
Magnitudes::Polynomial Magnitudes::divide(const Polynomial &dividend, const sym::Expr &divisor) {
  std::span<const sym::Expr> factors =
      divisor.kind() == Kind::Product ? divisor.operands() : std::span(&divisor, 1);
  Polynomial quotient = {{{}, 1}}; // Rounding down makes a negative quotient larger.
  for (const auto &term : dividend) {
    std::vector<std::string> symbols = term.first;
    double coefficient = term.second;
    for (const sym::Expr &factor : factors) {
      if (std::optional<int64_t> value = factor.constant())
        coefficient /= std::max(1.0, std::abs(static_cast<double>(*value)));
      else if (factor.kind() == Kind::Symbol)
        if (auto found = std::ranges::find(symbols, factor.name()); found != symbols.end())
          symbols.erase(found);
    }
    quotient[symbols] += coefficient;
  }
  return quotient;
}

const Magnitudes::Polynomial &Magnitudes::boundOf(const sym::Expr &expr) {
  auto found = bounds.find(expr);
  return found != bounds.end() ? found->second
                               : bounds.emplace(expr, computeBound(expr)).first->second;
}

Magnitudes::Polynomial Magnitudes::computeBound(const sym::Expr &expr) {
  Polynomial bound;
  switch (expr.kind()) {
  case Kind::Constant:
    return {{{}, std::abs(static_cast<double>(expr.constant().value_or(0)))}};
  case Kind::Symbol:
    return {{{expr.name()}, 1}};
  case Kind::Overflow:
    return {{{}, 0x1p64}};
  case Kind::Sum:
    for (const sym::Expr &term : expr.operands())
      for (const auto &[symbols, coefficient] : boundOf(term))
        bound[symbols] += coefficient;
    return bound;
  case Kind::Product:
    bound = {{{}, 1}};
    for (const sym::Expr &factor : expr.operands())
      bound = multiply(bound, boundOf(factor));
    return bound;
  case Kind::FloorDiv:
    return divide(boundOf(expr.operands()[0]), expr.operands()[1]);
  case Kind::Mod:
    // Any other divisor may be 0, which leaves the dividend.
    if (expr.operands()[1].constant().value_or(0) != 0)
      return boundOf(expr.operands()[1]);
    [[fallthrough]];
  case Kind::Min:
  case Kind::Max:
  case Kind::Select:
    for (const sym::Expr &operand : expr.operands())
      raise(bound, boundOf(operand));
    return bound;
  }
  return bound;
}

} // namespace onnxc::schedules
