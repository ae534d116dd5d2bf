// Counts work, never time.
#include "ir/symbolic/Analyzer.h"
#include "ir/symbolic/Solver.h"

#include <catch2/catch_test_macros.hpp>
#include <fmt/format.h>

using namespace onnxc::sym;

TEST_CASE("a question that is too hard ends with its budget, and its answer is still right") {
  Analyzer facts;
  Valuation point;
  Expr position = 0, stride = 1;
  std::vector<Expr> digits;
  for (int axis = 0; axis < 5; ++axis) {
    Expr side = Expr::symbol(fmt::format("side{}", axis)), extent = (side + 1) / 2 + 1;
    Expr index = Expr::symbol(fmt::format("i{}", axis));
    facts.assume(side >= 1);
    facts.assumeIndex(index, 2 * extent);
    point[side.name()] = 7 + axis;
    point[index.name()] = 9 - axis;
    position = position + index * stride;
    digits.push_back(stride * 2);
    stride = stride * extent * 2;
  }
  Expr hard = 0;
  for (const Expr &digit : digits)
    hard = hard + position / digit % (digit + 1);

  int64_t before = facts.work();
  CHECK(facts.simplify(hard).evaluate(point) == hard.evaluate(point));
  CHECK(facts.work() - before == kBudget);
  // The next question has a budget of its own.
  CHECK(facts.canProve(Expr::symbol("i0") <= Expr::symbol("side0") + 2));
}

TEST_CASE("each link of a chain of names costs the same") {
  auto workFor = [](int links) {
    Expr size = Expr::symbol("n");
    Analyzer facts = Analyzer().assuming(size >= 0);
    for (int link = 0; link < links; ++link) {
      Expr next = Expr::symbol(fmt::format("size{}", link));
      facts.name(next, facts.simplify(max(size * 3 / 2 - min(size, 5), 0)));
      facts.assume(next >= 0);
      CHECK_FALSE(facts.canProveEqual(next, size));
      size = next;
    }
    return facts.work();
  };
  CHECK(workFor(500) <= 11 * workFor(50));
}
