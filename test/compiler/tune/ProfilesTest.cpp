#include "compiler/tune/Profiles.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace onnxc::tune;

static TuningSpec validSpec() {
  return {.dynamic = {{0, 0, {1, 16, 256}}},
          .derived = {{1, 0, [](const Shapes &shapes) { return shapes[0][0] + 1; }}}};
}

TEST_CASE("an entry that is out of range is skipped, and those beside it count") {
  bool isDerived = GENERATE(false, true), looksUp = GENERATE(false, true);
  auto [input, dimension] = GENERATE(table<int64_t, int64_t>({{2, 0}, {-1, 0}, {1, 1}, {0, -1}}));
  TuningSpec spec = validSpec();
  if (isDerived)
    spec.derived.insert(spec.derived.begin(), {input, dimension, [](const Shapes &) { return 7; }});
  else
    spec.dynamic.insert(spec.dynamic.begin(), {input, dimension, {7, 9}});

  int warnings = 0;
  Warn warn = [&](const std::string &) { ++warnings; };
  Shapes shapes = {{20, 8}, {21}};
  if (looksUp)
    CHECK(nearestProfile(spec, shapes, warn) == Shapes{{16, 8}, {17}});
  else
    CHECK(generateProfiles(spec, shapes, warn) ==
          std::vector<Shapes>{{{1, 8}, {2}}, {{16, 8}, {17}}, {{256, 8}, {257}}});
  CHECK(warnings == 1);
}

TEST_CASE("the nearest bucket is by ratio, and the outer ones are open") {
  auto [size, bucket] = GENERATE(
      table<int64_t, int64_t>({{0, 1}, {4, 1}, {5, 16}, {64, 16}, {65, 256}, {9999, 256}}));
  CHECK(nearestProfile(validSpec(), {{size, 8}, {0}}, {})[0][0] == bucket);
}
