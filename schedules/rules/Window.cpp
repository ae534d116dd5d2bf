// Windows that overlap: pooling, and depthwise and direct convolution. A thread takes a vector of
// channels at several neighbouring positions, and loads each element that they share once.
// Where the kernel also pools patches of its result, a block takes one patch of some channels.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// With fewer threads on a multiprocessor, larger tiles cost more in latency than they save.
constexpr int64_t kEnoughThreads = 512;
constexpr int64_t kMaxResultsPerThread = 16, kMaxPositions = 8;
/// Results times unrolled taps.
constexpr int64_t kMaxUnrolledTerms = 400;
/// Positions share their loads only among unrolled taps, so a long filter's row gets more.
constexpr int64_t kMaxTermsOfRow = 2048;

/// Whether the load moves by `distance` along `axis`, at or next to the middle of `other`. A piece
/// of a concatenation, or a row that repeats, spans less than its loop suggests.
bool spans(const Schedule &s, const MemoryAccess &load, unsigned axis, unsigned other,
           int64_t distance) {
  constexpr int64_t kMaxSamples = 4096;
  sym::Valuation point = s.kernel().typicalSizes();
  for (const std::string &symbol : load.offset.symbols())
    point.try_emplace(symbol, 0);
  auto coordinate = [&](unsigned of) -> int64_t & { return point[s.axes().symbol(of).name()]; };
  for (unsigned each : load.axes.members())
    coordinate(each) = s.typical(Loop(each)) / 2;
  int64_t extent = s.typical(Loop(axis));
  for (int tries = 0; tries < 2; ++tries, --coordinate(other)) {
    std::optional<int64_t> first;
    for (int64_t at = 0; at < extent; at += ceilDiv(extent, kMaxSamples)) {
      coordinate(axis) = at;
      std::optional<int64_t> offset = load.offset.evaluate(point);
      if (!offset || !load.mask.evaluate(point).value_or(true))
        continue;
      if (!first)
        first = offset;
      if (std::abs(*offset - *first) >= distance)
        return true;
    }
  }
  return false;
}

/// The inner axes along which there are several windows, whose results are then reduced.
AxisSet patchAxes(const Schedule &s) {
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  if (reductions.size() < 2)
    return {};
  AxisSet patch = s.axes().of(reductions.front()) & s.axes().inner();
  auto poolsPatch = [&](Operation *op) {
    return isa<kernel::ReduceOp>(op) && s.axes().loopedBy(op) == patch;
  };
  return llvm::all_of(reductions.drop_front(), poolsPatch) ? patch : AxisSet();
}

/// The axis of the results along which windows overlap and that is innermost in the input.
std::optional<unsigned> slidingAxis(const Schedule &s, AxisSet patch) {
  std::optional<unsigned> sliding;
  for (const MemoryAccess &load : s.kernel().accesses()) {
    auto stride = [&](unsigned axis) { return s.kernel().typicalStride(load, axis); };
    auto reaches = [&](unsigned axis, unsigned other) {
      return stride(axis) > 0 && s.typical(Loop(axis)) > stride(other) / stride(axis) &&
             spans(s, load, axis, other, stride(other));
    };
    for (unsigned position : (load.axes & (s.axes().parallel() | patch)).members())
      for (unsigned tap : (load.axes & (s.axes().inner() - patch)).members())
        if (reaches(position, tap) && reaches(tap, position))
          sliding = std::max(sliding.value_or(0), position);
  }
  return sliding;
}

/// A tail would keep positions from sharing loads, so a divisor of the extent is preferred.
int64_t positionsPerThread(Schedule &s, Loop loop, int64_t most) {
  for (int64_t count : {most, most - 1, most + 1, most + 2, most + 3, most - 2, most - 3, most - 4})
    if (count > 1 && 2 * count >= most && count < 2 * most && count <= kMaxPositions &&
        s.facts().canProve(eq(s.extent(loop) % count, 0)))
      return count;
  return s.typical(loop) < 4 * most ? 1 : most;
}

/// Unrolls inner loops from the innermost on, while the code stays small.
void unrollTaps(Schedule &s, AxisSet patch, int64_t results, bool sharesLoads) {
  for (AxisSet group : s.kernel().innerGroups()) {
    int64_t room = kMaxUnrolledTerms / results;
    SmallVector<unsigned> taps = (group - patch).members();
    for (unsigned axis : llvm::reverse(taps)) {
      int64_t extent = s.extent(Loop(axis)).constant().value_or(INT64_MAX);
      bool isLongRow = sharesLoads && axis == taps.back() && extent <= kMaxTermsOfRow / results;
      if (extent > room && !isLongRow) {
        int64_t most = std::min(fullPack(s, axis), powerOfTwoWithin(room / 2, 1, room));
        splitOffVector(s, Loop(axis), packWidth(s, s.extent(Loop(axis)), most));
        break;
      }
      s.unroll(Loop(axis));
      room = std::max<int64_t>(room / std::max<int64_t>(extent, 1), 1);
    }
  }
}

/// A block's threads, for a kernel that pools patches.
struct PatchBlock {
  static constexpr int64_t kUsualThreads = 256, kMostThreads = 512;

  /// There are enough results for each thread to take the most.
  bool isBusy;
  /// Threads along the patch.
  int64_t members = 1;
  /// Threads along the channels. With fewer, a warp waits for the L1 cache.
  int64_t leastLanes = 1;
};

/// Gives each thread several positions, and returns the loop over the threads.
Loop splitPatch(Schedule &s, AxisSet patch, const PatchBlock &block, int64_t width,
                int64_t results) {
  constexpr int64_t kLeastPositions = 4;
  Loops within = Schedule::loopsOf(patch);
  int64_t needed =
      ceilDiv(s.typical(s.axes().extent(patch)) * block.leastLanes, PatchBlock::kMostThreads);
  int64_t most = std::clamp(std::max(results / width, needed), kLeastPositions, kMaxPositions);
  int64_t positions = positionsPerThread(s, within.back(), most);
  if (positions < needed)
    positions = std::max(positions, std::min(most, s.typical(within.back())));
  within.back() = splitOffUnrolled(s, within.back(), positions, "position");
  unrollTaps(s, patch, width * positions, /*sharesLoads=*/positions > 1);
  // Two rows share most of their loads, and halve the block.
  if (block.isBusy && within.size() > 1 && s.typical(within.front()) % 2 == 0 &&
      width * positions <= kMaxResultsPerThread)
    within.front() = splitOffUnrolled(s, within.front(), 2, "row");
  return s.fuse(within, "member");
}

/// The number of threads along the channels that leaves the busiest multiprocessor the least work.
int64_t lanesOf(const Schedule &s, const PatchBlock &block, int64_t patches, int64_t packs,
                int64_t packBytes) {
  auto cost = [&](int64_t lanes) {
    // A tail's masks take registers, and keep each store apart.
    return ceilDiv(patches * ceilDiv(packs, lanes), s.target().multiprocessors) *
           ceilDiv(lanes * block.members, Target::kWarpSize) * (packs % lanes == 0 ? 10 : 11);
  };
  // A multiprocessor needs several blocks, so that one can load while another ends.
  int64_t threads = block.isBusy ? PatchBlock::kUsualThreads : PatchBlock::kMostThreads;
  int64_t best = std::min<int64_t>(
      block.leastLanes, std::bit_floor<uint64_t>(std::max<int64_t>(threads / block.members, 1)));
  int64_t most = std::min(packs, PatchBlock::kUsualThreads / block.members);
  for (int64_t lanes = best - best / 4; lanes <= most; ++lanes)
    if ((lanes * packBytes % kSectorBytes == 0 || lanes == packs) &&
        (cost(lanes) < cost(best) || best * block.members < 2 * Target::kWarpSize))
      best = lanes;
  return best;
}

/// A block holds its patch in registers, so that it is computed once for the store and the pool.
void spreadPatches(Schedule &s, Loops points, AxisSet patch, int64_t width, int64_t results) {
  Loop packs = points.pop_back_val();
  PatchBlock block = {.isBusy = results >= kMaxResultsPerThread};
  block.leastLanes = std::min<int64_t>(s.typical(packs), block.isBusy ? 16 : 8);
  Loop members = splitPatch(s, patch, block, width, results);
  block.members = s.typical(members);

  std::optional<MemoryAccess> input =
      largestLoad(s, [&](const MemoryAccess &load) { return load.axes.intersects(patch); });
  int64_t patches = 1;
  for (Loop loop : points)
    patches *= s.typical(loop);
  int64_t lanes =
      lanesOf(s, block, patches, s.typical(packs), width * (input ? input->elementBytes() : 1));
  auto [share, thread] =
      s.split(packs, s.choose(lanes, {8, 16, 32}), Tail::Guard, "share", "thread");
  points.push_back(share);

  // Neighbouring threads read neighbouring elements, also where the input is stored in planes.
  std::optional<unsigned> contiguous = input ? s.kernel().contiguousAxis(*input) : std::nullopt;
  bool isPlanar = contiguous && s.axes().inner().contains(*contiguous);
  s.reduceAcross(members, isPlanar ? LaunchUnit::ThreadX : LaunchUnit::ThreadY);
  s.bind(thread, isPlanar ? LaunchUnit::ThreadY : LaunchUnit::ThreadX);
  s.bind(s.fuse(points, "block"), LaunchUnit::BlockX);
  if (block.isBusy)
    return;

  // Only the latency counts. So the weights come before the wait, and all other loads together.
  s.occupy(1);
  holdWeights(s, [&](const MemoryAccess &load) { return !load.axes.intersects(patch); });
}

} // namespace

bool readsWindows(const Schedule &s) {
  AxisSet patch = patchAxes(s);
  bool poolsProducts = !patch.empty() && isa<kernel::DotOp>(s.kernel().reductions().front());
  return !s.axes().parallel().empty() && (poolsProducts || slidingAxis(s, patch));
}

Decision scheduleWindow(Schedule &s) {
  if (!readsWindows(s))
    return decline("no input is read in overlapping windows");

  AxisSet patch = patchAxes(s);
  unsigned last = s.axes().parallel().members().back();
  int64_t spare = s.typical(s.axes().extent(s.axes().parallel() | patch)) /
                  (s.target().multiprocessors * kEnoughThreads);
  int64_t results =
      s.choose(std::clamp<int64_t>(spare, 2, kMaxResultsPerThread), {2, 4, 8, 16, 32, 64});
  // A thread holds the weights of each of its channels.
  bool hasManyTaps = s.typical(s.axes().extent(s.axes().inner() - patch)) > 9;
  bool takesTwoRows = !patch.empty() && results >= kMaxResultsPerThread;
  int64_t widest =
      powerOfTwoWithin(results / 2 + 1, 1,
                       std::min<int64_t>(fullPack(s, last), hasManyTaps || takesTwoRows ? 2 : 4));
  int64_t width = packWidth(s, s.extent(Loop(last)),
                            s.choose(widest, {std::min(2 * widest, fullPack(s, last)),
                                              std::max<int64_t>(widest / 2, 1)}));

  Loops points = Schedule::loopsOf(s.axes().parallel());
  points[last] = splitOffVector(s, points[last], width);
  if (!patch.empty()) {
    spreadPatches(s, points, patch, width, results);
    return accept();
  }
  unsigned sliding = slidingAxis(s, patch).value_or(last);
  int64_t positions = 1;
  if (sliding != last || width == 1)
    positions = positionsPerThread(s, points[sliding],
                                   std::clamp<int64_t>(results / width, 1, kMaxPositions));
  points[sliding] = splitOffUnrolled(s, points[sliding], positions, "position");
  unrollTaps(s, patch, width * positions, /*sharesLoads=*/positions > 1);

  Loop threads = s.fuse(points, "points");
  spreadOverGrid(s, threads, std::min<int64_t>(threadsPerBlockFor(s, s.typical(threads)), 128),
                 LaunchUnit::ThreadX);
  return accept();
}

} // namespace onnxc::schedules
