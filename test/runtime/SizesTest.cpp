#include "runtime/format/Sizes.h"

#include <catch2/catch_test_macros.hpp>

namespace onnxc::format {

static int64_t apply(SizeOp op, int64_t a, int64_t b) {
  ModelT model;
  model.sizes = {SizeInstruction(SizeOp::InputDim, 0, 0, 0, 0),
                 SizeInstruction(SizeOp::Constant, 0, 0, 0, b), SizeInstruction(op, 0, 1, 0, 0)};
  return evaluateSizes(model, std::vector<Shape>{{a}}).back();
}

TEST_CASE("division rounds down, and by zero does not trap") {
  CHECK(apply(SizeOp::FloorDiv, 7, -2) == -4);
  CHECK(apply(SizeOp::Mod, 7, -2) == -1);
  CHECK(apply(SizeOp::FloorDiv, 7, 0) == 0);
  CHECK(apply(SizeOp::Mod, 7, 0) == 7);
}

TEST_CASE("a size that overflows is an error") {
  CHECK_THROWS_AS(apply(SizeOp::Mul, int64_t{1} << 32, int64_t{1} << 31), Error);
  CHECK_THROWS_AS(apply(SizeOp::Add, INT64_MAX, 1), Error);
  CHECK(bytesOf(ElementType::F32, Shape{int64_t{1} << 62}) == -1);
}

} // namespace onnxc::format
