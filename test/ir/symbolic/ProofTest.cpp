#include "ir/symbolic/Analyzer.h"

#include <catch2/catch_test_macros.hpp>

using namespace onnxc::sym;

static Analyzer knowing(const Cond &fact) { return Analyzer().assuming(fact); }

TEST_CASE("the analyzer proves what schedules ask") {
  Expr i = Expr::symbol("i"), j = Expr::symbol("j"), n = Expr::symbol("n"), h = Expr::symbol("h");
  CHECK(knowing(j >= 0 && j < 4).canProveEqual((i * 4 + j) / 4, i));
  CHECK(Analyzer().canProveEqual(i / 8 * 8 + i % 8, i));
  CHECK(Analyzer().canProve(eq(n * 768 % 8, 0)));
  CHECK(knowing(n >= 1 && n <= 32).canProveEqual(ceilDiv(n, 32), 1));
  CHECK(Analyzer().canProve(min(i, j) <= i));
  CHECK(knowing(n >= 1 && h >= 1).canProveEqual(n * h * 64 / (n * h), 64));
}

TEST_CASE("it does not prove their near misses") {
  Expr i = Expr::symbol("i"), j = Expr::symbol("j"), n = Expr::symbol("n");
  CHECK_FALSE(knowing(j >= 0 && j <= 4).canProveEqual((i * 4 + j) / 4, i));
  CHECK_FALSE(knowing(n >= 1 && n <= 33).canProveEqual(ceilDiv(n, 32), 1));
  CHECK_FALSE(knowing(n >= 0).canProveEqual(n * 64 / n, 64));
}

TEST_CASE("rows that are read with another length than they were written with are skewed") {
  Expr i = Expr::symbol("i"), k = Expr::symbol("k");
  Analyzer facts = knowing(i >= 0 && i < 375 && k >= 0 && k < 375);
  CHECK(facts.simplify((i * 749 + k + 375) / 750) == i);
  CHECK(facts.simplify((i * 749 + k + 375) % 750) == k - i + 375);
  CHECK(facts.simplify((i * 751 + k) / 750) == i);
  CHECK_FALSE(facts.canProveEqual((i * 749 + k + 373) / 750, i));
}

TEST_CASE("a bound on a minimum or maximum passes to the only operand that can meet it") {
  Expr n = Expr::symbol("n"), m = Expr::symbol("m");
  CHECK(knowing(eq(min(n, 512), 1)).canProveEqual(n, 1));
  CHECK(knowing(max(n, 3) >= 5).canProve(n >= 5));
  CHECK(knowing(eq(min(n, 512), n)).canProve(n <= 512));
  CHECK_FALSE(knowing(min(n, 512) <= 512).canProve(n <= 512));
  CHECK_FALSE(knowing(min(n, m) <= 1).canProve(n <= 1));
}

TEST_CASE("overflow makes a proof fail") {
  Expr n = Expr::symbol("n"), huge = n * INT64_MAX * 2;
  Analyzer facts = knowing(n >= 1);
  CHECK_FALSE(facts.canProve(huge < 0));
  CHECK_FALSE(facts.canProveEqual(huge, n * -2));
  CHECK_FALSE(knowing(n >= INT64_MAX / 2).canProve(n * n <= INT64_MAX));
}

TEST_CASE("a name has its value's range, and equals the value without giving way to it") {
  Expr n = Expr::symbol("n"), size = Expr::symbol("size"), value = min(n / 3, 40) * 4;
  Analyzer facts = knowing(n >= 0);
  facts.name(size, value);
  CHECK(facts.simplify(size + 1) == size + 1);
  CHECK(facts.range(size).max == 160);
  CHECK(facts.assuming(n <= 9).range(size).max == 12);
  CHECK(facts.canProve(eq(size % 4, 0)));
  CHECK(facts.canProveEqual((size + 1) / 3, (value + 1) / 3));
  CHECK(facts.canProve(size <= 2 * n));
  CHECK_FALSE(facts.canProve(size <= n));
}

TEST_CASE("an assumption ends with its scope") {
  Expr n = Expr::symbol("n");
  Analyzer outer = knowing(n >= 0);
  CHECK(outer.assuming(eq(n % 16, 0)).congruence(n + 3).remainder == 3);
  CHECK(outer.assuming(n < 8).range(n * 2).max == 14);
  CHECK_FALSE(outer.range(n).max);
}
