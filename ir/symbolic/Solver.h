// What stands behind the Analyzer. Private to this folder.
//
// Atoms are ranked: first by their most recently introduced symbol, then by weight. An inequality
// is filed under its highest atom, and so bounds that atom by lower ones. A proof eliminates atoms
// from the top, as Fourier and Motzkin do, until plain intervals decide.
//
// Each question has a budget of work. Once that is spent, only intervals prove anything, and
// expressions stay as they are.
#pragma once

#include "ir/symbolic/Analyzer.h"
#include "ir/symbolic/Node.h"
#include "ir/symbolic/SharedMap.h"

#include <unordered_map>
#include <utility>

namespace onnxc::sym {

/// Inclusive bounds. Each is within 64 bits, or infinite.
struct Interval {
  static constexpr Wide kInfinite = Wide{1} << 100;
  Wide min = -kInfinite, max = kInfinite;

  bool hasMin() const { return min > -kInfinite; }
  bool hasMax() const { return max < kInfinite; }
  bool isPoint() const { return min == max; }
};

/// The inequality `slope * atom + rest >= 0`, for the atom that it is filed under.
struct Bound {
  Expr slope, rest;
};

/// A set of conditions, each filed under all its symbols.
class CondsBySymbol {
public:
  bool contains(const Cond &cond) const;
  void insert(const Cond &cond);
  /// False if it was not there.
  bool erase(const Cond &cond);
  /// The oldest first.
  std::vector<Cond> about(std::string_view symbol) const;

private:
  SharedMap<std::vector<Cond>> lists;
};

struct Facts {
  /// The order in which symbols were introduced, from 1.
  SharedMap<int> levels;
  /// Of atoms and other monomials.
  SharedMap<Interval> intervals;
  SharedMap<std::vector<Bound>> bounds;
  SharedMap<Congruence> congruences;
  /// Atoms that equal something simpler.
  SharedMap<Expr> rewrites;
  /// What each name stands for.
  SharedMap<Expr> names;
  /// Of a symbol that equals a choice: the length of the chain of such symbols that it ends.
  SharedMap<int> choices;
  /// Comparisons as they were assumed, to restate when one of their atoms is rewritten.
  CondsBySymbol comparisons;
  /// Disjunctions and inequations, which may resolve as more is assumed.
  CondsBySymbol undecided;
};

/// The work that one question or assumption may take, in about the nodes that it visits. BERT
/// and Llama of dynamic sizes get the same kernels with a fifth of it.
constexpr int64_t kBudget = 50'000;

class Solver {
public:
  Solver() = default;
  explicit Solver(Facts facts) : facts(std::move(facts)) {}
  /// Each question or assumption from outside starts with this.
  Solver &afresh() {
    pastWork += std::exchange(own, {}).work;
    return *this;
  }
  int64_t totalWork() const { return pastWork + own.work; }
  const Facts &getFacts() const { return facts; }

  // Assume.cpp
  void introduce(const Expr &expr);
  void assume(const Cond &fact);
  void name(const Expr &symbol, const Expr &value);

  // Simplify.cpp
  Expr simplify(const Expr &expr);
  // Conditions.cpp
  Cond simplify(const Cond &cond);
  bool prove(const Cond &cond);

  // Ranges.cpp. These and all below take simplified expressions.
  Interval interval(const Expr &expr);
  /// Slower than `interval`, and also sees how the terms depend on each other.
  Interval tightInterval(const Expr &expr);
  Congruence congruence(const Expr &expr);

private:
  /// Counts one level of a recursion that nothing else limits.
  class Nested {
  public:
    explicit Nested(int &depth) : depth(++depth) {}
    Nested(const Nested &) = delete;
    ~Nested() { --depth; }
    bool exceeds(int limit) const { return depth > limit; }

  private:
    int &depth;
  };

  /// What a question has used. Cases open further cases, and all share the outermost solver's.
  struct Effort {
    int64_t work = 0;
    int caseSteps = 0;
  };
  Effort &effort() { return outer ? *outer : own; }
  bool isSpent() { return effort().work >= kBudget; }
  /// Pays for a step that walks `expr`. False if the step must not be taken.
  bool spendOn(const Expr &expr) {
    constexpr int64_t kStep = 16;
    effort().work = std::min(effort().work + kStep + expr.weight(), kBudget);
    return !isSpent();
  }

  // Assume.cpp
  void record(const Cond &fact);
  void addInequality(const Expr &expr);
  void addConstantBound(const Expr &term, int64_t offset);
  void addEquality(const Expr &expr);
  bool nameLateChoice(const Expr &expr);
  void addInequation(const Expr &expr);
  void addCongruence(const Expr &expr, int64_t modulus, int64_t remainder);
  void addRewrite(const Expr &atom, const Expr &value);
  std::optional<Expr> eliminableSymbol(const Expr &expr);
  void revisitUndecided(const Cond &fact);
  /// A solver that also knows `fact`, unless cases are nested too deeply or have taken too long.
  std::optional<Solver> inCase(const Cond &fact);
  /// Counts a step within a case. False once the question's steps are spent.
  bool takeCaseStep();

  // Ranges.cpp
  Interval intervalOfForm(const Expr &expr);
  Interval intervalOfQuotient(const Expr &dividend, const Expr &divisor);
  Interval intervalOfRemainder(const Expr &dividend, const Expr &divisor);
  Congruence congruenceOfForm(const Expr &expr);

  // Prove.cpp
  bool isNonNegative(const Expr &expr);
  bool isPositive(const Expr &expr) { return isNonNegative(expr - 1); }
  bool isZero(const Expr &expr);
  bool isNonZero(const Expr &expr);
  bool eliminateTopAtom(const Expr &expr);
  bool holdsInEachCase(const Expr &atom, const Bound &goal, int sign);
  /// 1 if it is never negative, else -1 if it is never positive, else 0.
  int signOf(const Expr &expr);
  int levelOf(const Expr &expr);
  Expr topAtom(const Expr &expr);
  static Bound isolate(const Expr &expr, const Expr &atom);
  /// Lower bounds for a `sign` of 1, and upper bounds for -1.
  std::vector<Bound> boundsOf(const Expr &atom, int sign);
  void addBoundsOfForm(const Expr &atom, int sign, std::vector<Bound> &bounds);
  std::optional<Expr> extremeOverTopAtom(const Expr &expr, int sign);

  // Simplify.cpp
  Expr simplifyForm(const Expr &expr);
  Expr simplifyExtremum(Expr::Kind kind, const Expr &a, const Expr &b);
  Expr simplifySelect(const Expr &expr);
  Expr resolve(const Expr &expr);

  // Divide.cpp
  /// Stands for `high + low`, where the step divides `high` and `0 <= low < step`.
  struct Digits {
    Expr high, low;
  };
  Expr quotient(const Expr &dividend, const Expr &divisor);
  Expr remainder(const Expr &dividend, const Expr &divisor);
  Division divide(const Expr &dividend, const Expr &divisor);
  Division divideByPositive(const Expr &dividend, const Expr &divisor);
  std::optional<Division> divideInSteps(const Expr &dividend, const Expr &divisor);
  std::optional<Division> divideNested(const Expr &dividend, const Expr &divisor);
  std::optional<int64_t> fixedQuotient(const Expr &dividend, const Expr &divisor);
  std::optional<Digits> splitDigits(const Expr &expr, const Expr &step);
  Expr recombine(Expr sum);
  std::vector<Expr> joinings(const Expr &term, const Expr &atom);

  // Conditions.cpp
  Cond simplifyComparison(Cond::Kind kind, const Expr &expr);
  Expr dropLowDigits(const Expr &expr);
  bool proveAny(std::span<const Cond> cases);
  bool holdsUnfolded(Expr expr, bool (Solver::*test)(const Expr &));

  Facts facts;
  /// How many case splits this solver lies within.
  int scopes = 0;
  Effort own, *outer = nullptr;
  int64_t pastWork = 0;
  int proofDepth = 0, proofSteps = 0, rewriteDepth = 0, assumeDepth = 0, boundDepth = 0;

  /// Dropped whenever the facts change. It keeps nothing that the budget cut short.
  struct Memo {
    template <typename T>
    using ByExpr = std::unordered_map<Expr, T>;

    ByExpr<Expr> simplified;
    ByExpr<Interval> intervals;
    ByExpr<bool> nonNegative;
    ByExpr<Division> divisions;
    std::unordered_map<Cond, Cond> conditions;
  } memo;
};

} // namespace onnxc::sym
