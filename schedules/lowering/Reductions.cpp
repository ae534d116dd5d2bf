#include "schedules/lowering/Reductions.h"

#include "schedules/lowering/Exchange.h"
#include "schedules/lowering/Nibbles.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

using Values = KernelBuilder::Values;

/// Additions in flight that hide each other's latency.
constexpr size_t kIndependentChains = 4;

Tile filledTile(Dims dims, Value value) {
  Tile tile = {std::move(dims)};
  tile.values.assign(pointsOf(tile.dims).size(), value);
  return tile;
}

/// Moves the next values of a loop's carried ones into the tile.
void take(Tile &tile, ValueRange &carried) {
  llvm::copy(carried.take_front(tile.values.size()), tile.values.begin());
  carried = carried.drop_front(tile.values.size());
}

/// The value, with `padding` in its place where the loops over `looped` are past their extents.
Tile padded(Scope &scope, Value value, AxisSet looped, Value padding) {
  KernelBuilder &builder = scope.builder;
  Tile tile = scope.values.evaluate(value);
  sym::Cond valid = scope.validity(looped);
  auto load = Kernel::loadOf(value);
  bool isZeroAlready = load && scope.schedule.axes().of(value).contains(looped) &&
                       !scope.isPlaced(load, Placement::Kind::Shared) &&
                       !scope.isPlaced(value.getDefiningOp(), Placement::Kind::Shared);
  if (valid.isTrue() || (isZeroAlready && padding == builder.scalars.zero(value.getType())))
    return tile;
  Tile result = {tile.dims};
  std::vector<Element> points = builder.spread({0, valid}, result.dims);
  for (auto [point, element] : llvm::zip_equal(points, tile.over(result.dims)))
    result.values.push_back(builder.scalars.select(
        builder.indices.mask(builder.indices.simplify(point.mask)), element, padding));
  return result;
}

/// A value, or the product of two.
struct Term {
  Value first, second = nullptr;
};

/// Combines each of `totals` with `term` at every position along `reduced`.
void accumulate(Scalars &scalars, Combiner combiner, Tile &totals, const Dims &reduced,
                function_ref<Term(const Point &)> term) {
  size_t numChains = llvm::divideCeil(kIndependentChains, totals.values.size());
  SmallVector<Values> chains;
  for (Value total : totals.values)
    chains.push_back({total});
  // The results take turns, so that an operand which several use is soon dead.
  for (auto [step, origin] : llvm::enumerate(pointsOf(reduced))) {
    for (auto [chain, point] : llvm::zip_equal(chains, pointsOf(totals.dims, origin))) {
      size_t which = step % numChains;
      auto [first, second] = term(point);
      if (which == chain.size())
        chain.push_back(second ? scalars.combine(Combiner::Mul, first, second) : first);
      else
        chain[which] = second ? scalars.addProduct(chain[which], first, second)
                              : scalars.combine(combiner, chain[which], first);
    }
  }
  for (auto [total, chain] : llvm::zip_equal(totals.values, chains))
    total = scalars.combineAll(combiner, chain);
}

void accumulate(Scope &scope, Operation *op, AxisSet looped, Tile &totals) {
  Scalars &scalars = scope.builder.scalars;
  Combiner combiner = combinerOf(op);
  Value identity = scalars.identity(combiner, op->getResult(0).getType());
  auto factors = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return padded(scope, operand, looped, identity); });
  if (auto dot = dyn_cast<kernel::DotOp>(op);
      dot && scope.validity(looped).isTrue() && accumulateNibbles(scope, dot, factors[0], totals))
    return;
  accumulate(scalars, combiner, totals, scope.dimsAlong(looped), [&](const Point &point) {
    return Term{factors[0].at(point), factors.size() == 1 ? nullptr : factors[1].at(point)};
  });
}

void lowerSums(Scope &scope, ArrayRef<Operation *> ops, AxisSet looped) {
  Values operands, initial;
  SmallVector<Tile, 0> totals;
  for (Operation *op : ops) {
    llvm::append_range(operands, op->getOperands());
    totals.push_back(
        filledTile(scope.values.dimsOf(scope.schedule.axes().of(op)),
                   scope.builder.scalars.identity(combinerOf(op), op->getResult(0).getType())));
    initial.append(totals.back().values);
  }
  Values partial = scope.sweep(looped, operands, initial, [&](Scope &inner, ValueRange carried) {
    inner.values.evaluateAll(operands);
    Values next;
    for (auto [op, tile] : llvm::zip_equal(ops, totals)) {
      take(tile, carried);
      accumulate(inner, op, looped, tile);
      next.append(tile.values);
    }
    return next;
  });

  // Neighbours of one kind share an exchange, and so its barrier.
  auto kindOf = [](Operation *op) { return std::pair(combinerOf(op), op->getResult(0).getType()); };
  ValueRange remaining = partial;
  for (size_t start = 0, end = 0; start < ops.size(); start = end) {
    size_t count = 0;
    for (; end < ops.size() && kindOf(ops[end]) == kindOf(ops[start]); ++end)
      count += totals[end].values.size();
    Values combined = combineAcrossThreads(scope.builder, scope.unitsAlong(looped),
                                           combinerOf(ops[start]), remaining.take_front(count));
    remaining = remaining.drop_front(count);
    ValueRange results = combined;
    for (size_t i = start; i < end; ++i) {
      take(totals[i], results);
      scope.values.set(ops[i]->getResult(0), totals[i]);
    }
  }
}

/// The online softmax. `weights` and `sums` are scaled by exp(-peaks).
class Attend {
public:
  Attend(Scope &scope, kernel::AttendOp op)
      : scope(scope), scalars(scope.builder.scalars), op(op),
        looped(scope.schedule.axes().loopedBy(op)), zero(scalars.zero(op.getType())),
        lowest(scalars.identity(Combiner::Max, op.getType())) {
    const kernel::Axes &axes = scope.schedule.axes();
    peaks = filledTile(scope.values.dimsOf(axes.of(op.getScore()) - looped), lowest);
    weights = filledTile(peaks.dims, zero);
    sums = filledTile(scope.values.dimsOf(axes.of(op.getOperation())), zero);
  }

  void lower() {
    setState(scope.sweep(looped, op.getOperands(), state(), [&](Scope &inner, ValueRange carried) {
      setState(carried);
      addRound(inner);
      return state();
    }));
    combineThreads();

    Indices &indices = scope.builder.indices;
    Value hasTerms = indices.mask(indices.simplify(scope.schedule.axes().extent(looped) > 0));
    Tile sinks = op.getSink() ? scope.values.evaluate(op.getSink()) : Tile();
    for (auto [point, sum] : llvm::zip_equal(pointsOf(sums.dims), sums.values)) {
      Value weight = weights.at(point), isDefined = hasTerms;
      if (op.getSink()) {
        isDefined = scalars.apply(ScalarFn::Not, scalars.apply(ScalarFn::Eq, {weight, zero}));
        weight = scalars.apply(ScalarFn::Add, {weight, weigh(sinks.at(point), peaks.at(point))});
      }
      if (op.getNanIsZero())
        isDefined = scalars.apply(ScalarFn::Lt, {zero, weight});
      sum = scalars.select(isDefined, scalars.apply(ScalarFn::Div, {sum, weight}), zero);
    }
    scope.values.set(op, sums);
  }

private:
  Values state() const {
    Values all;
    for (const Tile *tile : {&peaks, &weights, &sums})
      all.append(tile->values);
    return all;
  }

  void setState(ValueRange values) {
    for (Tile *tile : {&peaks, &weights, &sums})
      take(*tile, values);
  }

  /// exp(score - peak), which is 0 while all scores are minus infinity.
  Value weigh(Value score, Value peak) {
    Value shift = scalars.select(scalars.apply(ScalarFn::Eq, {peak, lowest}), zero, peak);
    return scalars.apply(ScalarFn::Exp, scalars.apply(ScalarFn::Sub, {score, shift}));
  }

  void raisePeaks(Tile higher) {
    for (Tile *tile : {&weights, &sums})
      for (auto [point, value] : llvm::zip_equal(pointsOf(tile->dims), tile->values))
        if (value != zero)
          value = scalars.apply(ScalarFn::Mul, {value, weigh(peaks.at(point), higher.at(point))});
    peaks = std::move(higher);
  }

  void addRound(Scope &inner) {
    inner.values.evaluateAll(op.getOperands());
    Tile scores = padded(inner, op.getScore(), looped, lowest);
    Tile values = padded(inner, op.getValue(), looped, zero);
    Dims reduced = inner.dimsAlong(looped);
    Tile higher = peaks;
    accumulate(scalars, Combiner::Max, higher, reduced,
               [&](auto &at) { return Term{scores.at(at)}; });
    raisePeaks(std::move(higher));
    auto weightAt = [&](const Point &at) { return weigh(scores.at(at), peaks.at(at)); };
    accumulate(scalars, Combiner::Add, weights, reduced,
               [&](auto &at) { return Term{weightAt(at)}; });
    accumulate(scalars, Combiner::Add, sums, reduced,
               [&](const Point &at) { return Term{weightAt(at), values.at(at)}; });
  }

  void combineThreads() {
    SmallVector<LaunchUnit> units = scope.unitsAlong(looped);
    if (units.empty())
      return;
    Tile higher = peaks;
    higher.values = combineAcrossThreads(scope.builder, units, Combiner::Max, peaks.values);
    raisePeaks(std::move(higher));
    for (Tile *tile : {&weights, &sums})
      tile->values = combineAcrossThreads(scope.builder, units, Combiner::Add, tile->values);
  }

  Scope &scope;
  Scalars &scalars;
  kernel::AttendOp op;
  AxisSet looped;
  Value zero, lowest;
  Tile peaks, weights, sums;
};

} // namespace

Combiner combinerOf(Operation *reduction) {
  auto reduce = dyn_cast<kernel::ReduceOp>(reduction);
  return reduce ? reduce.getCombiner() : Combiner::Add;
}

void lowerReduction(Scope &scope, Operation *reduction) {
  if (auto attend = dyn_cast<kernel::AttendOp>(reduction))
    return Attend(scope, attend).lower();
  auto ops = llvm::filter_to_vector(scope.schedule.kernel().siblingsOf(reduction), [&](auto *op) {
    return !isa<kernel::AttendOp>(op) && !scope.values.has(op->getResult(0));
  });
  lowerSums(scope, ops, scope.schedule.axes().loopedBy(reduction));
}

} // namespace onnxc::schedules
