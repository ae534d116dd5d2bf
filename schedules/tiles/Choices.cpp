#include "schedules/tiles/Choices.h"

#include "schedules/tiles/Pricing.h"

namespace onnxc::schedules {
namespace {

using llvm::divideCeilSigned;

struct Priced {
  Tiling tiling;
  double microseconds;
};

/// Prices every legal tiling.
class Chooser {
public:
  Chooser(const Schedule &s, const TileProgram &program, int64_t mostRows)
      : s(s), target(s.target()), program(program), pricing(s, program),
        allRows(s.typical(s.axes().extent(program.dimensions.rows))),
        rows(std::min(allRows, mostRows)) {}

  std::vector<Priced> run() {
    for (int window = 0; window <= program.window.has_value(); ++window)
      for (int tileRows : {16, 32, 48, 64, 96, 112, 128, 192, 208, 256})
        if (tileRows < 2 * rows || tileRows <= Tiling::kSlabRows)
          addRing({.rows = tileRows, .window = window != 0});
    Schedule trial = s;
    if (std::optional<Boxes> boxes = Boxes::of(trial, program))
      for (int window = 0; window <= boxes->window.has_value(); ++window)
        for (int tileRows : {16, 32, 48, 64, 96, 128, 192, 208, 256})
          if (tileRows < rows + Tiling::kSlabRows)
            addTma({.rows = tileRows, .window = window != 0}, *boxes);
    llvm::stable_sort(priced, [](auto &a, auto &b) { return a.microseconds < b.microseconds; });
    return std::move(priced);
  }

private:
  /// In terms, from the deepest on.
  llvm::SmallVector<int> depths() const {
    llvm::SmallVector<int> all;
    for (int bytes : {256, 128, 64, 32})
      if (bytes <= 128 || program.widens)
        all.push_back(bytes / program.elementBytes());
    return all;
  }

  bool cover(const Tiling &t, const Boxes *boxes) {
    std::optional<Coverage> found = Coverage::of(s, program, boxes, t);
    if (!found)
      return false;
    coverage = *found;
    counts = Counts::of(s, coverage);
    if (rows < allRows)
      counts.rowTiles = divideCeilSigned(rows, t.rows);
    return true;
  }

  bool isWorthSplitting(const Tiling &t) const {
    return t.split == 1 || (counts.tiles(t) * t.split <= int64_t{2} * target.multiprocessors &&
                            (t.split - 1) * divideCeilSigned(counts.steps, t.split) < counts.steps);
  }

  std::optional<Layout> layoutOf(const Tiling &t) const {
    if (Layout::misfit(target, program, coverage, t))
      return std::nullopt;
    Layout layout(target, program, coverage, t);
    return layout.excess() ? std::nullopt : std::optional(layout);
  }

  void add(const Layout &layout, double penalty = 1) {
    priced.push_back(
        {layout.tiling, penalty * cost::microseconds(pricing.workOf(layout, counts), target)});
  }

  void addRing(Tiling t) {
    for (int depth : depths()) {
      t.terms = depth;
      cover(t, nullptr);
      // A step that is half empty gains nothing over a shallower one.
      if (depth != depths().back() && counts.steps == 1 &&
          depth >= 2 * s.typical(s.axes().extent(program.dimensions.terms)) / coverage.taps)
        continue;
      for (int columns : {16, 32, 48, 64, 80, 96, 112, 128, 144, 192, 256})
        for (int split : {1, 2, 3, 4, 6, 8})
          if (t.columns = columns, t.split = split;
              (columns < 2 * counts.columns || columns <= Tiling::kSlabRows) && isWorthSplitting(t))
            addGroups(t);
    }
  }

  void addGroups(const Tiling &tile) {
    constexpr std::array<int, 3> kGroups[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1},
                                              {1, 1, 2}, {2, 2, 1}, {3, 1, 1}};
    constexpr int kOtherRegisters = 24;
    int64_t steps = divideCeilSigned(counts.steps, tile.split);
    int64_t mostStages = coverage.steps.constant() ? steps : std::max<int64_t>(steps, 2);
    for (const std::array<int, 3> &groups : kGroups) {
      Tiling t = withGroups(tile, program, groups);
      int earlier = 0;
      for (int64_t most : {2, 3, 4, 6, 9, 12, 18}) {
        t.stages = static_cast<int>(std::min(most, mostStages));
        std::optional<Layout> layout =
            std::exchange(earlier, t.stages) != t.stages ? layoutOf(t) : std::nullopt;
        if (!layout || layout->tileRegisters + kOtherRegisters > layout->registerLimit)
          break;
        add(*layout);
      }
    }
  }

  void addTma(Tiling t, const Boxes &boxes) {
    int64_t terms = s.typical(boxes.terms.front().extent);
    // With less than a step of terms the kernel is all epilogue, for which the ring has more warps.
    isShort = s.typical(s.axes().extent(program.dimensions.terms)) * program.elementBytes() < 128;
    for (int depth : depths()) {
      // A shallow step only pays by saving padding.
      bool isShallow = depth * program.elementBytes() < 128;
      if ((depth != depths().back() && depth >= 2 * terms) ||
          (isShallow && terms % (2L * depth) == 0))
        continue;
      if (t.terms = depth; !cover(t, &boxes))
        return;
      for (int columns : {16, 32, 48, 64, 80, 96, 128, 144, 160, 192, 224, 256})
        for (int groups = 1; groups <= 2; ++groups)
          for (bool swapped : {false, true}) {
            t.columns = columns, t.firstWarps = groups * Tiling::kTeamWarps, t.swapped = swapped;
            if (columns < counts.columns + (swapped ? Tiling::kSlabRows : 32))
              addRoles(t);
          }
    }
  }

  void addRoles(Tiling t) {
    t.pipeline = Pipeline::Persistent;
    for (int most = 2 * counts.tiles(t) > target.multiprocessors ? 2 : 1; t.multicast <= most;
         ++t.multicast)
      addStages(t, target.sharedBytesPerBlock);
    t.pipeline = Pipeline::Light, t.multicast = 1;
    for (int split : {1, 2, 3, 4, 6, 8})
      if (t.split = split; split == 1 || (counts.tiles(t) * split <= 2L * target.multiprocessors &&
                                          split <= counts.steps))
        for (int blocks : {2, 3, 4})
          addStages(t, target.sharedBytesForEachOf(blocks));
  }

  /// With as many stages as fit in `room`.
  void addStages(Tiling t, int64_t room) {
    constexpr int64_t kFewestStages = 3, kMostStages = 24;
    int64_t steps = divideCeilSigned(counts.steps, t.split) * coverage.taps;
    int64_t most = t.pipeline == Pipeline::Persistent ? kMostStages : std::min(steps, kMostStages);
    t.stages = 2;
    if (!layoutOf(t))
      return;
    for (Tiling longer = t;
         ++longer.stages <= most && Layout(target, program, coverage, longer).sharedBytes <= room;)
      t = longer;
    if (t.stages >= std::min(steps, kFewestStages) && (priced.empty() || priced.back().tiling != t))
      add(Layout(target, program, coverage, t), isShort ? 2 : 1);
  }

  const Schedule &s;
  const Target &target;
  const TileProgram &program;
  Pricing pricing;
  int64_t allRows, rows;
  bool isShort = false;
  /// Of the tilings being tried.
  Coverage coverage;
  Counts counts = {};
  std::vector<Priced> priced;
};

} // namespace

std::vector<Tiling> shortlistTilings(const Schedule &s, const TileProgram &program,
                                     int64_t mostRows) {
  // The likeliest tiles get a second try, with other stages or warpgroups.
  constexpr size_t kMost = 20, kRepeatedUpTo = 8, kLeftForOtherPipeline = 4;
  std::map<std::tuple<int, int, bool, int, Pipeline>, int> taken;
  std::array<size_t, 2> ofPipeline{};
  std::vector<Tiling> tilings;
  for (const auto &[t, microseconds] : Chooser(s, program, mostRows).run()) {
    if (tilings.size() < kMost && ofPipeline[t.usesTma()] < kMost - kLeftForOtherPipeline &&
        taken[{t.rows, t.columns, t.window, t.split, t.pipeline}]++ <
            (tilings.size() < kRepeatedUpTo ? 2 : 1)) {
      tilings.push_back(t);
      ++ofPipeline[t.usesTma()];
    }
  }
  return tilings;
}

} // namespace onnxc::schedules
