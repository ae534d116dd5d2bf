#include "ir/symbolic/Analyzer.h"

#include "ir/symbolic/Solver.h"

#include <mutex>

namespace onnxc::sym {

/// Copies share a state, and so its memo, until one of them assumes more.
struct Analyzer::State {
  std::mutex mutex;
  Solver solver;

  static Solver &unshared(std::shared_ptr<State> &state) {
    if (state.use_count() > 1) {
      auto copy = std::make_shared<State>();
      copy->solver = Solver(state->solver.getFacts());
      state = std::move(copy);
    }
    return state->solver.afresh();
  }
};

Analyzer::Analyzer() : state(std::make_shared<State>()) {}

void Analyzer::assume(const Cond &fact) {
  if (fact.kind() == Cond::Kind::And)
    for (const Cond &operand : fact.operands())
      assume(operand);
  else if (!fact.isTrue())
    State::unshared(state).assume(fact);
}

void Analyzer::name(const Expr &symbol, const Expr &value) {
  State::unshared(state).name(symbol, value);
}

void Analyzer::assumeIndex(const Expr &index, const Expr &extent) {
  Solver &solver = State::unshared(state);
  // The index is to be bounded by the extent, and not the other way round.
  solver.introduce(extent);
  solver.assume(extent > 0);
  solver.afresh().assume(index >= 0);
  solver.afresh().assume(index < extent);
}

Analyzer Analyzer::assuming(const Cond &fact) const {
  Analyzer copy = *this;
  copy.assume(fact);
  return copy;
}

Expr Analyzer::simplify(const Expr &expr) const {
  if (expr.constant())
    return expr;
  std::lock_guard lock(state->mutex);
  return state->solver.afresh().simplify(expr);
}

Cond Analyzer::simplify(const Cond &cond) const {
  std::lock_guard lock(state->mutex);
  return state->solver.afresh().simplify(cond);
}

bool Analyzer::canProve(const Cond &cond) const {
  std::lock_guard lock(state->mutex);
  return state->solver.afresh().prove(cond);
}

bool Analyzer::canProveEqual(const Expr &a, const Expr &b) const {
  if (overflowed(a) || overflowed(b))
    return false;
  return a == b || canProve(eq(a, b));
}

Range Analyzer::range(const Expr &expr) const {
  if (expr.constant())
    return {expr.constant(), expr.constant()};
  std::lock_guard lock(state->mutex);
  Interval interval = state->solver.tightInterval(state->solver.afresh().simplify(expr));
  return {fromWide(interval.min).constant(), fromWide(interval.max).constant()};
}

Congruence Analyzer::congruence(const Expr &expr) const {
  std::lock_guard lock(state->mutex);
  return state->solver.congruence(state->solver.afresh().simplify(expr));
}

int64_t Analyzer::work() const {
  std::lock_guard lock(state->mutex);
  return state->solver.totalWork();
}

} // namespace onnxc::sym
