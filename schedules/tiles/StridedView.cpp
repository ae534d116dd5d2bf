#include "schedules/tiles/StridedView.h"

#include "ir/loop/LoopOps.h"
#include "schedules/lowering/KernelBuilder.h"
#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
using sym::Cond;
using sym::Expr;

SmallVector<Run> findRuns(const Schedule &s, AxisSet axes, ArrayRef<kernel::LoadOp> loads) {
  SmallVector<Run> runs;
  SmallVector<unsigned> members = axes.members();
  for (unsigned axis : llvm::reverse(members)) {
    const Expr &outer = s.axes().symbol(axis), &extent = s.axes().extent(axis);
    auto continuesRun = [&](kernel::LoadOp load) {
      const Expr &inner = s.axes().symbol(runs.back().last());
      return !load.getMask().uses(outer.name()) && !load.getMask().uses(inner.name()) &&
             s.facts().canProve(eq(slopeOf(load.getOffset(), outer),
                                   slopeOf(load.getOffset(), inner) * runs.back().extent));
    };
    if (!runs.empty() && (extent.is(1) || llvm::all_of(loads, continuesRun)))
      runs.back() = {runs.back().axes | AxisSet::of(axis), runs.back().extent * extent};
    else
      runs.push_back({AxisSet::of(axis), extent});
  }
  return runs;
}

Expr StridedView::Dimension::coordinate(const std::map<unsigned, Expr> &positions) const {
  Expr sum = start;
  for (auto [run, factor] : factors)
    sum = sum + positions.at(run) * factor;
  return sum;
}

namespace {

using Coefficients = std::map<unsigned, int64_t>;

/// A sum of positions that is one coordinate, and the bounds that the mask sets on it.
struct Line {
  Coefficients factors;
  Expr stride;
  std::optional<Expr> least, most;

  bool isBounded() const { return least || most; }
};

class ViewFinder {
public:
  ViewFinder(Schedule &s, kernel::LoadOp load, ArrayRef<Run> boxed, ArrayRef<Run> others)
      : s(s), load(load), boxed(boxed), facts(factsInBody(s)) {
    for (const Run &run : llvm::concat<const Run>(boxed, others)) {
      extents[run.last()] = run.extent;
      for (unsigned axis : run.axes.members()) {
        origin[s.axes().symbol(axis).name()] = 0;
        if (axis != run.last())
          merged[s.axes().symbol(axis).name()] = 0;
      }
    }
  }

  std::optional<StridedView> run() {
    if (!findStrides() || !readMask())
      return std::nullopt;
    for (const auto &[run, stride] : strides)
      if (!lineOf(run) && (isBoxed(run) || !stride.is(0))) {
        int64_t sign = s.typical(stride) < 0 ? -1 : 1;
        lines.push_back({{{run, sign}}, stride * sign});
      }
    while (foldOneLine()) {
    }
    if (rank() > loop::kMaxTensorMapRank)
      return refuse("has too many dimensions");
    return describe();
  }

private:
  std::nullopt_t refuse(std::string_view reason) {
    s.fail("the copy engine cannot load a factor that {}", reason);
    return std::nullopt;
  }
  int64_t rank() { return std::ssize(lines) + std::ssize(load.getSubscripts()); }
  bool holds(const Cond &cond) { return facts.canProve(cond) || s.facts().expect(cond); }
  bool isBoxed(unsigned run) const {
    return llvm::any_of(boxed, [&](const Run &each) { return each.last() == run; });
  }
  size_t boxedRunsOf(const Line &line) const {
    return llvm::count_if(line.factors, [&](const auto &term) { return isBoxed(term.first); });
  }
  Line *lineOf(unsigned run) {
    for (Line &line : lines)
      if (line.factors.contains(run))
        return &line;
    return nullptr;
  }

  bool findStrides() {
    Expr offset = load.getOffset().substitute(merged);
    for (const auto &[run, extent] : extents) {
      Expr stride = slopeOf(offset, s.axes().symbol(run));
      if (stride.substitute(origin) != stride)
        return refuse("has no fixed strides"), false;
      strides[run] = stride;
    }
    return true;
  }

  bool readMask() {
    Cond mask = load.getMask().substitute(merged);
    if (mask.isTrue())
      return true;
    ArrayRef<Cond> parts = mask.kind() == Cond::Kind::And
                               ? ArrayRef(mask.operands().data(), mask.operands().size())
                               : ArrayRef(mask);
    for (const Cond &part : parts)
      if (!readBound(part))
        return refuse("is masked by more than its bounds"), false;
    return true;
  }

  bool readBound(const Cond &part) {
    if (part.kind() != Cond::Kind::NonNegative)
      return false;
    Coefficients factors;
    for (const auto &[run, extent] : extents) {
      std::optional<int64_t> factor = slopeOf(part.expr(), s.axes().symbol(run)).constant();
      if (!factor)
        return false;
      if (*factor != 0)
        factors[run] = *factor;
    }
    if (factors.empty())
      return false;
    auto [someRun, someFactor] = *factors.begin();
    bool isUpper = (s.typical(strides[someRun]) < 0) != (someFactor < 0);
    for (int64_t &factor : llvm::make_second_range(factors))
      factor *= isUpper ? -1 : 1;

    Line *line = lineOf(someRun);
    if (!line) {
      Expr stride = facts.simplify(strides[someRun] / factors[someRun]);
      for (auto [run, factor] : factors)
        if (lineOf(run) || !facts.canProve(eq(strides[run], stride * factor)))
          return false;
      line = &lines.emplace_back(factors, stride);
    }
    Expr rest = part.expr().substitute(origin);
    if (isUpper)
      line->most = line->most ? min(*line->most, rest) : rest;
    else
      line->least = line->least ? max(*line->least, -rest) : -rest;
    return line->factors == factors;
  }

  /// Joins a line without a box to another whose stride is in a small ratio to its own, as a tap of
  /// a window without padding is to its row. Other lines are joined only to get under the rank's
  /// limit.
  bool foldOneLine() {
    constexpr int64_t kMaxDilation = 32;
    struct Fold {
      Line *from = nullptr, *into = nullptr;
      int64_t fromUnits = INT32_MAX, intoUnits = INT32_MAX;
    } best;
    bool isNeeded = rank() > loop::kMaxTensorMapRank;
    for (Line &from : lines) {
      for (Line &into : lines) {
        int64_t fromStride = s.typical(from.stride), intoStride = s.typical(into.stride);
        if (&from == &into || from.isBounded() || into.isBounded() || boxedRunsOf(from) > 0 ||
            &into == lineOf(boxed.front().last()) || fromStride < 1 || intoStride < 1)
          continue;
        int64_t unit = std::gcd(fromStride, intoStride);
        Fold fold = {&from, &into, fromStride / unit, intoStride / unit};
        bool isTap = s.axes().inner().contains(from.factors.begin()->first) &&
                     boxedRunsOf(into) > 0 && fold.intoUnits == 1 && fold.fromUnits <= kMaxDilation;
        if ((isNeeded || isTap) && fold.intoUnits <= loop::kMaxBoxStep &&
            fold.fromUnits * fold.intoUnits < best.fromUnits * best.intoUnits &&
            facts.canProve(eq(from.stride * fold.intoUnits, into.stride * fold.fromUnits) &&
                           eq(into.stride % fold.intoUnits, 0)))
          best = fold;
      }
    }
    if (!best.from)
      return false;
    for (int64_t &factor : llvm::make_second_range(best.into->factors))
      factor *= best.intoUnits;
    for (auto [run, factor] : best.from->factors)
      best.into->factors[run] = factor * best.fromUnits;
    best.into->stride = facts.simplify(best.into->stride / best.intoUnits);
    lines.erase(best.from);
    return true;
  }

  /// The tensor is no larger than what the load reaches, so no box reads outside the buffer.
  StridedView::Dimension dimensionOf(const Line &line) {
    Expr least, most;
    for (auto [run, factor] : line.factors) {
      Expr &end = factor < 0 ? least : most;
      end = end + (extents[run] - 1) * factor;
    }
    least = facts.simplify(line.least ? max(least, *line.least) : least);
    most = line.most ? min(most, *line.most) : most;
    return {line.factors, -least, facts.simplify(most - least + 1), line.stride};
  }

  std::optional<StridedView> describe() {
    StridedView view = {load, load.getOffset().substitute(origin)};
    for (const Run &run : boxed) {
      const Line &line = *lineOf(run.last());
      int64_t step = line.factors.at(run.last());
      if (boxedRunsOf(line) > 1 || step < 1 || step > loop::kMaxBoxStep)
        return refuse("does not walk forward along each of its dimensions");
      view.dimensions.push_back(dimensionOf(line));
    }
    for (const Line &line : lines)
      if (boxedRunsOf(line) == 0)
        view.dimensions.push_back(dimensionOf(line));
    for (Value each : load.getSubscripts()) {
      auto subscript = each.getDefiningOp<kernel::SubscriptOp>();
      Expr symbol = subscript.getSymbol(), stride = slopeOf(load.getOffset(), symbol);
      if (!stride.constant() || load.getMask().uses(symbol.name()))
        return refuse("has no fixed strides");
      view.dimensions.push_back({{}, symbol, subscript.getExtent(), stride});
    }

    const StridedView::Dimension &first = view.dimensions.front();
    if (!first.stride.is(1) || first.factors != Coefficients{{boxed.front().last(), 1}})
      return refuse("is not contiguous along its terms");
    int64_t pack = kPackBytes / graph::byteWidth(load.getBuffer().getType().getElementType());
    for (const StridedView::Dimension &dimension : view.dimensions) {
      view.offset = view.offset - dimension.start * dimension.stride;
      if (!holds(dimension.extent > 0) || !holds(dimension.stride > 0))
        return refuse("may be empty");
      if (!holds(eq((&dimension == &first ? dimension.start : dimension.stride) % pack, 0)))
        return refuse("has misaligned rows");
    }
    view.offset = facts.simplify(view.offset);
    if (!holds(eq(view.offset % pack, 0)))
      return refuse("has misaligned rows");
    return view;
  }

  Schedule &s;
  kernel::LoadOp load;
  ArrayRef<Run> boxed;
  sym::Analyzer facts;
  /// They put all axes at 0, and those that another one stands for.
  sym::Substitution origin, merged;
  std::map<unsigned, Expr> extents, strides;
  SmallVector<Line> lines;
};

} // namespace

std::optional<StridedView> StridedView::of(Schedule &s, kernel::LoadOp load, ArrayRef<Run> boxed,
                                           ArrayRef<Run> others) {
  return ViewFinder(s, load, boxed, others).run();
}

} // namespace onnxc::schedules
