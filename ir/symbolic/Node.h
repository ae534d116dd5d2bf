// How expressions are stored, and their view as polynomials. Private to this folder.
#pragma once

#include "ir/symbolic/Expr.h"

namespace onnxc::sym {

/// Holds the product of any two 64-bit values.
using Wide = __int128;

inline bool fits(Wide value) { return value >= INT64_MIN && value <= INT64_MAX; }
inline Wide magnitude(Wide value) { return value < 0 ? -value : value; }
Wide floorDiv(Wide a, Wide b);
inline Wide floorMod(Wide a, Wide b) { return a - b * floorDiv(a, b); }
Wide gcd(Wide a, Wide b);

struct Node {
  Expr::Kind kind = Expr::Kind::Constant;
  Cond::Kind condKind = Cond::Kind::True;
  /// A bit for each Expr::Kind that occurs at or below this node.
  uint32_t kinds = 0;
  /// A Bloom filter of the symbols.
  uint64_t symbolBits = 0;
  /// Roughly the cost of evaluation, and more than that of any part.
  int64_t weight = 0;
  size_t hash = 0;
  std::string name;
  /// A constant operand comes last.
  std::vector<Expr> operands;
  /// A Select's condition, or the operands of And and Or.
  std::vector<Cond> conditions;
  /// Of a Product with a constant: the other factors.
  Expr monomial;

  /// Null for constants and for True.
  static const Node *of(const Expr &expr) { return expr.node.get(); }
  static const Node *of(const Cond &cond) { return cond.node.get(); }

  /// These take operands that are already in canonical order.
  static Expr make(Expr::Kind kind, std::vector<Expr> operands, std::vector<Cond> conditions = {});
  static Cond make(Cond::Kind kind, std::vector<Expr> operands, std::vector<Cond> conditions = {});
  static Expr makeSymbol(std::string_view name);
};

template <typename ExprOrCond>
bool hasKind(const ExprOrCond &value, Expr::Kind kind) {
  const Node *node = Node::of(value);
  return node && (node->kinds >> static_cast<int>(kind) & 1);
}
template <typename ExprOrCond>
bool overflowed(const ExprOrCond &value) {
  return hasKind(value, Expr::Kind::Overflow);
}
inline bool hasDivision(const Expr &expr) {
  return hasKind(expr, Expr::Kind::FloorDiv) || hasKind(expr, Expr::Kind::Mod);
}

Expr overflow();
/// The constant, or Overflow.
Expr fromWide(Wide value);

/// A total order of forms: negative, zero or positive.
int compare(const Expr &a, const Expr &b);
int compare(const Cond &a, const Cond &b);

// An expression is a constant plus terms. A term is a coefficient times a monomial, a monomial is
// a product of atoms, and an atom is anything but a constant, Sum or Product.
// The spans point into their argument.

/// Leaves out the constant.
std::span<const Expr> termsOf(const Expr &expr);
int64_t offsetOf(const Expr &expr);
int64_t coefficientOf(const Expr &term);
const Expr &monomialOf(const Expr &term);
std::span<const Expr> atomsOf(const Expr &term);
/// The greatest common divisor of the terms' coefficients, or 0 without terms.
Wide contentOf(const Expr &expr);
bool isAtom(const Expr &expr);

/// Collects a sum, and puts it in canonical form once.
class SumBuilder {
public:
  SumBuilder &add(const Expr &expr, Wide scale = 1);
  SumBuilder &addTerm(const Expr &monomial, Wide coefficient);
  SumBuilder &addConstant(Wide value);
  Expr build();

private:
  struct Entry {
    Expr monomial;
    Wide coefficient;
  };
  std::vector<Entry> entries;
  Wide offset = 0;
  bool tooLarge = false;
};

/// Divides every coefficient, which `divisor` must divide, and rounds the constant down.
Expr divideCoefficients(const Expr &expr, Wide divisor);
/// The quotient of two terms or constants, if it is one itself.
std::optional<Expr> divideTerm(const Expr &term, const Expr &divisor);
/// The greatest common divisor of two terms or constants.
Expr commonFactor(const Expr &a, const Expr &b);

/// Stands for `quotient * divisor + rest`.
struct Division {
  Expr quotient, rest;
};
/// Takes out the multiples of `divisor` that the form of `expr` shows.
Division takeMultiples(const Expr &expr, const Expr &divisor);

/// An expression of the same kind as `expr`, over other operands. Not for a Select.
Expr withOperands(const Expr &expr, std::span<const Expr> operands);
/// A Zero, NonZero or NonNegative in canonical form.
Cond comparison(Cond::Kind kind, const Expr &expr);
/// An And or Or in canonical form.
Cond junction(Cond::Kind kind, std::span<const Cond> operands);

} // namespace onnxc::sym
