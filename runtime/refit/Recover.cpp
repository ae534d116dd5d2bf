#include "runtime/refit/Recover.h"

#include "runtime/refit/Operands.h"

#include <algorithm>
#include <cmath>

namespace onnxc::refit {
namespace {

using format::RecipeOp;
using format::RecipeT;

/// NaN where an element is not known.
using Values = std::vector<double>;

class Recovery {
public:
  Recovery(size_t weight, const Cookbook &book) : book(book) {
    for (const auto &recipe : book.refitting.recipes)
      holds.push_back(
          (recipe->op == RecipeOp::Source && std::cmp_equal(recipe->numbers[0], weight)) ||
          std::ranges::any_of(recipe->operands, [&](uint32_t x) -> bool { return holds[x]; }));
  }

  /// Passes what is known of a recipe on to its operands.
  void undo(uint32_t number, Values values) {
    const RecipeT &recipe = book[number];
    if (recipe.op == RecipeOp::Source) {
      for (size_t i = 0; i < found.size(); ++i)
        values[i] = std::isnan(found[i]) ? values[i] : found[i];
      found = std::move(values);
    } else if (recipe.op == RecipeOp::Strided) {
      undoStrided(recipe, values);
    } else if (recipe.op == RecipeOp::Interleaved) {
      undoInterleaved(recipe, values);
    } else if (recipe.op == RecipeOp::Computed) {
      undoComputed(recipe, std::move(values));
    }
  }

  bool isComplete() const {
    return !found.empty() && std::ranges::none_of(found, [](double x) { return std::isnan(x); });
  }

  /// For each recipe, whether the weight goes into it.
  std::vector<bool> holds;
  Values found;

private:
  void undoStrided(const RecipeT &recipe, const Values &values) {
    std::vector<numeric::Stride> axes = axesOf(recipe);
    numeric::Stride row = axes.empty() ? numeric::Stride{1, 0} : axes.back();
    Values source(book[recipe.operands[0]].size, NAN);
    for (int64_t first = 0; first < recipe.size; first += row.size) {
      int64_t start = numeric::locate(recipe.numbers[0], axes, first);
      for (int64_t i = 0; i < row.size; ++i)
        source[start + i * row.step] = values[first + i];
    }
    undo(recipe.operands[0], std::move(source));
  }

  void undoInterleaved(const RecipeT &recipe, const Values &values) {
    std::vector<int64_t> shares = sharesOf(book.refitting, recipe);
    int64_t period = recipe.size / recipe.numbers[0], lead = 0;
    for (size_t part = 0; part < shares.size(); lead += shares[part++]) {
      if (!holds[recipe.operands[part]])
        continue;
      Values own;
      own.reserve(book[recipe.operands[part]].size);
      for (int64_t start = lead; start < recipe.size; start += period)
        own.insert(own.end(), values.begin() + start, values.begin() + start + shares[part]);
      undo(recipe.operands[part], std::move(own));
    }
  }

  void undoComputed(const RecipeT &recipe, Values values) {
    using enum format::ScalarFunction;
    if (!numeric::isFloat(recipe.type))
      return;
    if (recipe.function == Cast || recipe.function == Convert)
      return undo(recipe.operands[0], std::move(values));
    if (recipe.function != Mul && recipe.function != Div)
      return;
    size_t own = recipe.function == Mul && holds[recipe.operands[1]] ? 1 : 0;
    uint32_t scale = recipe.operands[1 - own];
    if (holds[scale] || (book.flagsOf(scale) & kMissing))
      return;
    Values factors = Evaluator(book).floats(scale);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = factors[i] == 0          ? NAN
                  : recipe.function == Mul ? values[i] / factors[i]
                                           : values[i] * factors[i];
    undo(recipe.operands[own], std::move(values));
  }

  const Cookbook &book;
};

} // namespace

std::optional<Tensor> recover(size_t weight, const Cookbook &book, const ReadWeights &read) {
  Recovery recovery(weight, book);
  for (const format::PackedWeight &packed : book.refitting.packed) {
    if (!recovery.holds[packed.recipe()])
      continue;
    const RecipeT &recipe = book[packed.recipe()];
    std::vector<std::byte> bytes(recipe.size * numeric::widthOf(recipe.type));
    read(packed.offset(), bytes);
    Values values(recipe.size);
    numeric::loadElements<double>({recipe.type, bytes.data()}, values);
    recovery.undo(packed.recipe(), std::move(values));
    if (!recovery.isComplete())
      continue;
    const format::NamedWeightT &named = *book.refitting.weights[weight];
    Tensor tensor{named.name, named.type, named.shape};
    numeric::storeElements<double>(recovery.found, named.type, tensor.allocate());
    return tensor;
  }
  return std::nullopt;
}

} // namespace onnxc::refit
