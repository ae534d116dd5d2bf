// Attention on tensor cores. With many queries, warpgroups take 64 each and walk over the keys.
// With few, the keys are spread over warps and blocks, so that all their loads are in flight at
// once, as in flash decoding.
#include "schedules/programs/Programs.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {
namespace {

/// One block walks a cache this short sooner than a cluster of them starts.
constexpr int64_t kShortCache = 512;
/// A block takes this many keys at once, and then has no loop.
constexpr int64_t kOneStep = 256;
/// With this many keys, a block has several steps even in a full cluster.
constexpr int64_t kLongCache = 2048;
/// A short text has this many keys, which half the warps load in one step.
constexpr int64_t kFewKeys = 128;
/// Of 16 bits, in 128 bytes.
constexpr int64_t kLineElements = 64;
constexpr int kWarpRows = Tiling::kWarpRows, kGroupRows = Tiling::kSlabRows;

/// Lists tilings from the likeliest best on.
class Chooser {
public:
  Chooser(Schedule &s, const Tiled &tiled)
      : s(s), tiled(tiled), d(tiled.program->dimensions), columns(widestColumns(s, *tiled.program)),
        allKeys(s.axes().extent(d.terms)), rows(s.typical(s.axes().extent(d.rows))),
        keys(s.typical(allKeys)), multiprocessors(s.target().multiprocessors),
        batch(s.typical(s.axes().extent(tiled.program->batch)) *
              ceilDiv(s.typical(s.axes().extent(d.columns)), columns)) {}

  std::vector<Tiling> run() {
    // Sizes that usually give few blocks may give many, and get a kernel for each case.
    sym::Expr blocks =
        s.axes().extent(tiled.program->batch) * ceilDiv(s.axes().extent(d.rows), kGroupRows);
    if (rows > kWarpRows && s.typical(blocks) < multiprocessors / 2 &&
        !s.facts().expect(blocks < multiprocessors / 2))
      batch = 2 * multiprocessors;

    if ((blocksOf(kGroupRows) < multiprocessors / 2 && fitsInOneWave()) || rows <= kWarpRows)
      addForFewRows();
    if (tiled.program->instruction.addsOutside)
      addForSplitFactors();
    // Merging wide results costs more than splitting their keys gains.
    bool mayUnderfill = blocksOf(kGroupRows) < 2 * multiprocessors && keys >= 2 * kFewKeys;
    if (columns <= kLineElements && fillsSectors() && !readsBias() && keys >= kShortCache &&
        !tiled.program->band)
      addForNarrowHeads();
    if (mayUnderfill && columns <= kLineElements)
      addSplitKeys();
    if (fillsSectors() && !readsBias() &&
        keys >= (columns > kLineElements ? 2 * kFewKeys : kShortCache))
      addCopied();
    addWalks();
    addCopied();
    if (mayUnderfill)
      addSplitKeys();
    return std::move(tilings);
  }

private:
  int64_t blocksOf(int tileRows) const { return batch * ceilDiv(rows, tileRows); }

  /// Whether the blocks of one warp's rows can all hold a step of keys and values at once.
  bool fitsInOneWave() const {
    int64_t bytes = std::min(keys, 2 * kFewKeys) * tiled.program->elementBytes() *
                    (columns + s.typical(s.axes().extent(d.features)));
    return bytes <= s.target().sharedBytesForEachOf(2) || blocksOf(kWarpRows) <= multiprocessors;
  }

  bool add(const Tiling &t) {
    bool fits = tiled.takes(s, t);
    if (fits && !llvm::is_contained(tilings, t))
      tilings.push_back(t);
    return fits;
  }

  void add(int rowWarps, int keyWarps, int warpKeys, int stages, int cluster = 1) {
    int terms = keyWarps * warpKeys;
    add({.rows = rowWarps * kWarpRows,
         .columns = columns,
         .terms = terms,
         .firstWarps = rowWarps,
         .termTeams = keyWarps,
         .stages = s.facts().canProve(allKeys <= int64_t{terms} * cluster) ? 1 : stages,
         .split = cluster});
  }

  void addForFewRows() {
    if (rows > kWarpRows && keys > kFewKeys && keys <= kShortCache &&
        s.facts().hope(allKeys <= kFewKeys))
      keys = kFewKeys;
    int warps = static_cast<int>(powerOfTwoWithin(ceilDiv(keys, 32), 1, 8));
    // A cache grows, and the blocks that a short one does not need leave at once.
    bool grows = !allKeys.constant() && rows <= kWarpRows;
    bool isShort =
        grows && (s.facts().hope(allKeys <= kOneStep) || s.facts().hope(allKeys <= kShortCache));
    int64_t wanted = !grows ? ceilDiv(keys, int64_t{32} * warps) : isShort ? 1 : 8;
    int64_t most = s.target().hasClusters() ? 8 : 1;
    int cluster = static_cast<int>(
        std::clamp<int64_t>(std::min(wanted, multiprocessors / blocksOf(kWarpRows)), 1, most));
    if (rows <= kWarpRows && (grows ? !isShort : keys >= kLongCache))
      addForLongCache(most);
    // Blocks that fill their multiprocessor's shared memory would take turns, and each wait alone.
    if (rows <= kWarpRows && batch > multiprocessors && keys > kFewKeys)
      add(1, 2, 32, 3);
    add(1, grows ? 8 : warps, 32, cluster > 1 ? 1 : 2, cluster);
    add(1, std::max(warps / 2, 1), 64, 2);
    add(1, std::max(warps / 2, 1), 32, 2, 2);
    add(1, std::max(warps / 4, 1), 32, 2, 4);
    add(2, warps, 32, 2);
    add(2, std::max(warps / 2, 1), 64, 2);
    add(4, 4, 32, 2);
  }

  /// A warp spends longer on its copies than they take, so the cache needs many warps. And rows of
  /// several lengths end together only if their blocks are more than the GPU holds at once.
  void addForLongCache(int64_t largestCluster) {
    constexpr int64_t kWarpsEach = 16;
    // Rows of one length stream through as many blocks as fit on the GPU at once.
    if (allKeys.constant() && !tiled.program->band) {
      int64_t blocks = powerOfTwoWithin(multiprocessors / batch + 1, 1, largestCluster);
      return add(1, batch * blocks <= multiprocessors ? 4 : 2, 32, 2, static_cast<int>(blocks));
    }
    int warps = 16 * batch <= multiprocessors ? 8 : batch <= multiprocessors ? 4 : 2;
    int64_t blocks = std::max<int64_t>(multiprocessors * kWarpsEach / (batch * warps), 1);
    blocks = std::min<int64_t>(std::bit_floor<uint64_t>(blocks), largestCluster);
    if (largestCluster == 1 && warps == 2)
      add(1, 4, 32, 3);
    // Wide heads take fewer, so that as many blocks still fit on a multiprocessor.
    if (columns > kLineElements && batch * blocks > multiprocessors / 2)
      warps = std::max(warps / 2, 2);
    for (int each : {warps, warps / 2})
      add(1, each, 32, 2, static_cast<int>(blocks));
  }

  /// Their pieces take four times the room, and all the warps share the work of making them.
  void addForSplitFactors() {
    // With few keys, more blocks on a multiprocessor hide each other's start and end.
    if (blocksOf(2 * kGroupRows) >= 2 * multiprocessors && rows > kGroupRows)
      keys <= kFewKeys ? add(4, 1, 32, 1) : add(8, 1, 32, 2);
    add(4, 1, 32, 2);
  }

  void addSplitKeys() {
    add(4, 1, 128, 2, 2);
    add(4, 2, 64, 3);
    add(4, 2, 128, 2);
    add(4, 1, 128, 2, 3);
    add(4, 1, 64, 3, 3);
    add(8, 2, 64, 3, 2);
    add(8, 1, 128, 3, 3);
  }

  /// Through the copy engine, with as many stages as fit.
  void addCopied(Pipeline pipeline, int groups, int terms) {
    constexpr int kMostStages = 4;
    Tiling t = {.pipeline = pipeline,
                .rows = groups * kGroupRows,
                .columns = columns,
                .terms = terms,
                .firstWarps = groups * Tiling::kTeamWarps,
                .stages = pipeline == Pipeline::Persistent          ? kMostStages
                          : terms <= 64 && columns <= kLineElements ? 3
                                                                    : 2};
    while (!add(t) && --t.stages >= 2) {
    }
  }

  /// The copy engine keeps the keys in order, which leaves a lane only pairs of a bias to load.
  bool readsBias() const {
    return llvm::any_of(s.kernel().accesses(), [&](const MemoryAccess &access) {
      return access.axes.intersects(d.terms) && access.axes.intersects(d.rows);
    });
  }

  /// The copy engine is slow for rows that start inside a sector of 32 bytes.
  bool fillsSectors() const {
    return s.typical(s.axes().extent(d.features)) * tiled.program->elementBytes() % 32 == 0;
  }

  /// Their softmax sets the pace, and separate blocks overlap it best. A multiprocessor holds two
  /// with long steps, or three with short ones.
  void addForNarrowHeads() {
    int64_t blocks = blocksOf(kGroupRows);
    bool prefersLong =
        blocks <= 2 * multiprocessors || (blocks > 3 * multiprocessors && keys >= 2 * kShortCache);
    addCopied(Pipeline::Light, 1, prefersLong ? 128 : 64);
  }

  void addCopied() {
    if (keys < kShortCache || blocksOf(2 * kGroupRows) < multiprocessors * 2 / 3)
      addCopied(Pipeline::Light, 1, 64);
    for (int terms : {128, 64}) {
      addCopied(Pipeline::Persistent, 2, terms);
      addCopied(Pipeline::Light, 1, terms);
    }
    addCopied(Pipeline::Persistent, 3, 96);
  }

  void addWalks() {
    int whole = static_cast<int>(ceilDiv(std::min<int64_t>(keys, 256), 32) * 32);
    // Two warpgroups halve the loads. But with heads of size 128, two blocks of one hide more
    // latency.
    if (keys > kShortCache && blocksOf(2 * kGroupRows) >= multiprocessors * 3 / 2 &&
        !s.axes().extent(d.features).is(128))
      add(8, 1, 64, 2);
    // One step has no sums to rescale. With more keys its scores leave no room for a third block.
    if (whole <= 224 && columns <= kLineElements && allKeys.constant() && !readsBias() &&
        !tiled.program->band)
      add(4, 1, whole, 1);
    for (int rowWarps : {4, 8}) {
      add(rowWarps, 1, keys <= 128 ? whole : 64, 2);
      add(rowWarps, 1, 64, 3);
      add(rowWarps, 1, 128, 2);
      add(rowWarps, 1, whole, 2);
      add(rowWarps, 2, 64, 2);
    }
    add(4, 1, 32, 3);
    add(4, 1, 32, 2);
    add(1, 1, 32, 1);
  }

  Schedule &s;
  const Tiled &tiled;
  const Dimensions &d;
  int columns;
  sym::Expr allKeys;
  int64_t rows, keys, multiprocessors, batch;
  std::vector<Tiling> tilings;
};

} // namespace

Decision scheduleTensorAttention(Schedule &s) {
  std::optional<Tiled> tiled = Tiled::write(s, kAttention);
  if (!tiled)
    return {s.failure()};
  if (const TileProgram &program = *tiled->program;
      program.instruction.addsOutside &&
      s.typical(s.axes().extent(program.dimensions.rows)) < kWarpRows)
    return decline("so few queries in f32 only wait for memory");
  std::vector<Tiling> tilings = Chooser(s, *tiled).run();
  if (tilings.empty())
    return decline("no tiling fits the target");
  tiled->tensorize(s, tilings[s.choose(tilings.size())]);
  return accept();
}

} // namespace onnxc::schedules
