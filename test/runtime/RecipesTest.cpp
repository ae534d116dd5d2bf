#include "runtime/refit/Recipes.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

using namespace onnxc;
using format::ElementType;
using format::RecipeOp;

namespace {

format::RecipeT &add(format::RefittingT &all, RecipeOp op, int64_t size,
                     std::vector<uint32_t> operands, std::vector<int64_t> numbers) {
  format::RecipeT &recipe = *all.recipes.emplace_back(new format::RecipeT);
  recipe.op = op;
  recipe.type = ElementType::F32;
  recipe.size = size;
  recipe.operands = std::move(operands);
  recipe.numbers = std::move(numbers);
  return recipe;
}

/// Two weights of 2 by 2, of which the first is transposed, side by side.
format::RefittingT merged() {
  format::RefittingT all;
  for (int64_t number : {0, 1}) {
    format::NamedWeightT &weight = *all.weights.emplace_back(new format::NamedWeightT);
    weight.type = ElementType::F32;
    weight.shape = {2, 2};
    add(all, RecipeOp::Source, 4, {}, {number});
  }
  add(all, RecipeOp::Strided, 4, {0}, {0, 2, 1, 2, 2});
  add(all, RecipeOp::Interleaved, 8, {2, 1}, {2});
  all.packed.emplace_back(0, 3);
  return all;
}

template <typename To, typename From>
To recoded(format::ScalarFunction fn, ElementType from, ElementType to, From value) {
  To result{};
  numeric::Elements operand{from, reinterpret_cast<const std::byte *>(&value)};
  numeric::apply(fn, {&operand, 1}, 1, to, reinterpret_cast<std::byte *>(&result));
  return result;
}

} // namespace

TEST_CASE("each element of a recipe knows whether its weight was given") {
  format::RefittingT all = merged();
  std::array<float, 4> first = {1, 2, 3, 4};
  refit::Cookbook book(all, {{std::as_bytes(std::span(first)).data(), refit::kChanged}, {}});
  CHECK(refit::Evaluator(book).floats(3) == std::vector<double>{1, 3, 0, 0, 2, 4, 0, 0});
  std::array<uint8_t, 4> flags{};
  refit::Evaluator(book, /*givesFlags=*/true)
      .fill(3, 1, 4, reinterpret_cast<std::byte *>(flags.data()));
  CHECK(flags ==
        std::array<uint8_t, 4>{refit::kChanged, refit::kMissing, refit::kMissing, refit::kChanged});
}

TEST_CASE("recipes that reach outside their operands or the weights are refused") {
  format::RefittingT all = merged();
  CHECK_NOTHROW(refit::validate(all, 32));
  CHECK_THROWS_AS(refit::validate(all, 31), format::Error);
  SECTION("a view") { all.recipes[2]->numbers[0] = 1; }
  SECTION("an operand") { all.recipes[2]->operands[0] = 2; }
  SECTION("a weight") { all.recipes[1]->numbers[0] = 2; }
  SECTION("shares") { all.recipes[3]->numbers[0] = 3; }
  CHECK_THROWS_AS(refit::validate(all, 32), format::Error);
}

TEST_CASE("float8e4m3fn rounds to the even neighbour and saturates") {
  using enum format::ScalarFunction;
  constexpr ElementType kFloat = ElementType::F32, kCode = ElementType::U8;
  auto encode = [](float x) -> int { return recoded<uint8_t>(ToE4M3, kFloat, kCode, x); };
  auto decode = [](int code) { return recoded<float>(FromE4M3, kCode, kFloat, uint8_t(code)); };
  CHECK(decode(1) == 0x1p-9F);
  CHECK(decode(0x38) == 1);
  CHECK(decode(0xfe) == -448);
  CHECK(std::isnan(decode(0x7f)));
  CHECK(encode(INFINITY) == 0x7e);
  CHECK(encode(NAN) == 0x7f);
  for (int code = 0; code < 0x7e; ++code) {
    CHECK(encode(decode(code)) == code);
    CHECK(encode(-decode(code)) == code + 0x80);
    CHECK(encode((decode(code) + decode(code + 1)) / 2) == code + code % 2);
  }
}
