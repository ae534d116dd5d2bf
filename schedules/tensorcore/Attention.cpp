#include "schedules/tensorcore/Attention.h"

#include "schedules/tensorcore/Operands.h"

using namespace mlir;

namespace onnxc::schedules {

static constexpr int64_t kMaxValueFeatures = 256;

static SmallVector<Parameter> parametersOf(AttentionTiling &t) {
  return {{"row-warps", &t.rowWarps},
          {"key-warps", &t.keyWarps},
          {"warp-keys", &t.warpKeys},
          {"stages", &t.stages},
          {"cluster", &t.cluster}};
}

std::string AttentionTiling::text() const {
  AttentionTiling copy = *this;
  return "attention" + printParameters(parametersOf(copy));
}

std::optional<AttentionTiling> AttentionTiling::parse(Schedule &s, ArrayRef<std::string> words) {
  AttentionTiling tiling;
  return parseParameters(s, words, parametersOf(tiling)) ? std::optional(tiling) : std::nullopt;
}

static kernel::ApplyOp applied(Value value, ScalarFn fn) {
  auto apply = value.getDefiningOp<kernel::ApplyOp>();
  return apply && apply.getFn() == fn ? apply : nullptr;
}

static Attention::Operand describeOperand(Schedule &s, Factors factors, Value value, AxisSet rows,
                                          AxisSet features) {
  Attention::Operand computed = {value, rows, features, nullptr, 0, value};
  if (kernel::LoadOp load = Kernel::loadOf(value))
    return load.getMask().isTrue() && loadsPacks(s, load, factors, features)
               ? Attention::Operand{value, rows, features, load, s.axes().extent(rows), nullptr}
               : computed;

  // A cache with new rows after it is `row < count ? cache : new`.
  kernel::ApplyOp select = applied(value, ScalarFn::Select);
  auto test = select ? select.getOperand(0).getDefiningOp<kernel::TestOp>() : nullptr;
  kernel::LoadOp load = select ? Kernel::loadOf(select.getOperand(1)) : nullptr;
  if (!test || !load || rows.size() != 1 || test.getCond().kind() != sym::Cond::Kind::NonNegative)
    return computed;
  sym::Expr count = test.getCond().expr() + s.axes().symbol(rows.members().front()) + 1;
  if (!s.axes().in(count).empty() || !test.getSubscripts().empty() ||
      load.getMask() != test.getCond() ||
      !s.facts().canProve(count >= 0 && count <= s.axes().extent(rows)) ||
      !loadsPacks(s, load, factors, features))
    return computed;
  return {value, rows, features, load, count, select.getOperand(2)};
}

/// Takes `key is in a range ? score : -infinity` apart.
static void describeBand(const Schedule &s, Attention &attention) {
  attention.score = attention.attend.getScore();
  kernel::ApplyOp select = applied(attention.score, ScalarFn::Select);
  auto test = select ? select.getOperand(0).getDefiningOp<kernel::TestOp>() : nullptr;
  auto fill = select ? select.getOperand(2).getDefiningOp<kernel::ConstantOp>() : nullptr;
  if (!test || !fill || !test.getSubscripts().empty() || attention.keys.rows.size() != 1 ||
      !cast<FloatAttr>(fill.getValue()).getValue().isNegInfinity())
    return;
  const sym::Expr &key = s.axes().symbol(attention.keys.rows.members().front());
  sym::Expr keys = s.axes().extent(attention.keys.rows);
  Attention::Band band = {0, keys};
  sym::Cond whole = test.getCond();
  for (const sym::Cond &bound : whole.kind() == sym::Cond::Kind::And
                                    ? whole.operands()
                                    : std::span<const sym::Cond>(&whole, 1)) {
    if (bound.kind() != sym::Cond::Kind::NonNegative)
      return;
    if (sym::Expr last = bound.expr() + key; !last.uses(key.name()))
      band.end = max(min(band.end, last + 1), 0);
    else if (sym::Expr first = key - bound.expr(); !first.uses(key.name()))
      band.first = min(max(band.first, first), keys);
    else
      return;
  }
  attention.band = band;
  attention.score = select.getOperand(1);
}

static void describeScore(Attention &attention) {
  Value score = attention.score;
  if (kernel::ApplyOp sum = applied(score, ScalarFn::Add);
      sum && Kernel::reductionsBehind(sum.getOperand(1)).empty())
    attention.bias = sum.getOperand(1);
  kernel::ApplyOp scaled = applied(score, ScalarFn::Mul);
  auto factor = scaled ? scaled.getOperand(1).getDefiningOp<kernel::ConstantOp>() : nullptr;
  if (factor && scaled.getOperand(0) == attention.dot)
    if (double scale = cast<FloatAttr>(factor.getValue()).getValueAsDouble();
        scale > 0 && std::isfinite(scale))
      attention.scale = scale;
}

/// Whether the store happens only at position 0 of each parallel axis that its offset lacks.
static bool isStoredOnce(const Schedule &s, kernel::StoreOp store) {
  sym::Analyzer where = s.facts().analyzer();
  for (unsigned axis : s.axes().parallel().members())
    where.assumeIndex(s.axes().symbol(axis), s.axes().extent(axis));
  where.assume(store.getMask());
  return llvm::all_of((s.axes().parallel() - s.axes().in(store.getOffset())).members(),
                      [&](unsigned axis) { return where.canProveEqual(s.axes().symbol(axis), 0); });
}

std::optional<Attention> Attention::match(Schedule &s) {
  auto refuse = [&](std::string_view reason) {
    s.fail("{}", reason);
    return std::nullopt;
  };
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  if (reductions.size() != 2 || !isa<kernel::DotOp>(reductions[0]) ||
      !isa<kernel::AttendOp>(reductions[1]))
    return refuse("the kernel's reductions are not a kernel.dot and a kernel.attend");
  Attention found = {cast<kernel::AttendOp>(reductions[1]), cast<kernel::DotOp>(reductions[0])};
  Factors factors = found.dot.getFactors();
  if (factors == Factors::TF32 || factors != found.attend.getFactors())
    return refuse("the factors are not all f16 or all bf16");
  if (!requireTensorCores(s, factors))
    return std::nullopt;

  const kernel::Axes &axes = s.axes();
  Value q = found.dot.getLhs(), k = found.dot.getRhs(), v = found.attend.getValue();
  AxisSet keys = axes.loopedBy(found.attend), features = axes.loopedBy(found.dot);
  AxisSet outputs = (axes.of(v) - axes.of(found.attend.getScore())) & axes.parallel();
  AxisSet rows = axes.parallel() - axes.of(k) - axes.of(v);
  if (keys.empty() || axes.of(q).intersects(keys) || axes.of(v).intersects(features) ||
      axes.of(found.attend.getScore()).intersects(features) || !Kernel::reductionsBehind(v).empty())
    return refuse("the score is not a product of a query and a key");
  for (AxisSet group : {features, outputs})
    if (int64_t count = axes.extent(group).constant().value_or(0); count == 0 || count % 8 != 0)
      return refuse(
          fmt::format("cannot prove that {} features are a multiple of 8", axes.extent(group)));
  for (int64_t all = axes.extent(outputs).constant().value_or(0);
       all > found.valueParts * kMaxValueFeatures || all % (8 * found.valueParts) != 0;)
    ++found.valueParts;

  for (kernel::StoreOp store : s.kernel().stores()) {
    bool isOutput = store.getAxes().empty();
    if (!isOutput &&
        (!Kernel::reductionsBehind(store.getValue()).empty() || !isStoredOnce(s, store)))
      return refuse("a store needs the scores");
    (isOutput ? found.outputs : found.copies).push_back(store);
  }
  found.queries = describeOperand(s, factors, q, rows, features);
  found.keys = describeOperand(s, factors, k, keys, features);
  found.values = describeOperand(s, factors, v, keys, outputs);
  found.batch = axes.parallel() - rows - outputs;
  describeBand(s, found);
  describeScore(found);
  return found;
}

int64_t Attention::featuresOf(const kernel::Axes &axes, const Operand &operand) const {
  return axes.extent(operand.features).constant().value_or(0) /
         (&operand == &values ? valueParts : 1);
}

int64_t Attention::sharedBytes(const Schedule &s, const AttentionTiling &t) const {
  constexpr int64_t kPanelFeatures = 64, kPanelRowBytes = 128, kPartPadding = 8;
  auto rowBytes = [&](const Operand &operand) {
    return llvm::divideCeilSigned(featuresOf(s.axes(), operand), kPanelFeatures) * kPanelRowBytes;
  };
  int64_t tiles = t.rows() * rowBytes(queries) +
                  int64_t{t.stages} * t.stepKeys() * (rowBytes(keys) + rowBytes(values));
  int64_t parts =
      int64_t{t.keyWarps} * t.rows() * (featuresOf(s.axes(), values) + kPartPadding) * 4;
  return std::max(tiles, parts);
}

std::optional<std::string> Attention::obstacleTo(const Schedule &s,
                                                 const AttentionTiling &t) const {
  constexpr int kMaxWarps = 16, kMaxWarpKeys = 256, kMaxCluster = 8;
  if (std::min({t.rowWarps, t.keyWarps, t.warpKeys, t.stages, t.cluster}) < 1)
    return "no parameter may be 0";
  if (t.rowWarps * t.keyWarps > kMaxWarps)
    return fmt::format("{} warps are more than {}", t.rowWarps * t.keyWarps, kMaxWarps);
  if (t.warpKeys % 32 != 0 || t.warpKeys > kMaxWarpKeys)
    return fmt::format("a warp's keys must be a multiple of 32 up to {}", kMaxWarpKeys);
  if (t.cluster > (s.target().hasClusters() ? kMaxCluster : 1))
    return fmt::format("{} has no clusters of {} blocks", s.target().name, t.cluster);
  if (sharedBytes(s, t) > s.target().sharedBytesPerBlock)
    return fmt::format("{} bytes of shared memory are more than {}'s {}", sharedBytes(s, t),
                       s.target().name, s.target().sharedBytesPerBlock);
  return std::nullopt;
}

namespace {

struct TiledAttention : Intrinsic {
  TiledAttention(const Attention &attention, const AttentionTiling &tiling)
      : attention(attention), tiling(tiling) {}
  std::string text() const override { return tiling.text(); }
  void lower(KernelBuilder &builder) const override { lowerAttention(builder, attention, tiling); }

  Attention attention;
  AttentionTiling tiling;
};

} // namespace

void Attention::tensorize(Schedule &s, const AttentionTiling &tiling) const {
  if (std::optional<std::string> obstacle = obstacleTo(s, tiling))
    s.fail("{}", *obstacle);
  s.tensorize(std::make_shared<TiledAttention>(*this, tiling));
}

} // namespace onnxc::schedules
