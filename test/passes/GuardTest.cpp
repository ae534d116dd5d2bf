#include "passes/Passes.h"

#include "mlir/Parser/Parser.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

using namespace mlir;
using namespace onnxc;

constexpr const char *kPadded = R"(
  !x = !graph.tensor<[4, 16, 9, 9], f16>
  !padded = !graph.tensor<[4, 16, 11, 11], f16>
  func.func @main(%x: !x) -> !x {
    %w = graph.constant elided : <[16, 16, 3, 3], f16>
    %zero = graph.constant [0.0] : <[], f16>
    %p = graph.pad constant %x, %zero low [0, 0, 2, 1] high [0, 0, 0, 1] : (!x, !graph.tensor<[], f16>) -> !padded
    %y = graph.conv %p, %w strides [1, 1] dilations [1, 1] low [0, 0] high [0, 0] groups 1
        : (!padded, !graph.tensor<[16, 16, 3, 3], f16>) -> !x
    return %y : !x
  })";

constexpr const char *kBiasAndRelu = R"(
  !x = !graph.tensor<[4, 16, 9, 9], f16>
  func.func @main(%x: !x, %b: !graph.tensor<[1, 16, 1, 1], f16>) -> !x {
    %w = graph.constant elided : <[16, 16, 3, 3], f16>
    %zero = graph.constant [0.0] : <[4, 16, 9, 9], f16>
    %c = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1
        : (!x, !graph.tensor<[16, 16, 3, 3], f16>) -> !x
    %bias = graph.broadcast %b : (!graph.tensor<[1, 16, 1, 1], f16>) -> !x
    %sum = graph.elementwise add %c, %bias : (!x, !x) -> !x
    %y = graph.elementwise max %sum, %zero : (!x, !x) -> !x
    return %y : !x
  })";

constexpr const char *kTwelveChannels = R"(
  !x = !graph.tensor<[4, 12, 9, 9], f16>
  func.func @main(%x: !x) -> !x {
    %w = graph.constant elided : <[12, 12, 3, 3], f16>
    %y = graph.conv %x, %w strides [1, 1] dilations [1, 1] low [1, 1] high [1, 1] groups 1
        : (!x, !graph.tensor<[12, 12, 3, 3], f16>) -> !x
    return %y : !x
  })";

static std::string optimize(const char *text, const LibraryRules &rules) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  REQUIRE(module);
  PassManager passes(&context);
  buildGraphPipeline(passes.nest<func::FuncOp>(), {});
  buildLibraryPipeline(
      passes.nest<func::FuncOp>(),
      {.target = Target::find("sm_80").value(), .preferLibraries = true, .rules = rules});
  REQUIRE(succeeded(passes.run(*module)));
  std::string printed;
  llvm::raw_string_ostream(printed) << *module;
  return printed;
}

TEST_CASE("a guard on convolution holds for each of its rewritten forms") {
  auto [model, form] =
      GENERATE(table<const char *, const char *>({{kPadded, "low [2, 1] high [0, 1]"},
                                                  {kBiasAndRelu, "activation relu"},
                                                  {kTwelveChannels, "[16, 16, 3, 3]"}}));
  LibraryRules rules = LibraryRules::standard();
  std::string usual = optimize(model, rules);
  CHECK(StringRef(usual).contains("library.conv"));
  CHECK(StringRef(usual).contains(form));

  rules.guardConvolutions([](library::Convolution conv, const Declared &) -> Refusal {
    return graph::typeOf(conv.getWeight()).getDim(2).is(3) ? Refusal("three taps") : std::nullopt;
  });
  std::string guarded = optimize(model, rules);
  CHECK_FALSE(StringRef(guarded).contains("library.conv"));
  CHECK(StringRef(guarded).contains("three taps"));
}

TEST_CASE("the manual's guard leaves other convolutions to the library") {
#include <passes.inc>
  CHECK(StringRef(optimize(kPadded, rules)).contains("= library.conv"));
}

TEST_CASE("an op without a validator is never called") {
  CHECK_FALSE(StringRef(optimize(kPadded, LibraryRules())).contains("= library.conv"));
}
