// Holds every simplification and proof against plain arithmetic, at all points of a small box.
#include "ir/symbolic/Analyzer.h"
#include "ir/symbolic/Interval.h"

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>

using namespace onnxc::sym;

namespace {

using Point = std::array<int64_t, 3>;
constexpr std::array kNames = {"a", "b", "c"};

/// Each comes with a function that computes it without the library.
struct Term {
  Expr expr;
  std::function<int64_t(const Point &)> at;
};
struct Claim {
  Cond cond;
  std::function<bool(const Point &)> at;
};

int64_t floorDivide(int64_t a, int64_t b) {
  return b == 0 ? 0
                : static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class Generator {
public:
  explicit Generator(unsigned seed) : random(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  }

  Term term(int depth) {
    if (depth == 0 || between(0, 6) == 0)
      return leaf();
    int64_t kind = between(0, 8);
    Term x = term(depth - 1),
         y = kind >= 2 && kind <= 4 && between(0, 2) > 0 ? leaf() : term(depth - 1);
    auto binary = [&](const Expr &expr, auto fn) {
      return Term{expr, [=](const Point &p) -> int64_t { return fn(x.at(p), y.at(p)); }};
    };
    switch (kind) {
    case 0:
      return binary(x.expr - y.expr, std::minus());
    case 2:
      return binary(x.expr * y.expr, std::multiplies());
    case 3:
      return binary(x.expr / y.expr, floorDivide);
    case 4:
      return binary(x.expr % y.expr,
                    [](int64_t a, int64_t b) { return a - floorDivide(a, b) * b; });
    case 5:
      return binary(min(x.expr, y.expr), std::ranges::min);
    case 6:
      return binary(max(x.expr, y.expr), std::ranges::max);
    case 7: {
      Claim which = claim(depth - 1);
      return {select(which.cond, x.expr, y.expr),
              [=](const Point &p) { return which.at(p) ? x.at(p) : y.at(p); }};
    }
    default:
      return binary(x.expr + y.expr, std::plus());
    }
  }

  Claim claim(int depth) {
    Term x = term(depth), y = term(depth / 2);
    switch (between(0, 4)) {
    case 0:
      return {eq(x.expr, y.expr), [=](const Point &p) { return x.at(p) == y.at(p); }};
    case 1:
      return {ne(x.expr, y.expr), [=](const Point &p) { return x.at(p) != y.at(p); }};
    case 2:
      return {x.expr < y.expr || eq(x.expr % 2, 0),
              [=](const Point &p) { return x.at(p) < y.at(p) || x.at(p) % 2 == 0; }};
    default:
      return {x.expr <= y.expr, [=](const Point &p) { return x.at(p) <= y.at(p); }};
    }
  }

  /// Teaches `facts` a box and one more claim, and gives the points where they hold.
  std::vector<Point> assume(Analyzer &facts) {
    std::vector<Point> points = {{}};
    for (size_t axis = 0; axis < kNames.size(); ++axis) {
      int64_t low = between(-6, 3), high = low + between(0, 6);
      facts.assume(Expr::symbol(kNames[axis]) >= low && Expr::symbol(kNames[axis]) <= high);
      std::vector<Point> more;
      for (Point point : points)
        for (point[axis] = low; point[axis] <= high; ++point[axis])
          more.push_back(point);
      points = more;
    }
    Claim fact = claim(1);
    facts.assume(fact.cond);
    std::erase_if(points, std::not_fn(fact.at));
    return points;
  }

private:
  Term leaf() {
    int64_t axis = between(0, 4), number = between(-4, 8);
    if (axis >= std::ssize(kNames))
      return {number, [=](const Point &) { return number; }};
    return {Expr::symbol(kNames[axis]), [=](const Point &p) { return p[axis]; }};
  }

  std::mt19937 random;
};

Valuation valuationOf(const Point &p) { return {{"a", p[0]}, {"b", p[1]}, {"c", p[2]}}; }

} // namespace

TEST_CASE("simplifying keeps the value, which is in its range and congruence class") {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Generator generator(seed);
    Analyzer facts;
    std::vector<Point> points = generator.assume(facts);
    Term term = generator.term(3);
    Expr simple = facts.simplify(term.expr);
    Range range = facts.range(term.expr);
    Congruence step = facts.congruence(term.expr);
    CAPTURE(seed, term.expr.str(), simple.str());
    REQUIRE(Expr::parse(term.expr.str()) == term.expr);
    REQUIRE(std::ranges::all_of(points, [&](const Point &point) {
      int64_t value = term.at(point), offset = value - step.remainder;
      return term.expr.evaluate(valuationOf(point)) == value &&
             simple.evaluate(valuationOf(point)) == value && range.min.value_or(value) <= value &&
             value <= range.max.value_or(value) &&
             (step.modulus == 0 ? offset : offset % step.modulus) == 0;
    }));
  }
}

TEST_CASE("what is proved of a name holds of its value") {
  int proofs = 0;
  Expr name = Expr::symbol("name");
  for (unsigned seed = 0; seed < 3000; ++seed) {
    Generator generator(seed);
    Analyzer facts;
    std::vector<Point> points = generator.assume(facts);
    Term value = generator.term(2), other = generator.term(2), limit = generator.term(1);
    facts.name(name, value.expr);
    facts.assume(name <= limit.expr);
    std::erase_if(points, [&](const Point &p) { return value.at(p) > limit.at(p); });
    bool isBelow = facts.canProve(name < other.expr),
         isSame = facts.canProveEqual(name, other.expr);
    proofs += !points.empty() && (isBelow || isSame);
    CAPTURE(seed, value.expr.str(), other.expr.str());
    REQUIRE(std::ranges::all_of(points, [&](const Point &p) {
      return (!isBelow || value.at(p) < other.at(p)) && (!isSame || value.at(p) == other.at(p));
    }));
  }
  CHECK(proofs > 100);
}

TEST_CASE("what is proved holds everywhere") {
  int proofs = 0;
  for (unsigned seed = 0; seed < 6000; ++seed) {
    Generator generator(seed);
    Analyzer facts;
    std::vector<Point> points = generator.assume(facts);
    Claim claim = generator.claim(3);
    bool isProved = facts.canProve(claim.cond), isRefuted = facts.canProve(!claim.cond);
    Cond simple = facts.simplify(claim.cond);
    proofs += !points.empty() && (isProved || isRefuted);
    CAPTURE(seed, claim.cond.str());
    REQUIRE(std::ranges::all_of(points, [&](const Point &point) {
      bool holds = claim.at(point);
      return !(holds ? isRefuted : isProved) && simple.evaluate(valuationOf(point)) == holds;
    }));
  }
  CHECK(proofs > 1000);
}

TEST_CASE("an upper bound holds wherever the bounded symbols are below their bounds") {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    Generator generator(seed);
    Term term = generator.term(3);
    Point most = {generator.between(0, 5), generator.between(0, 5), generator.between(0, 5)};
    std::optional<int64_t> bound = upperBound(term.expr, {"a", "b"})
                                       .evaluate({{"a", most[0]}, {"b", most[1]}, {"c", most[2]}});
    INFO(term.expr.str());
    REQUIRE(bound);
    for (int64_t a = 0; a <= most[0]; ++a)
      for (int64_t b = 0; b <= most[1]; ++b)
        REQUIRE(term.at({a, b, most[2]}) <= *bound);
  }
}
