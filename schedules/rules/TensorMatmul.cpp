// Matrix products and convolutions on tensor cores. Every legal tiling is priced by a model of the
// H100, and the cheapest is the default.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"
#include "schedules/tensorcore/TmaChoices.h"

#include <variant>

namespace onnxc::schedules {
namespace {

/// With fewer rows, columns or terms, most of an instruction would be padding.
constexpr int64_t kLeastExtent = 8;
constexpr size_t kTunedTilings = 20;
/// A short text has this many rows. Tiles for a few times more would leave most of the GPU idle.
constexpr int64_t kFewRows = 128, kUsuallyFewRows = 4 * kFewRows;

/// For the ring that all threads fill, or for the copy engine.
using AnyTiling = std::variant<Tiling, TmaTiling>;

struct Priced {
  AnyTiling tiling;
  double microseconds;
};

std::string textOf(const AnyTiling &tiling) {
  return std::visit([](const auto &t) { return t.text(); }, tiling);
}

class Pricer {
public:
  Pricer(const Schedule &s, const Product &product, int64_t mostRows = INT64_MAX)
      : s(s), product(product), cost(s, product), mostRows(mostRows),
        rows(std::min(s.typical(s.axes().extent(product.left.axes)), mostRows)),
        columns(s.typical(s.axes().extent(product.right.axes))) {}

  std::vector<Priced> all() {
    for (int window = 0; window <= product.window.has_value(); ++window)
      for (int tileRows : {16, 32, 48, 64, 96, 112, 128, 192, 208, 256})
        for (int tileColumns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 192, 256})
          if ((tileRows < 2 * rows || tileRows <= 64) &&
              (tileColumns < 2 * columns || tileColumns <= 64))
            addDepths({.rows = tileRows, .columns = tileColumns, .window = window});
    Schedule trial = s;
    if (std::optional<TmaProduct> tma = TmaProduct::match(trial))
      addTma(*tma);
    sort();
    return std::move(priced);
  }

private:
  void sort() {
    llvm::stable_sort(
        priced, [](const Priced &a, const Priced &b) { return a.microseconds < b.microseconds; });
  }

  void addTma(const TmaProduct &tma) {
    // With less than a step of terms the kernel is all epilogue, for which the ring has more warps.
    constexpr int64_t kStepBytes = 128;
    bool isShort = s.typical(s.axes().extent(product.terms)) * product.elementBytes() < kStepBytes;
    sort(); // Those that the memory limits alike keep their order.
    for (Priced &ring : priced)
      ring.microseconds = cost.besideTma(ring.microseconds);
    for (const PricedTma &each : priceTmaTilings(s, tma, cost, rows))
      priced.push_back({each.tiling, each.microseconds * (isShort ? 2 : 1)});
  }

  void addDepths(Tiling t) {
    int64_t terms = s.typical(s.axes().extent(product.steppedTerms(t)));
    for (int bytes : {128, 64, 32}) {
      t.depth = bytes / product.elementBytes();
      if (t.depth >= 2 * terms && bytes > 32)
        continue;
      int64_t steps = ceilDiv(terms, t.depth);
      int64_t tiles = blocksOf(t);
      for (int split : {1, 2, 3, 4, 6, 8})
        if (split == 1 || (tiles * split <= 2 * s.target().multiprocessors &&
                           (split - 1) * ceilDiv(steps, split) < steps))
          t.split = split, addGroups(t, tiles * split, ceilDiv(steps, split));
    }
  }

  void addGroups(Tiling t, int64_t blocks, int64_t steps) {
    int64_t mostStages = product.steps(s, t).constant() ? steps : std::max<int64_t>(steps, 2);
    constexpr std::array<int, 3> kGroups[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1},
                                              {1, 1, 2}, {2, 2, 1}, {3, 1, 1}};
    for (auto [rowGroups, columnGroups, depthGroups] : kGroups) {
      t.rowGroups = rowGroups, t.columnGroups = columnGroups, t.depthGroups = depthGroups;
      int earlier = 0;
      for (int64_t most : {2, 3, 4, 6, 9, 12, 18}) {
        t.stages = static_cast<int>(std::min(most, mostStages));
        if (std::exchange(earlier, t.stages) != t.stages && !product.obstacleTo(s, t))
          priced.push_back({t, cost.microseconds(product.shapeFor(s, t), blocks, steps)});
      }
    }
  }

  int64_t blocksOf(const Tiling &t) const {
    return s.typical(s.axes().extent(product.batch)) *
           ceilDiv(std::min(s.typical(product.rowsToCover(s, t)), mostRows), t.rows) *
           ceilDiv(columns, t.columns);
  }

  const Schedule &s;
  const Product &product;
  CostModel cost;
  int64_t mostRows, rows, columns;
  std::vector<Priced> priced;
};

/// What two tilings share if they differ only in details.
std::array<int, 5> outlineOf(const AnyTiling &tiling) {
  if (const auto *t = std::get_if<Tiling>(&tiling))
    return {t->rows, t->columns, t->window, t->split, 0};
  const auto &t = std::get<TmaTiling>(tiling);
  return {t.rows, t.columns, t.window, t.split, 1 + t.persistent};
}

/// The model is rough, so the tuner gets tilings of both pipelines that differ in more than
/// details.
std::vector<AnyTiling> shortlist(llvm::ArrayRef<Priced> priced) {
  // The likeliest tiles get a second try, with other stages or warpgroups.
  constexpr size_t kRepeatedUpTo = 8, kLeftForOtherPipeline = 4;
  std::map<std::array<int, 5>, int> taken;
  std::array<size_t, std::variant_size_v<AnyTiling>> ofPipeline{};
  std::vector<AnyTiling> tilings;
  for (const auto &[t, microseconds] : priced) {
    if (tilings.size() < kTunedTilings &&
        ofPipeline[t.index()] < kTunedTilings - kLeftForOtherPipeline &&
        taken[outlineOf(t)]++ < (tilings.size() < kRepeatedUpTo ? 2 : 1)) {
      tilings.push_back(t);
      ++ofPipeline[t.index()];
    }
  }
  return tilings;
}

/// Whether it is a linear layer whose rows vary, and are usually a little more than `kFewRows`.
bool mayHaveFewRows(const Schedule &s, const Product &product) {
  sym::Expr rows = s.axes().extent(product.left.axes);
  return product.terms.size() == 1 &&
         s.axes().extent(product.terms | product.right.axes | product.batch).constant() &&
         !rows.constant() && s.typical(rows) > kFewRows && s.typical(rows) <= kUsuallyFewRows;
}

} // namespace

Decision scheduleTensorMatmul(Schedule &s) {
  std::optional<Product> product = Product::match(s);
  if (!product)
    return {s.failure()};
  for (AxisSet axes : {product->left.axes, product->right.axes, product->terms})
    if (sym::Expr extent = s.axes().extent(axes);
        s.typical(extent) < kLeastExtent && extent.constant())
      return decline("a side of the product is {}, too short for tensor cores", extent);
  std::vector<AnyTiling> tilings = shortlist(Pricer(s, *product).all());
  if (tilings.empty())
    return decline("no tiling fits the target");
  if (mayHaveFewRows(s, *product))
    if (std::vector<AnyTiling> few = shortlist(Pricer(s, *product, kFewRows).all());
        !few.empty() && textOf(few.front()) != textOf(tilings.front()) &&
        s.facts().hope(s.axes().extent(product->left.axes) <= kFewRows))
      tilings = std::move(few);
  const AnyTiling &chosen = tilings[s.choose(tilings.size())];
  if (const auto *tiling = std::get_if<Tiling>(&chosen))
    product->tensorize(s, *tiling);
  else if (std::optional<TmaProduct> tma = TmaProduct::match(s))
    tma->tensorize(s, std::get<TmaTiling>(chosen));
  return accept();
}

} // namespace onnxc::schedules
