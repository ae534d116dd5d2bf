// Finds the sizes for which a kernel's index arithmetic fits in 32 bits.
//
// Sums and products may wrap on the way to a result that fits, so only results that are divided,
// compared or used count. Each is bounded by a polynomial in the sizes, which are never negative.
// The largest coefficient of each term then gives one bound for them all.
#pragma once

#include "ir/symbolic/Expr.h"

#include <unordered_map>

namespace onnxc::schedules {

class Magnitudes {
public:
  /// The symbol's magnitude is at most `limit`'s. A symbol that is not declared is a size.
  void declare(const sym::Expr &symbol, const sym::Expr &limit);
  void mustFit(const sym::Expr &expr);
  /// Over the sizes.
  sym::Cond allFit() const;

private:
  /// From a term's symbols, sorted and with repeats, to its coefficient.
  using Polynomial = std::map<std::vector<std::string>, double>;

  static void raise(Polynomial &bound, const Polynomial &other);
  static Polynomial multiply(const Polynomial &a, const Polynomial &b);
  static Polynomial divide(const Polynomial &dividend, const sym::Expr &divisor);
  const Polynomial &boundOf(const sym::Expr &expr);
  Polynomial computeBound(const sym::Expr &expr);

  std::unordered_map<sym::Expr, Polynomial> bounds;
  Polynomial largest;
};

} // namespace onnxc::schedules
