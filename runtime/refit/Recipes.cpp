#include "runtime/refit/Recipes.h"

#include "runtime/refit/Operands.h"

#include <algorithm>
#include <cstring>
#include <fmt/ranges.h>
#include <set>

namespace onnxc::refit {

using format::RecipeOp;
using format::RecipeT;

/// Pieces of this many elements stay in the second cache.
constexpr int64_t kPiece = 1 << 16;

Cookbook::Cookbook(const format::RefittingT &refitting, std::vector<Ingredient> given)
    : refitting(refitting), weights(std::move(given)), uses(refitting.recipes.size()) {
  for (const auto &recipe : refitting.recipes) {
    uint8_t all = recipe->op == RecipeOp::Source    ? weights[recipe->numbers[0]].flags
                  : recipe->op == RecipeOp::Omitted ? kMissing
                                                    : 0;
    for (uint32_t operand : recipe->operands) {
      all |= flags[operand];
      ++uses[operand];
    }
    flags.push_back(all);
  }
}

std::string Cookbook::namesIn(std::initializer_list<uint32_t> recipes, Flags flag) const {
  constexpr size_t kMaxNames = 6;
  std::set<uint32_t> open(recipes);
  std::set<int64_t> found;
  while (!open.empty()) {
    const RecipeT &recipe = (*this)[open.extract(std::prev(open.end())).value()];
    open.insert(recipe.operands.begin(), recipe.operands.end());
    if (recipe.op == RecipeOp::Source && (weights[recipe.numbers[0]].flags & flag))
      found.insert(recipe.numbers[0]);
  }
  std::vector<std::string> names;
  for (int64_t weight : found)
    if (names.size() < kMaxNames)
      names.push_back(fmt::format("{:?}", refitting.weights[weight]->name));
  return fmt::format(
      "{}{}", fmt::join(names, ", "),
      found.size() > kMaxNames ? fmt::format(" and {} more", found.size() - kMaxNames) : "");
}

int64_t Evaluator::widthOf(uint32_t recipe) const {
  return givesFlags ? 1 : numeric::widthOf(book[recipe].type);
}

bool Evaluator::isTransposed(uint32_t recipe) const {
  const RecipeT &step = book[recipe];
  return !givesFlags && step.op == RecipeOp::Source && book.weights[step.numbers[0]].isTransposed;
}

const std::byte *Evaluator::held(uint32_t recipe) const {
  const RecipeT &step = book[recipe];
  if (!givesFlags && step.op == RecipeOp::Literal)
    return reinterpret_cast<const std::byte *>(step.bytes.data());
  if (givesFlags || step.op != RecipeOp::Source || isTransposed(recipe))
    return nullptr;
  return book.weights[step.numbers[0]].data;
}

const std::byte *Evaluator::whole(uint32_t recipe) {
  if (const std::byte *data = held(recipe))
    return data;
  auto [entry, isNew] = kept.try_emplace(recipe, book[recipe].size * widthOf(recipe));
  if (isNew)
    fill(recipe, 0, book[recipe].size, entry->second.data());
  return entry->second.data();
}

const std::byte *Evaluator::view(uint32_t recipe, int64_t first, int64_t count,
                                 std::vector<std::byte> &scratch) {
  RecipeOp op = book[recipe].op;
  if (held(recipe) || isTransposed(recipe) || op == RecipeOp::Picked || op == RecipeOp::Summed ||
      (book.uses[recipe] > 1 && op != RecipeOp::Strided))
    return whole(recipe) + first * widthOf(recipe);
  scratch.resize(count * widthOf(recipe));
  fill(recipe, first, count, scratch.data());
  return scratch.data();
}

void Evaluator::fillTransposed(size_t weight, int64_t first, int64_t count, std::byte *to) const {
  const format::NamedWeightT &named = *book.refitting.weights[weight];
  std::array<numeric::Stride, 2> axes = {{{named.shape[0], 1}, {named.shape[1], named.shape[0]}}};
  numeric::copyStrided(book.weights[weight].data, axes, format::bytesOf(named.type), first, count,
                       to);
}

void Evaluator::fillComputed(const RecipeT &recipe, int64_t first, int64_t count, std::byte *to) {
  auto &scratch = buffers[&recipe];
  for (int64_t done = 0; done < count; done += kPiece) {
    int64_t piece = std::min(kPiece, count - done);
    std::vector<numeric::Elements> values;
    for (uint32_t operand : recipe.operands)
      values.push_back(
          {book[operand].type, view(operand, first + done, piece, scratch[values.size()])});
    if (!givesFlags) {
      numeric::apply(recipe.function, values, piece, recipe.type,
                     to + done * numeric::widthOf(recipe.type));
      continue;
    }
    std::memcpy(to + done, values[0].data, piece);
    for (const numeric::Elements &other : std::span(values).subspan(1))
      std::transform(to + done, to + done + piece, other.data, to + done, std::bit_or());
  }
}

void Evaluator::fillPicked(const RecipeT &recipe, int64_t first, int64_t count, std::byte *to) {
  int64_t width = widthOf(recipe.operands[0]);
  if (book[recipe.operands[1]].op == RecipeOp::Omitted) {
    std::memset(to, givesFlags ? book.flagsOf(recipe.operands[0]) | kMissing : 0, count * width);
    return;
  }
  const std::byte *from = whole(recipe.operands[0]);
  int64_t position = 0;
  for (auto [start, length] : runsOf(book[recipe.operands[1]])) {
    int64_t low = std::max(position, first), high = std::min(position + length, first + count);
    if (low < high)
      std::memcpy(to + (low - first) * width, from + (start + low - position) * width,
                  (high - low) * width);
    position += length;
  }
}

void Evaluator::fillSummed(const RecipeT &recipe, int64_t first, int64_t count, std::byte *to) {
  if (givesFlags) {
    std::memset(to, book.flagsOf(recipe.operands[0]), count);
    return;
  }
  numeric::Sums sums(recipe.size, recipe.numbers[0], recipe.numbers[1]);
  read(recipe.operands[0], [&](numeric::Elements piece, int64_t size) { sums.add(piece, size); });
  int64_t width = numeric::widthOf(recipe.type);
  std::memcpy(to, sums.finish(recipe.type).data() + first * width, count * width);
}

void Evaluator::fill(uint32_t number, int64_t first, int64_t count, std::byte *to) {
  const RecipeT &recipe = book[number];
  int64_t width = widthOf(number);
  if (count == 0)
    return;
  if (const std::byte *data = held(number)) {
    std::memcpy(to, data + first * width, count * width);
  } else if (isTransposed(number)) {
    fillTransposed(recipe.numbers[0], first, count, to);
  } else if (recipe.operands.empty()) {
    std::memset(to, givesFlags ? book.flagsOf(number) : 0, count * width);
  } else if (recipe.op == RecipeOp::Strided) {
    numeric::copyStrided(whole(recipe.operands[0]) + recipe.numbers[0] * width, axesOf(recipe),
                         width, first, count, to);
  } else if (recipe.op == RecipeOp::Interleaved) {
    std::vector<std::byte> scratch;
    std::vector<int64_t> shares = sharesOf(book.refitting, recipe);
    numeric::copyInterleaved(shares, width, first, count, to,
                             [&](size_t part, int64_t start, int64_t length) {
                               return view(recipe.operands[part], start, length, scratch);
                             });
  } else if (recipe.op == RecipeOp::Computed) {
    fillComputed(recipe, first, count, to);
  } else if (recipe.op == RecipeOp::Picked) {
    fillPicked(recipe, first, count, to);
  } else {
    fillSummed(recipe, first, count, to);
  }
}

void Evaluator::read(uint32_t recipe,
                     const std::function<void(numeric::Elements, int64_t)> &consume) {
  std::vector<std::byte> scratch;
  for (int64_t done = 0; done < book[recipe].size; done += kPiece) {
    int64_t count = std::min(kPiece, book[recipe].size - done);
    consume({book[recipe].type, view(recipe, done, count, scratch)}, count);
  }
}

std::vector<double> Evaluator::floats(uint32_t recipe) {
  std::vector<double> values(book[recipe].size);
  numeric::loadElements<double>({book[recipe].type, whole(recipe)}, values);
  return values;
}

} // namespace onnxc::refit
