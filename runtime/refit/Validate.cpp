// Recipes are checked when a refit needs them, so that loading a model pays nothing for them.
#include "runtime/refit/Operands.h"
#include "runtime/refit/Recipes.h"

#include <algorithm>

namespace onnxc::refit {
namespace {

using format::ElementType;
using format::RecipeOp;
using format::RecipeT;

/// Sums and products of a few such sizes are checked without overflow in 128 bits.
constexpr int64_t kMaxSize = int64_t{1} << 40;
constexpr int kMaxDepth = 512;
using Wide = __int128;

void expect(bool holds) {
  if (!holds)
    throw format::Error("the model.bin is damaged: its recipes for the weights are malformed");
}

void checkStrided(const RecipeT &recipe, const RecipeT &source) {
  expect(recipe.numbers.size() % 2 == 1);
  Wide count = 1, lowest = recipe.numbers[0], highest = lowest;
  for (auto [size, step] : axesOf(recipe)) {
    count *= size;
    expect(size > 0 && count <= kMaxSize && step > -kMaxSize && step < kMaxSize);
    (step < 0 ? lowest : highest) += Wide{size - 1} * step;
  }
  expect(count == recipe.size && lowest >= 0 && highest < source.size);
}

void checkPicked(const RecipeT &recipe, const RecipeT &source, const RecipeT &runs) {
  if (runs.op == RecipeOp::Omitted)
    return;
  int64_t count = 0;
  for (auto [start, length] : runsOf(runs)) {
    expect(start >= 0 && length > 0 && int64_t{start} + length <= source.size);
    count += length;
  }
  expect(count == recipe.size);
}

void check(const format::RefittingT &all, const RecipeT &recipe) {
  using enum format::ScalarFunction;
  size_t count = recipe.operands.size();
  auto operand = [&](size_t i) -> const RecipeT & { return *all.recipes[recipe.operands[i]]; };
  auto hasForm = [&](size_t operands, size_t numbers) {
    return count == operands && recipe.numbers.size() == numbers;
  };
  int64_t bytes = recipe.size * numeric::widthOf(recipe.type);
  switch (recipe.op) {
  case RecipeOp::Source: {
    expect(hasForm(0, 1) && static_cast<uint64_t>(recipe.numbers[0]) < all.weights.size());
    const format::NamedWeightT &weight = *all.weights[recipe.numbers[0]];
    return expect(format::bytesOf(weight.type, weight.shape) == bytes &&
                  recipe.type == (weight.type > ElementType::F64 ? ElementType::U8 : weight.type));
  }
  case RecipeOp::Literal:
    return expect(hasForm(0, 0) && std::ssize(recipe.bytes) == bytes);
  case RecipeOp::Omitted:
    return expect(hasForm(0, 0));
  case RecipeOp::Strided:
    expect(count == 1 && operand(0).type == recipe.type);
    return checkStrided(recipe, operand(0));
  case RecipeOp::Computed:
    expect(recipe.function <= Select && hasForm(recipe.function == Select ? 3
                                                : recipe.function >= Add  ? 2
                                                                          : 1,
                                                0));
    for (size_t i = 0; i < count; ++i)
      expect(operand(i).size == recipe.size);
    return;
  case RecipeOp::Interleaved: {
    expect(recipe.numbers.size() == 1 && recipe.numbers[0] > 0);
    Wide size = 0;
    for (size_t i = 0; i < count; size += operand(i++).size)
      expect(operand(i).type == recipe.type && operand(i).size % recipe.numbers[0] == 0);
    return expect(size == recipe.size);
  }
  case RecipeOp::Picked:
    expect(hasForm(2, 0) && operand(0).type == recipe.type);
    return checkPicked(recipe, operand(0), operand(1));
  case RecipeOp::Summed:
    return expect(hasForm(1, 2) && recipe.numbers[1] > 0 && recipe.size % recipe.numbers[1] == 0 &&
                  Wide{recipe.size} * recipe.numbers[0] == operand(0).size);
  }
  expect(false);
}

} // namespace

void validate(const format::RefittingT &refitting, uint64_t weightBytes) {
  for (const auto &weight : refitting.weights)
    expect(weight->type <= ElementType::MAX && format::bytesOf(weight->type, weight->shape) >= 0);
  std::vector<int> depths;
  for (const auto &recipe : refitting.recipes) {
    int depth = 0;
    for (uint32_t operand : recipe->operands) {
      expect(operand < depths.size());
      depth = std::max(depth, depths[operand] + 1);
    }
    expect(depth <= kMaxDepth && recipe->type <= ElementType::F64 && recipe->size > 0 &&
           recipe->size <= kMaxSize);
    check(refitting, *recipe);
    depths.push_back(depth);
  }
  uint64_t end = 0;
  for (const format::PackedWeight &packed : refitting.packed) {
    expect(packed.recipe() < depths.size() && packed.offset() >= end &&
           packed.offset() <= weightBytes);
    const RecipeT &recipe = *refitting.recipes[packed.recipe()];
    end = packed.offset() + recipe.size * numeric::widthOf(recipe.type);
    expect(end <= weightBytes);
  }
  for (const auto &assumption : refitting.assumptions)
    expect(assumption->kind <= format::AssumptionKind::MAX &&
           std::max(assumption->recipe, assumption->other) < depths.size());
}

} // namespace onnxc::refit
