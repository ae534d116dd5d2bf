#include "compiler/tune/Contest.h"

#include <catch2/catch_test_macros.hpp>
#include <stdexcept>

using namespace onnxc::tune;

static Tactic tactic(const char *name, double microseconds, double result = 1) {
  return {name, [=] { return [=] { return microseconds; }; }, [=] { return std::vector{result}; }};
}

TEST_CASE("a gain counts only if it outlasts a drifting clock") {
  double drift = 0;
  auto taking = [&](double microseconds) {
    return [&, microseconds] { return microseconds + ++drift; };
  };
  CHECK(isFaster(taking(97), taking(100)));
  CHECK(!isFaster(taking(100), taking(100)));
}

TEST_CASE("the fastest right tactic wins, and broken ones are reported") {
  Tactic broken = tactic("broken", 1);
  broken.prepare = []() -> std::function<double()> { throw std::runtime_error("no launch"); };
  std::vector<std::string> warnings;
  Verdict verdict = holdContest(
      std::vector{tactic("default", 10), broken, tactic("wrong", 2, 1.5), tactic("good", 7)}, 1e-3,
      [&](const std::string &warning) { warnings.push_back(warning); });
  CHECK(verdict.winner == 3);
  CHECK(verdict.microsecondsSaved == 3);
  CHECK(warnings ==
        std::vector<std::string>{"broken is skipped: no launch",
                                 "wrong is skipped: its result differs from the default's"});
}

TEST_CASE("the default stays unless another is faster beyond noise") {
  CHECK(
      holdContest(std::vector{tactic("default", 100), tactic("alike", 99.99), tactic("slow", 120)},
                  1e-3, {})
          .winner == 0);
}
