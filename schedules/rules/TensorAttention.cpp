// Attention on tensor cores. With many queries, warpgroups take 64 each and walk over the keys.
// With few, the keys are spread over warps and blocks, so that all their loads are in flight at
// once.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"
#include "schedules/tensorcore/Attention.h"

namespace onnxc::schedules {

/// One block walks a cache this short sooner than a cluster of them starts.
static constexpr int64_t kShortCache = 512;
/// With this many keys, a block has several steps even in a full cluster.
static constexpr int64_t kLongCache = 2048;
/// A short text has this many keys, which half the warps load in one step.
static constexpr int64_t kFewKeys = 128;

/// From the likeliest best on.
static std::vector<AttentionTiling> tilingsFor(Schedule &s, const Attention &attention) {
  sym::Expr allKeys = s.axes().extent(attention.keys.rows);
  int64_t rows = s.typical(s.axes().extent(attention.queries.rows)), keys = s.typical(allKeys);
  int64_t batch = s.typical(s.axes().extent(attention.batch)) * attention.valueParts,
          multiprocessors = s.target().multiprocessors;
  std::vector<AttentionTiling> tilings;
  auto add = [&](int rowWarps, int keyWarps, int warpKeys, int stages, int cluster = 1) {
    AttentionTiling t = {rowWarps, keyWarps, warpKeys, stages, cluster};
    if (s.facts().canProve(allKeys <= int64_t{t.stepKeys()} * cluster))
      t.stages = 1;
    if (!attention.obstacleTo(s, t))
      tilings.push_back(t);
  };

  // Sizes that usually give few blocks may give many, and get a kernel for each case.
  sym::Expr blocks =
      s.axes().extent(attention.batch) * ceilDiv(s.axes().extent(attention.queries.rows), 64);
  if (rows > AttentionTiling::kWarpRows && s.typical(blocks) < multiprocessors / 2 &&
      !s.facts().expect(blocks < multiprocessors / 2))
    batch = 2 * multiprocessors;

  if (batch * ceilDiv(rows, 64) < multiprocessors / 2 || rows <= AttentionTiling::kWarpRows) {
    if (rows > AttentionTiling::kWarpRows && keys > kFewKeys && keys <= kShortCache &&
        s.facts().hope(allKeys <= kFewKeys))
      keys = kFewKeys;
    int warps = static_cast<int>(powerOfTwoWithin(ceilDiv(keys, 32), 1, 8));
    // A cache grows, and the blocks that a short one does not need leave at once.
    bool grows = !allKeys.constant() && rows <= AttentionTiling::kWarpRows;
    int64_t wanted = !grows                                   ? ceilDiv(keys, int64_t{32} * warps)
                     : s.facts().hope(allKeys <= kShortCache) ? 1
                                                              : 8;
    int64_t room = multiprocessors / (batch * ceilDiv(rows, AttentionTiling::kWarpRows));
    int cluster = static_cast<int>(std::clamp<int64_t>(std::min(wanted, room), 1, 8));
    // A long cache streams through two stages, in as many blocks as fit on the GPU at once.
    if (!grows && rows <= AttentionTiling::kWarpRows && keys >= kLongCache) {
      int64_t most = 2 * multiprocessors / batch;
      int blocks = s.target().hasClusters() ? powerOfTwoWithin(most / 2 + 1, 1, 8) : 1;
      add(1, batch * blocks <= multiprocessors ? 4 : 2, 32, 2, blocks);
    }
    add(1, grows ? 8 : warps, 32, cluster > 1 ? 1 : 2, cluster);
    add(1, std::max(warps / 2, 1), 64, 2);
    add(1, std::max(warps / 2, 1), 32, 2, 2);
    add(1, std::max(warps / 4, 1), 32, 2, 4);
    add(2, warps, 32, 2);
    add(2, std::max(warps / 2, 1), 64, 2);
    add(4, 4, 32, 2);
  }
  if (batch * ceilDiv(rows, 64) < 2 * multiprocessors && keys >= 256) {
    add(4, 1, 128, 2, 2);
    add(4, 2, 64, 3);
    add(4, 2, 128, 2);
    add(4, 1, 128, 2, 3);
    add(4, 1, 64, 3, 3);
    add(8, 2, 64, 3, 2);
    add(8, 1, 128, 3, 3);
  }
  int whole = static_cast<int>(ceilDiv(std::min<int64_t>(keys, 256), 32) * 32);
  // Two warpgroups halve the loads. But with heads of size 128, two blocks of one hide more
  // latency.
  if (keys > kShortCache && batch * ceilDiv(rows, 128) >= multiprocessors * 3 / 2 &&
      attention.featuresOf(s.axes(), attention.keys) != 128)
    add(8, 1, 64, 2);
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
  return tilings;
}

Decision scheduleTensorAttention(Schedule &s) {
  std::optional<Attention> attention = Attention::match(s);
  if (!attention)
    return {s.failure()};
  std::vector<AttentionTiling> tilings = tilingsFor(s, *attention);
  if (tilings.empty())
    return decline("no tiling fits the target");
  attention->tensorize(s, tilings[s.choose(tilings.size())]);
  return accept();
}

} // namespace onnxc::schedules
