#include "schedules/tensorcore/TmaChoices.h"

namespace onnxc::schedules {
namespace {

using llvm::divideCeilSigned;

class Chooser {
public:
  Chooser(const Schedule &s, const TmaProduct &p, const CostModel &cost, int64_t rows)
      : s(s), p(p), cost(cost), rows(rows), columns(s.typical(p.columns.extent)),
        batches(s.typical(p.batches())) {}

  std::vector<PricedTma> run() {
    for (int window = 0; window <= p.window.has_value(); ++window)
      for (int tileRows : {64, 128, 192, 256})
        if (std::optional<Patch> found = p.patchFor(s, tileRows, window);
            found && tileRows < rows + tma::Shape::kSlabRows)
          patch = *found, addDepths({.rows = tileRows, .window = window});
    return std::move(priced);
  }

private:
  void addDepths(TmaTiling t) {
    patches = p.rows.size() == 1 ? divideCeilSigned(rows, patch.sizes.front())
                                 : s.typical(p.patches(patch));
    int64_t terms = s.typical(p.terms.front().extent);
    for (int bytes : {128, 64, 32}) {
      t.depth = bytes / p.product.elementBytes();
      // A shallow step only pays by saving padding.
      if ((bytes > 32 && t.depth >= 2 * terms) || (bytes < 128 && terms % (2L * t.depth) == 0))
        continue;
      boxes = s.typical(sym::product(p.boxCounts(t)));
      for (int tileColumns : {16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 224, 256})
        if (t.columns = tileColumns; tileColumns < columns + 32)
          addRoles(t);
    }
  }

  void addRoles(TmaTiling t) {
    const Target &target = s.target();
    int64_t tiles = patches * batches * divideCeilSigned(columns, t.columns);
    for (t.rowGroups = 1; t.rowGroups <= 2; ++t.rowGroups) {
      t.persistent = 1, t.split = 1;
      for (t.multicast = 1; t.multicast <= (2 * tiles > target.multiprocessors ? 2 : 1);
           ++t.multicast)
        add(t, target.sharedBytesPerBlock);
      t.persistent = 0, t.multicast = 1;
      for (int split : {1, 2, 3, 4, 6, 8})
        if (t.split = split;
            split == 1 || (tiles * split <= 2 * target.multiprocessors && split <= boxes))
          for (int blocks : {2, 3, 4})
            add(t, sharedBytesForEachOf(blocks, target));
    }
  }

  /// With as many stages as fit in `room`.
  void add(TmaTiling t, int64_t room) {
    constexpr int64_t kFewestStages = 3, kMostStages = 24;
    int64_t steps = divideCeilSigned(boxes, t.split) * (t.window ? p.window->taps : 1);
    t.stages = 2;
    if (p.obstacleTo(s, t, patch))
      return;
    for (TmaTiling longer = t;
         ++longer.stages <= (t.persistent ? kMostStages : std::min(steps, kMostStages)) &&
         p.shapeFor(longer, patch).sharedBytes() <= room;)
      t = longer;
    if (t.stages < std::min(steps, kFewestStages) || (!priced.empty() && priced.back().tiling == t))
      return;
    tma::Shape shape = p.shapeFor(t, patch);
    int64_t tiles = divideCeilSigned(patches, t.multicast) * batches *
                    divideCeilSigned(columns, t.columns) * shape.cluster();
    priced.push_back({t, cost.microseconds(shape, tiles, steps)});
  }

  const Schedule &s;
  const TmaProduct &p;
  const CostModel &cost;
  int64_t rows, columns, batches;
  /// Of the tilings being tried.
  Patch patch;
  int64_t patches = 0, boxes = 0;
  std::vector<PricedTma> priced;
};

} // namespace

std::vector<PricedTma> priceTmaTilings(const Schedule &s, const TmaProduct &product,
                                       const CostModel &cost, int64_t rows) {
  return Chooser(s, product, cost, rows).run();
}

} // namespace onnxc::schedules
