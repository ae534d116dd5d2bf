#include "ir/graph/GraphOps.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <numeric>

namespace onnxc::graph {

TEST_CASE("transforms give the same elements, whether held or pending") {
  mlir::MLIRContext context;
  const int64_t rows = GENERATE(4, 700), columns = rows + 3;
  std::vector<int64_t> positions(rows * columns);
  std::iota(positions.begin(), positions.end(), 0);
  Constant matrix =
      Constant::ofInts(mlir::IntegerType::get(&context, 32), {rows, columns}, positions);

  Constant backwards =
      matrix.transposed({1, 0}).sliced({1, rows - 1}, {1, -2}, {columns - 1, rows / 2});
  Constant twice = Constant::concat({backwards, backwards}, 1);
  std::vector<int64_t> expected;
  for (int64_t column = 1; column < columns; ++column)
    for (int64_t step = 0; step < rows; ++step)
      expected.push_back((rows - 1 - 2 * (step % (rows / 2))) * columns + column);
  CHECK((twice.ints() == expected));
  CHECK(twice.intAt(rows + 1) == expected[rows + 1]);
}

TEST_CASE("one value fills a shape that would not fit in memory") {
  mlir::MLIRContext context;
  Constant filled = Constant::ofFloats(mlir::Float16Type::get(&context), {1 << 20, 1 << 20}, {0.1});
  CHECK(filled.isSplat());
  CHECK(filled.floatAt(filled.size() - 1) == 0.0999755859375);
}

} // namespace onnxc::graph
