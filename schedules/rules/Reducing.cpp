#include "schedules/rules/Reducing.h"

#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

/// A block reads this much in about the time that blocks take to meet.
static constexpr int64_t kBytesWorthSplitting = 160 << 10;
static constexpr int64_t kLeastBytesPerSplit = 16 << 10;
static constexpr int64_t kLineBytes = 128;

std::optional<Stream> Stream::of(const Schedule &s) {
  std::optional<MemoryAccess> load = largestLoad(
      s, [&](const MemoryAccess &access) { return access.axes.intersects(s.axes().inner()); });
  if (!load)
    return std::nullopt;
  auto points = [&](AxisSet group) {
    return group.intersects(load->axes) ? s.typical(s.axes().extent(group)) : 0;
  };
  return Stream{*load, std::ranges::max(s.kernel().innerGroups(), {}, points),
                s.kernel().contiguousAxis(*load)};
}

bool Stream::runsAcrossResults(const Schedule &s) const {
  if (!contiguousAxis || !s.axes().parallel().contains(*contiguousAxis))
    return false;
  // A few interleaved rows, as after DepthToSpace, share their sectors. Then the stores decide.
  bool storesRows = llvm::any_of(s.kernel().accesses(), [&](const MemoryAccess &access) {
    return access.isStore() && s.kernel().contiguousAxis(access) == group.members().back();
  });
  return !storesRows ||
         s.typical(s.axes().extent(*contiguousAxis)) * load.elementBytes() >= kSectorBytes / 2;
}

Loop packGroup(Schedule &s, AxisSet group) {
  unsigned last = group.members().back();
  int64_t width = packWidth(s, s.axes().extent(last), fullPack(s, last));
  return splitOffVector(s, s.fuse(Schedule::loopsOf(group), "inner"), width);
}

void shareAmong(Schedule &s, Loop loop, const Team &team) {
  if (team.threads > 1) {
    auto [steps, member] = s.split(loop, team.threads, Tail::Guard, "steps", "member");
    s.reduceAcross(member, team.unit);
    loop = steps;
  }
  if (s.extent(loop).is(1))
    return;
  if (s.facts().canProve(s.extent(loop) <= team.maxSteps))
    s.unroll(loop);
  else
    splitOffUnrolled(s, loop, team.stepsInFlight, "load");
}

void shareOtherGroups(Schedule &s, AxisSet group, const Team &team) {
  for (AxisSet other : s.kernel().innerGroups())
    if (other != group)
      attempt(s, [&](Schedule &trial) { shareAmong(trial, packGroup(trial, other), team); });
}

int64_t threadsAlongRow(int64_t packs, int64_t steps) {
  int64_t threads = ceilDiv(packs, steps);
  if (threads <= Target::kWarpSize)
    return powerOfTwoWithin(threads, 1, Target::kWarpSize);
  return std::min<int64_t>(llvm::alignTo(threads, Target::kWarpSize), Target::kMaxThreadsPerBlock);
}

/// How many blocks should share what one would read alone.
static int64_t splitsFor(const Schedule &s, int64_t blocks, int64_t bytesPerBlock) {
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  if (bytesPerBlock < kBytesWorthSplitting || blocks >= 2 * s.target().multiprocessors)
    return 1;
  return std::min(kBlocksPerMultiprocessor * s.target().multiprocessors / blocks,
                  bytesPerBlock / kLeastBytesPerSplit);
}

/// Gives each of about `splits` blocks a whole number of `quantum` rounds, if that is legal.
static bool splitAmongBlocks(Schedule &s, Loop &loop, int64_t splits, int64_t quantum) {
  if (splits <= 1)
    return false;
  int64_t rounds = ceilDiv(s.typical(loop), splits * quantum) * quantum;
  Loop share = loop;
  if (!attempt(s, [&](Schedule &trial) {
        auto [part, rest] = trial.split(loop, rounds, Tail::Guard, "part", "share");
        trial.reduceAcross(part, LaunchUnit::BlockY);
        share = rest;
      }))
    return false;
  loop = share;
  return true;
}

/// Whether the kernel reads the stream in more than one loop.
static bool isReadAgain(const Schedule &s, const Stream &stream) {
  auto looping = llvm::filter_to_vector(s.kernel().ops(), [&](mlir::Operation *op) {
    return s.axes().loopedBy(op).intersects(stream.group);
  });
  return looping != s.kernel().siblingsOf(looping.front());
}

bool reduceAlongRows(Schedule &s, const Stream &stream, Splitting splitting) {
  constexpr int64_t kMaxElementsPerThread = 32, kLoopingThreads = 256;
  constexpr int64_t kResidentThreads = 1024, kFewRows = 32;
  Loop rows = s.fuse(Schedule::loopsOf(s.axes().parallel()), "row");
  Loop packs = packGroup(s, stream.group);
  int64_t length = s.typical(s.axes().extent(stream.group));
  int64_t width = ceilDiv(length, s.typical(packs));

  int64_t splits = splitsFor(s, s.typical(rows), length * stream.load.elementBytes());
  Team team = {kLoopingThreads, LaunchUnit::ThreadX,
               std::min<int64_t>(kMaxElementsPerThread / width, 16)};
  bool isSplit = splitting == Splitting::IfFaster &&
                 splitAmongBlocks(s, packs, splits, team.threads * team.stepsInFlight);
  if (!isSplit) {
    // While the GPU has room, more threads shorten each one's work.
    int64_t allPacks = s.typical(s.extent(rows) * s.extent(packs));
    int64_t steps = std::clamp<int64_t>(allPacks / (s.target().multiprocessors * kResidentThreads),
                                        1, std::max<int64_t>(team.maxSteps, 1));
    steps = s.choose(steps, {1, 2, 3, 4});
    // A thread that reads less than a sector at a time should have neighbours who use the rest.
    team.threads = std::max(threadsAlongRow(s.typical(packs), steps),
                            powerOfTwoWithin(s.typical(packs) / 2, 1, 8));
    // A few rows may be far longer than is typical, as a decoder's mask is. Spare threads are free.
    if (s.typical(rows) <= kFewRows && !isReadAgain(s, stream) &&
        stream.group == s.axes().inner() &&
        !s.facts().canProve(s.extent(packs) <= kResidentThreads * team.stepsInFlight) &&
        !s.extent(packs).constant())
      team.threads = kResidentThreads / 2;
    bool fits = s.typical(packs) <= team.threads * team.maxSteps;
    if (fits && isReadAgain(s, stream) &&
        !s.facts().canProve(s.extent(packs) <= team.threads * team.maxSteps)) {
      int64_t room =
          powerOfTwoWithin(2 * ceilDiv(s.typical(packs), team.threads), 1, team.maxSteps);
      s.facts().expect(s.axes().extent(stream.group) <= team.threads * room * width);
    }
  }
  shareAmong(s, packs, team);
  shareOtherGroups(s, stream.group, team);

  int64_t block = s.choose(threadsPerBlockFor(s, s.typical(rows) * team.threads), {32, 128, 256});
  spreadOverGrid(s, rows, std::max<int64_t>(block / team.threads, 1), LaunchUnit::ThreadY);
  return isSplit;
}

bool reduceDownColumns(Schedule &s, const Stream &stream, AxisSet parallel, Splitting splitting) {
  constexpr int64_t kUsualThreads = 256, kMostThreads = 512, kSteps = 4, kMaxSteps = 8;
  unsigned across = *stream.contiguousAxis;
  Loops order = Schedule::loopsOf(parallel - AxisSet::of(across));
  order.push_back(Loop(across));
  int64_t width = packWidth(s, s.axes().extent(across), fullPack(s, across));
  Loop packs = splitOffVector(s, s.fuse(order, "column"), width);
  Loop down = s.fuse(Schedule::loopsOf(stream.group), "inner");

  // Narrow blocks are many, but what does not sit in the cache is best read in whole lines.
  int64_t packBytes = width * stream.load.elementBytes(), height = s.typical(down);
  int64_t multiprocessors = s.target().multiprocessors;
  bool isLarge = s.typical(s.extent(packs) * s.extent(down)) * packBytes >
                 multiprocessors * kBytesWorthSplitting;
  int64_t leastColumns = std::max<int64_t>((isLarge ? kLineBytes : kSectorBytes) / packBytes, 1);
  // A column that is read twice, as for a variance, stays in registers if a block can hold it.
  int64_t heldSteps = width > kSteps ? kMaxSteps : 2 * kMaxSteps;
  int64_t holders = powerOfTwoWithin(ceilDiv(height, heldSteps), 1, Target::kMaxThreadsPerBlock);
  bool isHeld = isReadAgain(s, stream) && holders * leastColumns <= kMostThreads;
  int64_t columns =
      powerOfTwoWithin(s.typical(packs) / (4 * multiprocessors), leastColumns,
                       std::max(kUsualThreads / (isHeld ? holders : 1), leastColumns));
  columns = std::min(s.choose(columns, {2, 4, 8, 32}),
                     powerOfTwoWithin(s.typical(packs), 1, kUsualThreads));
  int64_t blocks = ceilDiv(s.typical(packs), columns);

  int64_t splits = splitsFor(s, blocks, height * columns * packBytes);
  bool isSplit = splitting == Splitting::IfFaster &&
                 splitAmongBlocks(s, down, splits, kUsualThreads / columns * kSteps);
  int64_t threads = isSplit || blocks >= 2 * multiprocessors ? kUsualThreads : kMostThreads;
  int64_t rows = powerOfTwoWithin(s.typical(down) / s.choose(kSteps, {1, 16}), 1,
                                  s.choose(threads, {128, 1024}) / columns);
  if (isHeld && holders * columns <= Target::kMaxThreadsPerBlock)
    rows = std::max(rows, holders);
  // Each part of a concat is a load, and all that are in flight take registers.
  int64_t loads = llvm::count_if(s.kernel().accesses(), [&](const MemoryAccess &access) {
    return !access.isStore() && access.axes == stream.load.axes;
  });
  int64_t inFlight = std::clamp<int64_t>(2 * kMaxSteps / loads, 1, kMaxSteps);
  Team team = {rows, LaunchUnit::ThreadY, isHeld && loads <= kSteps ? heldSteps : inFlight,
               inFlight};
  shareAmong(s, down, team);
  shareOtherGroups(s, stream.group, team);
  spreadOverGrid(s, packs, std::max(columns, Target::kWarpSize / rows), LaunchUnit::ThreadX);
  return isSplit;
}

} // namespace onnxc::schedules
