#include "compiler/Spellings.h"

#include <catch2/catch_test_macros.hpp>

using Texts = std::vector<std::string>;

static Texts shapes(const std::string &text) {
  return onnxc::withPlainSpellings({.shapes = {text}}).shapes;
}

TEST_CASE("a target goes by its number or its product") {
  for (const char *name : {"sm_90", "sm90", "90", "9.0", "SM_90", "sm_90a", "compute_90", "H100",
                           "NVIDIA H100 80GB HBM3", "gh200"})
    CHECK(onnxc::plainTarget(name) == "sm_90");
  for (auto [name, target] : {std::pair("10.0", "sm_100"),
                              {"Tesla T4", "sm_75"},
                              {"A100-SXM4-80GB", "sm_80"},
                              {"A10G", "sm_86"},
                              {"RTX A6000", "sm_86"},
                              {"RTX 5000 Ada Generation", "sm_89"},
                              {"rtx5090", "sm_120"},
                              {"GB10", "sm_121"},
                              {"HOST:8.6", "host:sm_86"},
                              {"V100", "V100"}})
    CHECK(onnxc::plainTarget(name) == target);
}

TEST_CASE("shapes are read as other tools write them") {
  for (const char *text :
       {"x=1x3x8", "x=1,3,8", "x:1x3x8", "x:[1,3,8]", "x=(1, 3, 8)", "x = 1 X 3 X 8"})
    CHECK(shapes(text) == Texts{"x=1x3x8"});
  CHECK(shapes("x=-1,None,?:4,1..64:8") == Texts{"x=?x?x?:4x1..64:8"});
  CHECK(shapes("a=1,2,x=3 0=4,5;1=(6,)") == Texts{"a=1x2", "x=3", "0=4x5", "1=6"});
  CHECK(shapes("input:0:1x3,'b:1':2") == Texts{"input:0=1x3", "b:1=2"});
  CHECK(shapes("a=b:0=1x3") == Texts{"a=b:0=1x3"});
}

TEST_CASE("what is not understood is left for the compiler to judge") {
  for (const char *text : {"x=", "1x3", "x=1x", "x=-2", "x=-10", "x=[1,3", "x=1.5", "x=batch,3"})
    CHECK(shapes(text) == Texts{text});
}

TEST_CASE("only * and ? are wildcards, and a whole name has none") {
  Texts names = {"a[0]/w", "a0/w", "b*", "bc", "{c}\\d"};
  CHECK(onnxc::matchNames("a[0]*", names) == Texts{"a[0]/w"});
  CHECK(onnxc::matchNames("a?/*", names) == Texts{"a0/w"});
  CHECK(onnxc::matchNames("b*", names) == Texts{"b*"});
  CHECK(onnxc::matchNames("{c}\\?", names) == Texts{"{c}\\d"});
}
