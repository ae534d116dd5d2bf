// Follows model.bin's recipes.
#pragma once

#include "runtime/numeric/Elements.h"
#include "runtime/refit/Tensor.h"

#include <functional>
#include <map>

namespace onnxc::refit {

/// What goes into a recipe, or into one of its elements.
enum Flags : uint8_t { kChanged = 1, kMissing = 2 };

/// Throws format::Error unless all indices and sizes agree.
void validate(const format::RefittingT &refitting, uint64_t weightBytes);

/// The recipes, with a value for some of the weights.
class Cookbook {
public:
  /// A missing weight has no bytes, and counts as zeros.
  struct Ingredient {
    const std::byte *data = nullptr;
    uint8_t flags = kMissing;
    /// Then it is a matrix, and `data` has its columns one after the other.
    bool isTransposed = false;
  };

  Cookbook(const format::RefittingT &refitting, std::vector<Ingredient> weights);

  const format::RecipeT &operator[](uint32_t recipe) const { return *refitting.recipes[recipe]; }
  uint8_t flagsOf(uint32_t recipe) const { return flags[recipe]; }
  /// Of the weights in these recipes that have that flag, quoted. Empty if there are none.
  std::string namesIn(std::initializer_list<uint32_t> recipes, Flags flag) const;

  const format::RefittingT &refitting;

private:
  friend class Evaluator;
  std::vector<Ingredient> weights;
  std::vector<uint8_t> flags;
  std::vector<uint32_t> uses;
};

/// For one thread. It keeps what it reads out of order or twice.
class Evaluator {
public:
  /// With `givesFlags`, each element is a byte of Flags.
  explicit Evaluator(const Cookbook &book, bool givesFlags = false)
      : book(book), givesFlags(givesFlags) {}

  void fill(uint32_t recipe, int64_t first, int64_t count, std::byte *to);
  /// Calls `consume` with consecutive pieces and their lengths.
  void read(uint32_t recipe, const std::function<void(numeric::Elements, int64_t)> &consume);
  std::vector<double> floats(uint32_t recipe);

private:
  int64_t widthOf(uint32_t recipe) const;
  bool isTransposed(uint32_t recipe) const;
  const std::byte *held(uint32_t recipe) const;
  const std::byte *whole(uint32_t recipe);
  const std::byte *view(uint32_t recipe, int64_t first, int64_t count,
                        std::vector<std::byte> &scratch);
  void fillTransposed(size_t weight, int64_t first, int64_t count, std::byte *to) const;
  void fillComputed(const format::RecipeT &recipe, int64_t first, int64_t count, std::byte *to);
  void fillPicked(const format::RecipeT &recipe, int64_t first, int64_t count, std::byte *to);
  void fillSummed(const format::RecipeT &recipe, int64_t first, int64_t count, std::byte *to);

  const Cookbook &book;
  bool givesFlags;
  std::map<uint32_t, std::vector<std::byte>> kept;
  /// For the operands of each computed recipe, which would else get new pages for every piece.
  std::map<const format::RecipeT *, std::array<std::vector<std::byte>, 3>> buffers;
};

} // namespace onnxc::refit
