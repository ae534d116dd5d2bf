#include "tools/onnxc/tensors/Compare.h"

#include "test/tools/onnxc/Tensors.h"

#include <cmath>

namespace onnxc::cli {

static Comparison compareFloats(const Numbers &got, const Numbers &expected,
                                Tolerance tolerance = {0.01}) {
  return compare(vectorOf("float32", got), vectorOf("float32", expected), tolerance);
}

TEST_CASE("the relative error is a ratio of norms") {
  Comparison result = compareFloats({3, 4.25}, {3, 4});
  CHECK(result.relativeError == 0.05);
  CHECK(result.problem == "the relative error is above 0.01");
  CHECK(compareFloats({3, 4.25}, {3, 4}, {0.06}).problem.empty());
  CHECK(compareFloats({}, {}).relativeError == 0);
}

TEST_CASE("a tiny result is held to its own size") {
  CHECK_FALSE(compareFloats({0, 0}, {1e-8, -2e-8}).problem.empty());
  CHECK(compareFloats({1e-8, 0}, {0, 0}).problem.empty());
}

TEST_CASE("a large tensor does not hide one wrong element") {
  Numbers expected(100000, 1), got = expected;
  got[7] = 0;
  CHECK_THAT(compareFloats(got, expected).problem, ContainsSubstring("at [7], is 0"));
}

TEST_CASE("NaNs and infinities must be where they are expected") {
  CHECK(compareFloats({NAN, -INFINITY, 1}, {NAN, -INFINITY, 1}).problem.empty());
  for (auto [got, expected] :
       {std::pair(NAN, 1.F), {1, NAN}, {1, INFINITY}, {-INFINITY, INFINITY}}) {
    Comparison result = compareFloats({got, 1}, {expected, 1});
    CHECK_THAT(result.problem, ContainsSubstring("1 of 2 elements differ"));
    CHECK_FALSE(result.relativeError);
  }
}

TEST_CASE("integers must be equal, however large") {
  Tensor expected = vectorOf("int64", {INT64_MAX});
  CHECK_FALSE(compare(vectorOf("int64", {INT64_MAX - 1}), expected, {0.01}).problem.empty());
}

TEST_CASE("shapes must be equal") {
  CHECK(compareFloats({1}, {1, 1}).problem == "its shape is [1] and should be [2]");
}

TEST_CASE("an elementwise tolerance replaces the relative error") {
  Tolerance loose = {.elementwise = {{.rtol = 0.1, .atol = 0.5}}};
  CHECK(compareFloats({0.5, 11.25}, {0, 10}, loose).problem.empty());
  CHECK_FALSE(compareFloats({0.75, 10}, {0, 10}, loose).problem.empty());
}

} // namespace onnxc::cli
