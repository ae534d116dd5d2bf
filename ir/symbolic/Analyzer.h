// Proves facts about integer expressions. It may answer "not proved", and is never wrong.
#pragma once

#include "ir/symbolic/Expr.h"

namespace onnxc::sym {

/// Inclusive bounds; an empty one is unbounded.
struct Range {
  std::optional<int64_t> min, max;
};

/// The value is `modulus * k + remainder` for some integer k. A modulus of 0 means a constant.
struct Congruence {
  int64_t modulus = 1, remainder = 0;
};

/// A set of assumptions, and what follows from them. A symbol is any integer until assumed
/// otherwise. Copies are cheap and independent. One object is for one thread at a time.
///
/// Each question or assumption has a budget of work, which depends on no clock. Past it, a proof
/// fails and an expression stays as it is.
class Analyzer {
public:
  Analyzer();

  void assume(const Cond &fact);
  /// Assumes `0 <= index < extent`, and so that the extent is positive.
  void assumeIndex(const Expr &index, const Expr &extent);
  /// Assumes that a new symbol equals `value`. Unlike an equation, this never puts the value back
  /// in the symbol's place, so expressions over the symbol stay small.
  void name(const Expr &symbol, const Expr &value);
  /// A scoped assumption: a copy that also knows `fact`.
  [[nodiscard]] Analyzer assuming(const Cond &fact) const;

  /// An expression with the same value wherever the assumptions hold.
  Expr simplify(const Expr &expr) const;
  Cond simplify(const Cond &cond) const;

  bool canProve(const Cond &cond) const;
  bool canProveEqual(const Expr &a, const Expr &b) const;

  Range range(const Expr &expr) const;
  Congruence congruence(const Expr &expr) const;

  /// All the work since the last assumption that parted it from a copy.
  int64_t work() const;

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace onnxc::sym
