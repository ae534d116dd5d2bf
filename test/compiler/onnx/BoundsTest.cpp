// Random integer graphs, whose bounds are held against what the interpreter computes.
#include "compiler/onnx/Bounds.h"
#include "ir/graph/Builder.h"
#include "ir/interpreter/Interpreter.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

using namespace mlir;

namespace onnxc::importer {

static graph::Tensor randomTensor(graph::Builder &b, std::mt19937 &random, int depth) {
  using enum ScalarFn;
  Type i64 = b.ops().getI64Type();
  sym::Expr n = sym::Expr::symbol("n");
  if (depth == 0) {
    int64_t number = static_cast<int64_t>(random() % 300) - 40;
    graph::Tensor data = b.tensor(b.ops().getBlock()->getArgument(0));
    return std::array{b.iota(n), b.broadcast(b.sizes(n, {}, i64), n), data,
                      b.broadcast(b.sizes(sym::Expr(number), {}, i64), n)}[random() % 4];
  }
  graph::Tensor x = randomTensor(b, random, depth - 1), y = randomTensor(b, random, depth - 1);
  constexpr ScalarFn kFunctions[] = {Add, Sub, Mul, Div, FloorDiv, Rem, Mod, Min, Max};
  switch (random() % 8) {
  case 0:
    return b.select(x < y, -x, y);
  case 1:
    return b.cast(b.cast(x, random() % 2 == 0 ? b.ops().getI8Type()
                                              : b.ops().getIntegerType(8, /*isSigned=*/false)),
                  i64);
  case 2:
    return b.take(b.concat({x, y}, 0), y, 0);
  default:
    return b.binary(kFunctions[random() % std::size(kFunctions)], x, y);
  }
}

TEST_CASE("every element lies within the bounds") {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<graph::GraphDialect>();
  int bounded = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    std::mt19937 random(seed);
    OpBuilder ops(&context);
    auto input = graph::TensorType::get({sym::Expr::symbol("n")}, ops.getI64Type());
    OwningOpRef<func::FuncOp> function =
        ops.create<func::FuncOp>(ops.getUnknownLoc(), "main", ops.getFunctionType({input}, {}));
    ops.setInsertionPointToEnd(function->addEntryBlock());
    sym::Analyzer facts = graph::analyzerFor(*function);
    graph::Builder b(ops, ops.getUnknownLoc(), facts);
    Value result = randomTensor(b, random, 1 + static_cast<int>(seed % 3));
    ops.create<func::ReturnOp>(ops.getUnknownLoc(), result);

    auto [least, greatest] = boundsOf(result, facts);
    bounded += least && greatest;
    for (int64_t n : {1, 2, 300}) {
      std::vector<int64_t> data(n);
      for (int64_t &value : data)
        value =
            std::array{INT64_MIN, INT64_MAX, int64_t{0}, int64_t{-3}, int64_t{77}}[random() % 5];
      auto [low, high] = std::ranges::minmax(
          graph::interpret(*function, graph::Constant::ofInts(ops.getI64Type(), {n}, data))[0]
              .ints());
      CAPTURE(seed, n);
      REQUIRE(least.value_or(low).evaluate({{"n", n}}) <= low);
      REQUIRE(greatest.value_or(high).evaluate({{"n", n}}) >= high);
    }
  }
  CHECK(bounded > 100);
}

} // namespace onnxc::importer
