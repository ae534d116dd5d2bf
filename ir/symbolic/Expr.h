// Integer expressions and conditions over named symbols. Needs only the standard library and fmt.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::sym {

class Cond;
class Expr;
struct Node;

using Substitution = std::map<std::string, Expr, std::less<>>;
using Valuation = std::map<std::string, int64_t, std::less<>>;
using SymbolSet = std::set<std::string, std::less<>>;

/// An immutable expression over the mathematical integers; cheap to copy and safe to share between
/// threads. Constructors put it in a canonical form that needs no facts: products are distributed
/// over sums, like terms are collected, and operands are in an order that depends on no address.
///
/// Division rounds down, and the remainder takes the divisor's sign. `x / 0` is 0 and `x % 0` is x,
/// so `(x / d) * d + x % d` is always x.
class Expr {
public:
  /// A Sum or Product has two or more operands, of which at most one is constant. Overflow stands
  /// for a value whose constants left 64 bits: it absorbs everything, and nothing is proved of it.
  enum class Kind { Constant, Symbol, Sum, Product, FloorDiv, Mod, Min, Max, Select, Overflow };

  Expr(int64_t value = 0);
  static Expr symbol(std::string_view name);
  /// Reads what `str` writes. On failure, `error` says why.
  static std::optional<Expr> parse(std::string_view text, std::string *error = nullptr);

  Kind kind() const;
  std::optional<int64_t> constant() const;
  bool is(int64_t value) const { return constant() == value; }
  /// Of a Symbol.
  const std::string &name() const;
  /// For a Select, the value if its condition holds and the value if not.
  std::span<const Expr> operands() const;
  /// Of a Select.
  const Cond &condition() const;

  bool uses(std::string_view symbol) const;
  SymbolSet symbols() const;
  /// Replaces all the symbols at once.
  Expr substitute(const Substitution &values) const;
  /// Empty if a symbol has no value or the arithmetic overflows.
  std::optional<int64_t> evaluate(const Valuation &values) const;

  /// A name that is no identifier is written in single quotes. Identifiers may hold `$` and `.`.
  std::string str() const;
  size_t hash() const;
  /// Roughly the cost of evaluation: a symbol, sum or product counts 1, and a division 16.
  int64_t weight() const;
  /// Compares forms, not values: see `eq` and `Analyzer::canProveEqual`.
  bool operator==(const Expr &other) const;

private:
  friend struct Node;
  int64_t value = 0;
  std::shared_ptr<const Node> node;
};

/// An immutable condition in canonical form. Negation is pushed into the comparisons.
class Cond {
public:
  /// The comparisons are of `expr()` with zero.
  enum class Kind { True, False, Zero, NonZero, NonNegative, And, Or };

  /// True.
  Cond();
  static Cond constant(bool value);
  static std::optional<Cond> parse(std::string_view text, std::string *error = nullptr);

  Kind kind() const;
  bool isTrue() const { return kind() == Kind::True; }
  bool isFalse() const { return kind() == Kind::False; }
  const Expr &expr() const;
  std::span<const Cond> operands() const;

  bool uses(std::string_view symbol) const;
  SymbolSet symbols() const;
  Cond substitute(const Substitution &values) const;
  std::optional<bool> evaluate(const Valuation &values) const;

  /// As a person would write it, such as `seq % 8 == 0` or `n <= 32`.
  std::string str() const;
  size_t hash() const;
  int64_t weight() const;
  bool operator==(const Cond &other) const;

private:
  friend struct Node;
  std::shared_ptr<const Node> node;
};

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);
Expr operator/(const Expr &a, const Expr &b);
Expr operator%(const Expr &a, const Expr &b);
/// Rounds up, for a positive `b`.
Expr ceilDiv(const Expr &a, const Expr &b);
Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);
Expr select(const Cond &condition, const Expr &ifTrue, const Expr &ifFalse);
Expr sum(std::span<const Expr> terms);
Expr product(std::span<const Expr> factors);

Cond eq(const Expr &a, const Expr &b);
Cond ne(const Expr &a, const Expr &b);
Cond operator<(const Expr &a, const Expr &b);
Cond operator<=(const Expr &a, const Expr &b);
Cond operator>(const Expr &a, const Expr &b);
Cond operator>=(const Expr &a, const Expr &b);
Cond operator&&(const Cond &a, const Cond &b);
Cond operator||(const Cond &a, const Cond &b);
Cond operator!(const Cond &a);

// For fmt.
inline std::string format_as(const Expr &expr) { return expr.str(); }
inline std::string format_as(const Cond &cond) { return cond.str(); }
// For LLVM's hashing.
inline size_t hash_value(const Expr &expr) { return expr.hash(); }
inline size_t hash_value(const Cond &cond) { return cond.hash(); }

} // namespace onnxc::sym

template <>
struct std::hash<onnxc::sym::Expr> {
  size_t operator()(const onnxc::sym::Expr &expr) const { return expr.hash(); }
};
template <>
struct std::hash<onnxc::sym::Cond> {
  size_t operator()(const onnxc::sym::Cond &cond) const { return cond.hash(); }
};
