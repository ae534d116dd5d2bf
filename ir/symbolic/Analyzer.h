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
class Analyzer {
public:
  Analyzer();

  void assume(const Cond &fact);
  /// Assumes `0 <= index < extent`, and so that the extent is positive.
  void assumeIndex(const Expr &index, const Expr &extent);
  /// A scoped assumption: a copy that also knows `fact`.
  [[nodiscard]] Analyzer assuming(const Cond &fact) const;

  /// An expression with the same value wherever the assumptions hold.
  Expr simplify(const Expr &expr) const;
  Cond simplify(const Cond &cond) const;

  bool canProve(const Cond &cond) const;
  bool canProveEqual(const Expr &a, const Expr &b) const;

  Range range(const Expr &expr) const;
  Congruence congruence(const Expr &expr) const;

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace onnxc::sym
