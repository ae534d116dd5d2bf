// Kernels without inner axes: a thread takes a few vectors of neighbouring results.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

/// With fewer threads than this on a multiprocessor, a thread's own work decides the time.
static constexpr int64_t kFewThreads = 128;
/// With more, they do not all start at once.
static constexpr int64_t kManyThreads = 4096;
/// In bytes: what the L1 cache keeps of one plane.
static constexpr int64_t kCachedPlane = 128 << 10;

/// The bytes of a plane that is gathered from at positions in two dimensions, which may be
/// anywhere; or 0. With too many such loads in flight, a line leaves the L1 cache before its next
/// use.
static int64_t scatteredPlane(const Schedule &s) {
  int64_t most = 0;
  for (const MemoryAccess &access : s.kernel().accesses()) {
    auto load = mlir::dyn_cast<kernel::LoadOp>(access.op);
    if (!load || llvm::count_if(load.getSubscripts(), [&](mlir::Value each) {
                   return s.axes().of(each).contains(s.axes().parallel().members().back());
                 }) < 2)
      continue;
    int64_t bytes = access.elementBytes();
    for (mlir::Value each : load.getSubscripts())
      bytes *= s.typical(each.getDefiningOp<kernel::SubscriptOp>().getExtent());
    most = std::max(most, bytes);
  }
  return most;
}

/// In a gather along the innermost axis, the positions cost more than the elements. So a thread
/// takes several planes that share them, such as the channels of a resized image.
static void sharePositions(Schedule &s, Loops &loops) {
  constexpr int64_t kEnoughThreads = 1024;
  int64_t mostPlanes = scatteredPlane(s) > 0 ? 4 : 8;
  AxisSet gathered;
  for (mlir::Operation *op : s.kernel().ops())
    if (mlir::isa<kernel::SubscriptOp>(op))
      gathered |= s.axes().of(op);
  AxisSet planes = s.axes().parallel() - gathered;
  if (!gathered.contains(s.axes().parallel().members().back()) || planes.empty())
    return;
  unsigned axis = planes.members().back();
  int64_t spare = s.typical(s.axes().extent(s.axes().parallel())) /
                  (s.target().multiprocessors * kEnoughThreads);
  int64_t extent = std::max<int64_t>(s.typical(Loop(axis)), 1);
  int64_t count = ceilDiv(extent, ceilDiv(extent, std::clamp<int64_t>(spare, 1, mostPlanes)));
  loops[axis] = splitOffUnrolled(s, loops[axis], count, "plane");
}

/// A short innermost axis that a load takes apart, as when a window's taps become channels. With
/// all of it in one thread, the parts are constants.
static bool isShortAndDivided(const Schedule &s, unsigned axis) {
  constexpr int64_t kMaxLength = 32, kEnoughThreads = 512;
  const sym::Expr &symbol = s.axes().symbol(axis);
  return s.typical(s.axes().extent(s.axes().parallel() - AxisSet::of(axis))) >=
             s.target().multiprocessors * kEnoughThreads &&
         s.facts().canProve(s.axes().extent(axis) <= kMaxLength) &&
         llvm::any_of(s.kernel().accesses(), [&](const MemoryAccess &access) {
           return (access.offset.substitute({{symbol.name(), symbol + 1}}) - access.offset)
               .uses(symbol.name());
         });
}

Decision scheduleElementwise(Schedule &s) {
  if (!s.kernel().innerGroups().empty())
    return decline("the kernel has inner axes");
  if (s.axes().parallel().empty())
    return decline("the kernel has no axis");

  unsigned last = s.axes().parallel().members().back();
  Loops loops = Schedule::loopsOf(s.axes().parallel());
  if (isShortAndDivided(s, last)) {
    s.unroll(loops.pop_back_val());
    Loop rows = s.fuse(loops, "points");
    spreadOverGrid(s, rows, threadsPerBlockFor(s, s.typical(rows)), LaunchUnit::ThreadX);
    return accept();
  }
  // A scatter stores each element by itself, so neighbours belong in neighbouring threads.
  bool scatters = llvm::any_of(s.kernel().stores(), [&](kernel::StoreOp store) {
    return llvm::any_of(store.getSubscripts(), [&](mlir::Value subscript) {
      return store.getOffset().uses(
          subscript.getDefiningOp<kernel::SubscriptOp>().getSymbol().name());
    });
  });
  int64_t most = scatters ? 1 : fullPack(s, last);
  sharePositions(s, loops);
  if (loops != Schedule::loopsOf(s.axes().parallel())) {
    most = std::min<int64_t>(most, scatteredPlane(s) > kCachedPlane ? 1 : 2);
    // Within one row, a vector's lanes pass the planes' guard together.
    loops.back() = splitOffVector(s, loops.back(), packWidth(s, s.extent(Loop(last)), most));
    Loop packs = s.fuse(loops, "points");
    spreadOverGrid(s, packs, threadsPerBlockFor(s, s.typical(packs)), LaunchUnit::ThreadX);
    return accept();
  }
  Loop points = s.fuse(loops, "points");
  int64_t perMultiprocessor = s.typical(points) / s.target().multiprocessors;
  if (s.extent(points).constant())
    most = powerOfTwoWithin(perMultiprocessor / kFewThreads, std::min<int64_t>(most, 2), most);
  // A vector that crosses rows still serves the operands that are contiguous across them.
  int64_t width = packWidth(s, s.extent(Loop(last)), most);
  if (4 * width <= most)
    width = packWidth(s, s.extent(points), most);

  Loop packs = splitOffVector(s, points, width);
  int64_t steps = perMultiprocessor / width < kManyThreads ? 1 : width == most && width > 1 ? 2 : 4;
  auto [chunk, thread] =
      s.split(packs, threadsPerBlockFor(s, s.typical(packs)), Tail::Guard, "chunk", "thread");
  s.bind(splitOffUnrolled(s, chunk, s.choose(steps, {1, 2, 4}), "step"), LaunchUnit::BlockX);
  s.bind(thread, LaunchUnit::ThreadX);
  return accept();
}

} // namespace onnxc::schedules
