// Flash attention: a block keeps its queries, and streams the keys that they can see. A row is a
// position of one of the heads that share their keys, and the columns are a value's features.
#include "schedules/programs/Programs.h"
#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
using enum Dimension;

namespace {

/// The softmax takes `scale` times `value`, within the band.
struct Score {
  Value value;
  float scale = 1;
  std::optional<Band> band;
};

std::optional<float> floatOf(Value value) {
  auto constant = value.getDefiningOp<kernel::ConstantOp>();
  if (!constant)
    return std::nullopt;
  return cast<FloatAttr>(constant.getValue()).getValueAsDouble();
}

/// Takes `key is in a range ? score : -infinity` apart.
void findBand(const Schedule &s, const Dimensions &dimensions, Score &score) {
  kernel::ApplyOp select = Kernel::applied(score.value, ScalarFn::Select);
  auto test = select ? select.getOperand(0).getDefiningOp<kernel::TestOp>() : nullptr;
  AxisSet batch = s.axes().parallel() - dimensions.rows - dimensions.columns;
  auto isOfBatch = [&](Value subscript) { return batch.contains(s.axes().of(subscript)); };
  if (!test || floatOf(select.getOperand(2)) != -INFINITY ||
      !llvm::all_of(test.getSubscripts(), isOfBatch) || dimensions.terms.size() != 1)
    return;
  const sym::Expr &key = s.axes().symbol(dimensions.terms.members().front());
  auto followsRows = [&](const sym::Expr &end) {
    return !end.uses(key.name()) && llvm::all_of(dimensions.rows.members(), [&](unsigned axis) {
      return slopeOf(end, s.axes().symbol(axis)).constant() >= 0;
    });
  };
  sym::Expr keys = s.axes().extent(dimensions.terms);
  Band band = {0, keys};
  sym::Cond whole = test.getCond();
  for (const sym::Cond &bound : whole.kind() == sym::Cond::Kind::And
                                    ? whole.operands()
                                    : std::span<const sym::Cond>(&whole, 1)) {
    if (bound.kind() != sym::Cond::Kind::NonNegative)
      return;
    if (sym::Expr last = bound.expr() + key; followsRows(last))
      band.end = max(min(band.end, last + 1), 0);
    else if (sym::Expr first = key - bound.expr(); followsRows(first))
      band.first = min(max(band.first, first), keys);
    else
      return;
  }
  score = {select.getOperand(1), 1, band};
}

Score findScore(const Schedule &s, const Dimensions &dimensions, kernel::AttendOp attend) {
  Score score = {attend.getScore()};
  findBand(s, dimensions, score);
  if (kernel::ApplyOp scaled = Kernel::applied(score.value, ScalarFn::Mul))
    if (float scale = floatOf(scaled.getOperand(1)).value_or(0); scale > 0 && std::isfinite(scale))
      score = {scaled.getOperand(0), scale, score.band};
  return score;
}

std::optional<Dimensions> findDimensions(Schedule &s, kernel::DotOp dot, kernel::AttendOp attend) {
  const kernel::Axes &axes = s.axes();
  AxisSet q = axes.of(dot.getLhs()), k = axes.of(dot.getRhs()), v = axes.of(attend.getValue());
  AxisSet score = axes.of(attend.getScore());
  Dimensions d = {axes.parallel() - k - v, (v - score) & axes.parallel(), axes.loopedBy(attend),
                  axes.loopedBy(dot)};
  if (d.terms.empty() || d.columns.empty() || q.intersects(d.terms) ||
      (v | score).intersects(d.features) || !Kernel::reductionsBehind(attend.getValue()).empty())
    return s.fail("the score is not a product of a query and a key"), std::nullopt;
  for (AxisSet group : {d.features, d.columns})
    if (int64_t count = axes.extent(group).constant().value_or(0); count == 0 || count % 8 != 0)
      return s.fail("cannot prove that {} features are a multiple of 8", axes.extent(group)),
             std::nullopt;
  return d;
}

OwningOpRef<tile::ProgramOp> writeAttention(Schedule &s) {
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  auto dot = reductions.size() == 2 ? dyn_cast<kernel::DotOp>(reductions[0]) : nullptr;
  auto attend = dot ? dyn_cast<kernel::AttendOp>(reductions[1]) : nullptr;
  if (!attend || dot.getFactors() != attend.getFactors())
    return s.fail("the kernel's reductions are not a kernel.dot and a kernel.attend"), nullptr;
  std::optional<Dimensions> dimensions = findDimensions(s, dot, attend);
  // The weights are in registers, where nothing would round them to TF32.
  Factors factors = dot.getFactors() == Factors::TF32 ? Factors::Exact : dot.getFactors();
  std::optional<tile::Math> math = chooseMath(s, factors, dot.getType());
  if (!dimensions || !math)
    return nullptr;
  Score score = findScore(s, *dimensions, attend);

  TileBuilder t(s, *math, *dimensions, score.band);
  Value queries = t.load(dot.getLhs(), Rows, Features);
  TileBuilder::Tiles last = t.pipeline({t.zeros(), t.emptySoftmax()}, [&](ValueRange before) {
    Value keys = t.load(dot.getRhs(), Terms, Features);
    Value values = t.load(attend.getValue(), Terms, Columns);
    Value scores = t.map(t.contract(queries, keys), dot, score.value);
    auto [weights, softmax] = t.softmax(scores, before[1], score.scale);
    return TileBuilder::Tiles{t.contract(weights, values, t.rescale(before[0], softmax)), softmax};
  });
  return t.store(last[0], attend.getResult(), last[1], attend.getNanIsZero(), attend.getSink());
}

} // namespace

const ProgramKind kAttention = {"attention", writeAttention, Spelling::Warps};

} // namespace onnxc::schedules
