#include "compiler/tune/Buckets.h"

#include "ir/graph/Sizes.h"

using namespace mlir;

namespace onnxc::tune {

/// Each further symbol with buckets triples the time to tune.
static constexpr size_t kMaxBucketedSymbols = 2;

static std::vector<int64_t> bucketsAround(int64_t typical, const sym::Range &range, bool isBatch) {
  std::set<int64_t> buckets = {typical};
  for (int64_t size :
       isBatch ? std::array<int64_t, 2>{1, 32} : std::array<int64_t, 2>{typical / 4, typical * 4})
    buckets.insert(std::min(std::max<int64_t>({size, range.min.value_or(1), 1}),
                            range.max.value_or(INT64_MAX)));
  return {buckets.begin(), buckets.end()};
}

/// A segment's other dimensions follow from these.
static bool isFree(const sym::Expr &size, func::FuncOp function) {
  return size.kind() == sym::Expr::Kind::Symbol &&
         llvm::none_of(graph::Sizes::of(function).definitions,
                       [&](const graph::Definition &each) { return each.symbol == size.name(); });
}

static Shapes shapesAt(func::FuncOp function, const sym::Valuation &sizes) {
  Shapes shapes;
  for (Value argument : function.getArguments()) {
    std::vector<int64_t> &shape = shapes.emplace_back();
    for (const sym::Expr &size : graph::typeOf(argument).getShape())
      shape.push_back(size.evaluate(sizes).value_or(0));
  }
  return shapes;
}

static TuningSpec specOf(func::FuncOp function, const sym::Valuation &typical) {
  sym::Analyzer facts = graph::analyzerFor(function);
  TuningSpec spec;
  std::map<std::string, TuningSpec::Dynamic> first;
  for (BlockArgument argument : function.getArguments()) {
    for (auto [axis, size] : llvm::enumerate(graph::typeOf(argument).getShape())) {
      if (!isFree(size, function))
        continue;
      TuningSpec::Dynamic entry = {
          argument.getArgNumber(), static_cast<int64_t>(axis), {typical.at(size.name())}};
      if (auto [known, isNew] = first.try_emplace(size.name(), entry); !isNew) {
        spec.derived.push_back(
            {entry.input, entry.dimension, [from = known->second](const Shapes &shapes) {
               return shapes[from.input][from.dimension];
             }});
        continue;
      }
      if (first.size() <= kMaxBucketedSymbols)
        entry.buckets = bucketsAround(entry.buckets.front(), facts.range(size), axis == 0);
      spec.dynamic.push_back(entry);
    }
  }
  return spec;
}

static std::optional<sym::Valuation> sizesFor(func::FuncOp function, const Shapes &shapes) {
  sym::Valuation sizes = graph::typicalSizes(function);
  for (auto [argument, shape] : llvm::zip_equal(function.getArguments(), shapes))
    for (auto [size, value] : llvm::zip_equal(graph::typeOf(argument).getShape(), shape))
      if (isFree(size, function))
        sizes[size.name()] = value;
  graph::Sizes known = graph::Sizes::of(function);
  for (const graph::Definition &definition : known.definitions)
    sizes[definition.symbol] = definition.value.evaluate(sizes).value_or(0);
  auto holds = [&](const graph::Requirement &required) {
    return required.condition.evaluate(sizes) == true;
  };
  return llvm::all_of(known.requirements, holds) ? std::optional(sizes) : std::nullopt;
}

Buckets::Buckets(func::FuncOp function, const Warn &warn) {
  sym::Valuation typical = graph::typicalSizes(function);
  Shapes usual = shapesAt(function, typical);
  TuningSpec spec = specOf(function, typical);
  Shapes nearest = nearestProfile(spec, usual, warn);
  for (const Shapes &shapes : generateProfiles(spec, usual, warn))
    if (std::optional<sym::Valuation> sizes = sizesFor(function, shapes))
      all.insert(shapes == nearest ? all.begin() : all.end(), {shapesAt(function, *sizes), *sizes});

  for (const Profile &profile : all)
    for (const auto &[symbol, value] : profile.sizes)
      if (std::vector<int64_t> &seen = values[symbol]; !llvm::is_contained(seen, value))
        seen.insert(llvm::lower_bound(seen, value), value);
}

sym::Cond Buckets::reachOf(const Profile &profile, kernel::DefOp def) const {
  sym::Cond within;
  for (const sym::Expr &size : def.getSizes()) {
    Reach reach = tune::reachOf(values.at(size.name()), profile.sizes.at(size.name()));
    if (reach.least)
      within = within && size >= *reach.least;
    if (reach.most)
      within = within && size <= *reach.most;
  }
  return within;
}

} // namespace onnxc::tune
