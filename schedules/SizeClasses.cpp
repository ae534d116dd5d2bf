#include "schedules/SizeClasses.h"

#include "ir/graph/DeviceSizes.h"

namespace onnxc::schedules {

/// Doubles the smallest size that may grow, which is usually the batch. False if none may.
static bool grow(sym::Valuation &sizes, const sym::Expr &results, const sym::Analyzer &facts) {
  constexpr int64_t kLargest = INT32_MAX;
  auto mostOf = [&](const std::string &symbol) {
    return std::min(facts.range(sym::Expr::symbol(symbol)).max.value_or(kLargest), kLargest);
  };
  std::optional<std::string> smallest;
  for (const std::string &symbol : results.symbols())
    if (sizes.at(symbol) < mostOf(symbol) && (!smallest || sizes.at(symbol) < sizes.at(*smallest)))
      smallest = symbol;
  if (smallest)
    sizes[*smallest] = std::clamp<int64_t>(2 * sizes[*smallest], 1, mostOf(*smallest));
  return smallest.has_value();
}

std::vector<SizeClass> largerSizeClasses(const Kernel &kernel, const sym::Analyzer &facts) {
  // In results: about one wave of medium tiles, and several waves of the largest.
  struct Bounds {
    int64_t above, usual;
  };
  constexpr Bounds kClasses[] = {{300'000, 550'000}, {1'600'000, 5'000'000}};
  sym::Expr results = kernel.axes().extent(kernel.axes().parallel());
  if (sym::intersect(results.symbols(), graph::sizesOnDevice(kernel.def())))
    return {};
  sym::Valuation sizes = kernel.typicalSizes();
  auto count = [&] { return results.evaluate(sizes).value_or(INT64_MAX); };
  std::vector<SizeClass> classes;
  for (auto [above, usual] : kClasses) {
    if (kernel.typical(results) > above)
      continue;
    while (count() < usual && grow(sizes, results, facts)) {
    }
    if (count() > above)
      classes.push_back({results <= above, sizes});
  }
  return classes;
}

} // namespace onnxc::schedules
