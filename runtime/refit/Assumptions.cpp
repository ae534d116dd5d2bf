#include "runtime/refit/Assumptions.h"

#include "runtime/executor/Failure.h"
#include "runtime/refit/Digest.h"
#include "runtime/refit/Operands.h"
#include "runtime/refit/Parallel.h"

#include <algorithm>
#include <cmath>

namespace onnxc::refit {
namespace {

using enum format::AssumptionKind;
using format::RecipeOp;

/// The largest of each recipe.
using Magnitudes = std::map<uint32_t, double>;

class Check {
public:
  Check(const format::AssumptionT &assumption, const Cookbook &book, Magnitudes &known)
      : assumption(assumption), book(book), evaluator(book), known(known) {}

  void run() {
    uint32_t recipe = assumption.recipe;
    // What is missing has not changed, so a bound on each element still holds there.
    bool isWhole = !((book.flagsOf(recipe) | book.flagsOf(assumption.other)) & kMissing);
    switch (assumption.kind) {
    case Unchanged:
      if (!isWhole || digestOf(recipe) != assumption.digest)
        refuse("its old values are compiled into the kernels or the shapes", kUniformHint);
      return;
    case Same:
      if (!isWhole || digestOf(recipe) != digestOf(assumption.other))
        refuse(fmt::format("it was merged with {}, whose values it had and must keep having",
                           otherNames()),
               kUniformHint);
      return;
    case Finite:
      if (!std::ranges::all_of(evaluator.floats(recipe), [](double x) { return std::isfinite(x); }))
        refuse("it gives an infinity or NaN, and the kernels were chosen for finite values");
      return;
    case Largest:
      return expectInRange(largestOf(recipe));
    case Each:
    case EachOrSigned:
      return checkEach();
    case Scaled:
      return checkScaled();
    case Uncancelled:
      return checkUncancelled();
    }
  }

private:
  static constexpr const char *kUniformHint =
      "compile the model with these weights, or with --refittable if the old ones were untrained";

  [[noreturn]] void refuse(const std::string &reason,
                           const char *hint = "compile the model with these weights") const {
    runtime::fail(ONNXC_INVALID_ARGUMENT, "weight {} cannot take these values: {}\n  note: {}",
                  book.namesIn({assumption.recipe, assumption.other}, kChanged), reason, hint);
  }

  std::string otherNames() const {
    std::string names = book.namesIn({assumption.recipe, assumption.other}, kMissing);
    return names.empty() ? "another constant" : names;
  }

  void expectInRange(double magnitude) const {
    if (magnitude != 0 && (magnitude < assumption.low || magnitude > assumption.high))
      refuse(fmt::format("it gives a magnitude of {:.3g}, and the kernels' precision was chosen "
                         "for {:.3g} to {:.3g}",
                         magnitude, assumption.low, assumption.high));
  }

  uint64_t digestOf(uint32_t recipe) {
    Digest digest;
    evaluator.read(recipe, [&](numeric::Elements piece, int64_t count) {
      digest.add(Bytes(piece.data, count * numeric::widthOf(piece.type)));
    });
    return digest.value();
  }

  double largestOf(uint32_t number) {
    if (known.contains(number))
      return known[number];
    const format::RecipeT &recipe = book[number];
    // Weights are large, so their order is not worked out where it does not matter.
    bool onlyMoves =
        recipe.op == RecipeOp::Interleaved ||
        (recipe.op == RecipeOp::Strided && recipe.size == book[recipe.operands[0]].size &&
         std::ranges::count(axesOf(recipe), 0, &numeric::Stride::step) == 0);
    double largest = 0;
    if (onlyMoves)
      for (uint32_t operand : recipe.operands)
        largest = std::max(largest, largestOf(operand));
    else
      evaluator.read(number, [&](numeric::Elements piece, int64_t count) {
        largest = std::max(largest, numeric::largestMagnitude(piece, count));
      });
    return known[number] = largest;
  }

  void checkEach() {
    std::vector<double> values = evaluator.floats(assumption.recipe);
    if (assumption.kind == EachOrSigned &&
        std::ranges::any_of(values, [](double x) { return x < 0; }) &&
        std::ranges::any_of(values, [](double x) { return x > 0; }))
      values = {std::max(largestOf(assumption.recipe), assumption.low)};
    for (double value : values)
      if (std::isfinite(value))
        expectInRange(std::abs(value));
  }

  void checkScaled() {
    std::vector<double> factors;
    for (double factor : evaluator.floats(assumption.other))
      if (factor != 0 && std::isfinite(factor))
        factors.push_back(std::abs(factor));
    if (factors.empty())
      return;
    std::ranges::sort(factors);
    double largest = largestOf(assumption.recipe);
    expectInRange(largest * factors[factors.size() / 2]);
    expectInRange(largest * factors.back());
  }

  void checkUncancelled() {
    std::vector<double> a = evaluator.floats(assumption.recipe);
    std::vector<double> b = evaluator.floats(assumption.other);
    double largest = std::max(largestOf(assumption.recipe), largestOf(assumption.other)), sum = 0;
    for (size_t i = 0; i < std::max(a.size(), b.size()); ++i)
      sum = std::max(sum, std::abs(a[i % a.size()] + b[i % b.size()]));
    if (largest > assumption.high || sum < largest * assumption.low)
      refuse("two shifts were folded into one bias, and these are too large for that or cancel");
  }

  const format::AssumptionT &assumption;
  const Cookbook &book;
  Evaluator evaluator;
  Magnitudes &known;
};

} // namespace

void checkAssumptions(const Cookbook &book) {
  std::map<uint32_t, std::vector<const format::AssumptionT *>> byRecipe;
  for (const auto &assumption : book.refitting.assumptions)
    if ((book.flagsOf(assumption->recipe) | book.flagsOf(assumption->other)) & kChanged)
      byRecipe[assumption->recipe].push_back(assumption.get());
  std::vector groups(byRecipe.begin(), byRecipe.end());
  inParallel(groups.size(), [&](size_t i) {
    Magnitudes known;
    for (const format::AssumptionT *assumption : groups[i].second)
      Check(*assumption, book, known).run();
  });
}

} // namespace onnxc::refit
