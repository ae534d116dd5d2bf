// A small matrix times a vector whose elements are reductions themselves: a pool's patches, another
// small product, or both, as in squeeze-and-excite. A block computes all of one such vector.
//
// From the innermost reduction out, the threads' two axes take turns. What one reduction leaves
// along an axis is thus where the next one needs it.
#include "schedules/rules/Reducing.h"
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

constexpr int64_t kMostThreads = 768, kMaxSteps = 16;
/// With fewer, a thread gains less than it takes to meet the others.
constexpr int64_t kLeastSteps = 2;

/// The inner axes of each reduction. The first and the last may be empty.
struct Nest {
  AxisSet patches, channels, hidden;
  /// The parallel axes along which the vector changes.
  AxisSet vectors;
};

std::optional<Nest> findNest(const Schedule &s) {
  ArrayRef<Operation *> all = s.kernel().reductions(), products = all;
  Nest nest;
  if (all.size() < 2)
    return std::nullopt;
  for (auto [inner, outer] : llvm::zip(all, all.drop_front()))
    if (!isa<kernel::DotOp>(outer) ||
        (s.axes().of(inner) & s.axes().inner()) != s.axes().loopedBy(outer))
      return std::nullopt;
  if (isa<kernel::ReduceOp>(all.front())) {
    nest.patches = s.axes().loopedBy(all.front());
    products = all.drop_front();
  }
  if (products.size() > 2 || !isa<kernel::DotOp>(products.front()))
    return std::nullopt;
  nest.channels = s.axes().loopedBy(products.front());
  if (products.size() == 2)
    nest.hidden = s.axes().loopedBy(products.back());
  nest.vectors = s.axes().of(all[all.size() - 2]) & s.axes().parallel();
  return nest;
}

} // namespace

Decision scheduleNestedGemv(Schedule &s) {
  std::optional<Nest> nest = findNest(s);
  if (!nest)
    return decline("no product's vector is made of reductions");
  auto size = [&](AxisSet axes) { return s.typical(s.axes().extent(axes)); };

  Loop packs = packGroup(s, nest->channels);
  int64_t lanes = std::min(threadsAlongRow(s.typical(packs), 1), kMostThreads);
  shareAmong(s, packs, {lanes, LaunchUnit::ThreadX, kMaxSteps});

  int64_t wanted = std::max<int64_t>(
      {size(nest->patches) / (2 * kLeastSteps), size(nest->hidden) / kLeastSteps, 1});
  int64_t members = ceilDiv(wanted, ceilDiv(wanted, kMostThreads / lanes));
  // Only whole warps shuffle.
  members = llvm::alignTo(members, ceilDiv(Target::kWarpSize, lanes));
  members = s.choose(members, {2 * members, ceilDiv(members, 2)});
  for (AxisSet axes : {nest->patches, nest->hidden})
    if (!axes.empty())
      shareAmong(s, s.fuse(Schedule::loopsOf(axes), "inner"),
                 {members, LaunchUnit::ThreadY, kMaxSteps});

  Loops blocks = Schedule::loopsOf(nest->vectors);
  AxisSet results = s.axes().parallel() - nest->vectors;
  Loop columns = s.fuse(Schedule::loopsOf(results), "column");
  if (!nest->hidden.empty()) {
    // Blocks repeat the inner product, so only a few vectors get several each.
    std::optional<int64_t> vectors = s.axes().extent(nest->vectors).constant();
    int64_t shares =
        vectors
            ? std::max<int64_t>(s.target().multiprocessors / 2 / std::max<int64_t>(*vectors, 1), 1)
            : 1;
    int64_t most = results.empty() ? 1 : fullPack(s, results.members().back());
    int64_t width = powerOfTwoWithin(ceilDiv(s.typical(columns), lanes * shares), 1, most);
    columns = splitOffVector(s, columns, packWidth(s, s.extent(columns), width));
    auto [share, thread] = s.split(columns, lanes, Tail::Guard, "share", "thread");
    s.bind(thread, LaunchUnit::ThreadX);
    columns = share;
  } else {
    int64_t spare = size(s.axes().parallel()) / s.target().multiprocessors;
    columns = splitOffUnrolled(s, columns, powerOfTwoWithin(spare + 1, 1, 8), "own");
  }
  blocks.push_back(columns);
  s.bind(s.fuse(blocks, "block"), LaunchUnit::BlockX);
  // With registers to spare, all of a thread's loads are in flight together.
  s.occupy(1);

  holdWeights(s, [](const MemoryAccess &) { return true; });
  return accept();
}

} // namespace onnxc::schedules
