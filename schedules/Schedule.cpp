#include "schedules/Schedule.h"

#include "schedules/Footprint.h"

using namespace mlir;

namespace onnxc::schedules {

using Kind = LoopInfo::Kind;

/// Of one value in one thread. Far more than fit in registers; it keeps the code's size in bounds.
static constexpr int64_t kMaxTileElements = 2048;
static constexpr int64_t kMaxVectorWidth = 32;
static constexpr int64_t kMaxFactor = int64_t{1} << 30;

std::string_view nameOf(LaunchUnit unit) {
  constexpr std::string_view kNames[] = {"block.x",  "block.y",  "block.z",
                                         "thread.x", "thread.y", "thread.z"};
  return kNames[static_cast<size_t>(unit)];
}

static bool isReducedAcrossBlocks(const LoopInfo &loop) {
  return !loop.isParallel && loop.isOnBlocks();
}

Schedule::Schedule(const Kernel &kernel, const Target &target, Facts facts)
    : source(&kernel), gpu(target), known(std::move(facts)) {
  for (unsigned axis = 0; axis < axes().size(); ++axis)
    nest.push_back(addLoop(axes().symbol(axis).name().substr(1),
                           {.extent = axes().extent(axis),
                            .axes = AxisSet::of(axis),
                            .isParallel = axes().parallel().contains(axis)}));
}

Loop Schedule::addLoop(std::string_view name, LoopInfo info) {
  info.name = name;
  for (int number = 2; loopNamed(info.name); ++number)
    info.name = fmt::format("{}{}", name, number);
  loops.push_back(std::move(info));
  return Loop(loops.size() - 1);
}

Loops Schedule::loopsOf(AxisSet axes) {
  return llvm::map_to_vector(axes.members(), [](unsigned axis) { return Loop(axis); });
}

std::optional<Loop> Schedule::loopNamed(std::string_view name) const {
  auto found = std::ranges::find(loops, name, &LoopInfo::name);
  return found == loops.end() ? std::nullopt : std::optional(Loop(found - loops.begin()));
}

std::string Schedule::namesOf(ArrayRef<Loop> named) const {
  std::string names;
  for (Loop loop : named)
    names += " " + (*this)[loop].name;
  return names;
}

Loops Schedule::parallelRoots() const {
  Loops roots;
  for (auto [number, info] : llvm::enumerate(loops))
    if (info.isParallel && info.parents.empty())
      roots.push_back(Loop(number));
  return roots;
}

const Placement *Schedule::placementOf(Value value) const {
  auto found = std::ranges::find(placed, value, &Placement::value);
  return found == placed.end() ? nullptr : &*found;
}

Loops Schedule::leavesOf(Loop loop) const {
  if ((*this)[loop].isLeaf())
    return {loop};
  Loops found;
  for (Loop child : (*this)[loop].children)
    found.append(leavesOf(child));
  return found;
}

int64_t Schedule::typical(const sym::Expr &expr) const {
  int64_t usual = source->typical(expr);
  return std::clamp<int64_t>(known.analyzer().range(expr).max.value_or(usual), 1, usual);
}

int64_t Schedule::threads(LaunchUnit unit) const {
  for (const LoopInfo &loop : loops)
    if (loop.isOnThreads() && loop.unit == unit)
      return loop.width;
  return 1;
}

int64_t Schedule::threadsPerBlock() const {
  return threads(LaunchUnit::ThreadX) * threads(LaunchUnit::ThreadY) * threads(LaunchUnit::ThreadZ);
}

bool Schedule::require(const sym::Cond &cond) {
  return !reason && (known.expect(cond) || fail("cannot prove {}", cond));
}

bool Schedule::canChange(ArrayRef<Loop> changed) {
  if (reason)
    return false;
  if (tensorized)
    return fail("no directive can follow tensorize");
  if (!placed.empty())
    return fail("loops cannot change after a value is placed");
  for (Loop loop : changed) {
    const LoopInfo &info = (*this)[loop];
    if (info.kind != Kind::Serial)
      return fail("{} is already {}", info.name,
                  !info.isLeaf()         ? "split or fused"
                  : info.isInRegisters() ? "unrolled"
                                         : "bound");
    if (llvm::count(changed, loop) > 1)
      return fail("{} is named twice", info.name);
  }
  return true;
}

std::pair<Loop, Loop> Schedule::split(Loop loop, int64_t factor, Tail tail, std::string_view outer,
                                      std::string_view inner) {
  if (factor < 1 || factor > kMaxFactor)
    fail("the factor must be from 1 to {}", kMaxFactor);
  if (!canChange(loop))
    return {loop, loop};
  sym::Cond divides = eq(extent(loop) % factor, 0);
  if (tail == Tail::Exact && !known.expect(divides)) {
    if (extent(loop).constant())
      fail("{} does not divide {}, the extent of {}", factor, extent(loop), (*this)[loop].name);
    else
      fail("cannot prove {}", divides);
    return {loop, loop};
  }
  bool isExact = tail == Tail::Exact || known.canProve(divides);
  LoopInfo part = {
      .axes = (*this)[loop].axes, .isParallel = (*this)[loop].isParallel, .parents = {loop}};
  part.extent =
      known.analyzer().simplify(isExact ? extent(loop) / factor : ceilDiv(extent(loop), factor));
  Loops parts = {addLoop(outer, part)};
  part.extent = factor;
  parts.push_back(addLoop(inner, part));

  LoopInfo &whole = edit(loop);
  whole.kind = Kind::Split;
  whole.children = parts;
  whole.overshoots = !isExact;
  nest.insert(nest.erase(llvm::find(nest, loop)), parts.begin(), parts.end());
  lines.push_back(fmt::format("split {} {} {} ->{}", whole.name, factor,
                              tail == Tail::Exact ? "exact" : "guard", namesOf(parts)));
  return {parts[0], parts[1]};
}

Loop Schedule::fuse(ArrayRef<Loop> parts, std::string_view name) {
  LoopInfo fused = {.extent = 1, .parents = Loops(parts)};
  for (Loop part : parts) {
    fused.extent = fused.extent * extent(part);
    fused.axes |= (*this)[part].axes;
    fused.isParallel = (*this)[parts.front()].isParallel;
    if ((*this)[part].isParallel != fused.isParallel)
      fail("a parallel loop cannot be fused with an inner one");
  }
  auto isTogether = [&](AxisSet group) { return group.contains(fused.axes); };
  if (!fused.isParallel && parts.size() > 1 && llvm::none_of(source->innerGroups(), isTogether))
    fail("some reduction or store loops over only a part of{}", namesOf(parts));
  if (parts.size() == 1)
    return parts.front();
  if (!canChange(parts))
    return parts.empty() ? addLoop(name, fused) : parts.front();

  Loop result = addLoop(name, fused);
  nest.insert(parts.empty() ? nest.begin() : llvm::find(nest, parts.front()), result);
  for (Loop part : parts) {
    edit(part).kind = Kind::Fused;
    edit(part).children = {result};
    llvm::erase(nest, part);
  }
  lines.push_back(fmt::format("fuse{} ->{}", namesOf(parts), namesOf(result)));
  return result;
}

Schedule &Schedule::reorder(ArrayRef<Loop> order) {
  if (!canChange(order))
    return *this;
  if (!llvm::all_equal(
          llvm::map_range(order, [&](Loop loop) { return (*this)[loop].isParallel; }))) {
    fail("parallel loops stay outside inner ones; unroll one to bring it inside");
    return *this;
  }
  const Loop *next = order.begin();
  for (Loop &loop : nest)
    if (llvm::is_contained(order, loop))
      loop = *next++;
  lines.push_back("reorder" + namesOf(order));
  return *this;
}

/// Gives the loop as many rounds as it can ever have.
bool Schedule::fixWidth(Loop loop, int64_t limit) {
  LoopInfo &info = edit(loop);
  std::optional<int64_t> most = known.analyzer().range(info.extent).max;
  if (!most || *most > limit)
    return info.extent.constant()
               ? fail("{} has {} rounds, and at most {} fit", info.name, info.extent, limit)
               : fail("cannot prove {}", info.extent <= limit);
  info.width = std::max<int64_t>(*most, 1);
  info.overshoots = !known.canProve(eq(info.extent, info.width));
  return true;
}

bool Schedule::keepInRegisters(Loop loop, Kind kind) {
  // The largest tile is that of some op which has this loop, together with all its other loops.
  int64_t largest = 1;
  for (Operation *op : source->ops()) {
    AxisSet around = axes().parallel() | axes().of(op) | axes().loopedBy(op);
    int64_t elements = 1;
    for (const LoopInfo &other : loops)
      if (other.isInRegisters() && (other.isParallel || around.contains(other.axes)))
        elements *= other.width;
    if (around.contains((*this)[loop].axes))
      largest = std::max(largest, elements);
  }
  if (!fixWidth(loop, kMaxTileElements / largest))
    return false;
  edit(loop).kind = kind;
  return true;
}

Schedule &Schedule::unroll(Loop loop) {
  if (canChange(loop) && keepInRegisters(loop, Kind::Unrolled))
    lines.push_back("unroll" + namesOf(loop));
  return *this;
}

bool Schedule::keepsTogether(Loop loop, int64_t width) const {
  const LoopInfo &info = (*this)[loop];
  if (!known.canProve(eq(info.extent % width, 0)))
    return false;
  if (info.parents.size() == 1) {
    Loop whole = info.parents.front();
    return (*this)[whole].children.back() == loop && keepsTogether(whole, width);
  }
  // A run may cross from one round of a fused part to the next, so no part may have a tail.
  std::function<bool(Loop)> hasNoTail = [&](Loop part) {
    return !(*this)[part].overshoots && llvm::all_of((*this)[part].parents, hasNoTail);
  };
  return llvm::all_of(info.parents, hasNoTail);
}

Schedule &Schedule::vectorize(Loop loop) {
  if (!canChange(loop))
    return *this;
  int64_t width = extent(loop).constant().value_or(0);
  if (width > kMaxVectorWidth || !llvm::isPowerOf2_64(width))
    fail("a vector has 1, 2, 4, 8, 16 or 32 lanes, and {} has {}", (*this)[loop].name,
         extent(loop));
  else if (!keepsTogether(loop, width))
    fail("{} is not the innermost part of an exact split", (*this)[loop].name);
  else if (keepInRegisters(loop, Kind::Vector))
    lines.push_back("vectorize" + namesOf(loop));
  return *this;
}

/// Loops may take the same threads in turn, but not one inside the other. Every store is inside the
/// parallel loops.
bool Schedule::canShareUnit(Loop loop, Loop other) {
  const LoopInfo &a = (*this)[loop], &b = (*this)[other];
  auto hasBoth = [&](Operation *op) {
    AxisSet around = axes().of(op) | axes().loopedBy(op);
    if (isa<kernel::StoreOp>(op))
      around |= axes().parallel();
    return around.intersects(a.axes) && around.intersects(b.axes);
  };
  bool blocksMeet = llvm::any_of(loops, isReducedAcrossBlocks);
  if ((a.isParallel && b.isParallel) || ((a.isParallel || b.isParallel) && blocksMeet) ||
      a.axes.empty() || b.axes.empty() || b.isOnBlocks() || llvm::any_of(source->ops(), hasBoth))
    return fail("{} already runs {}", nameOf(b.unit), b.name);
  return a.width == b.width ||
         fail("{} has {} threads, and {} needs {}", nameOf(b.unit), b.width, a.name, a.width);
}

bool Schedule::assignUnit(Loop loop, LaunchUnit unit) {
  if (unit >= LaunchUnit::ThreadX) {
    int64_t room = Target::kMaxThreadsPerBlock / (threadsPerBlock() / threads(unit));
    if (!fixWidth(loop, unit == LaunchUnit::ThreadZ ? std::min(room, Target::kMaxBlockZ) : room))
      return false;
  } else if (unit != LaunchUnit::BlockX && !known.expect(extent(loop) <= Target::kMaxGridYZ)) {
    return fail("cannot prove that {} is at most {}, as {} needs", extent(loop), Target::kMaxGridYZ,
                nameOf(unit));
  }
  for (Loop other : nest)
    if ((*this)[other].kind == Kind::Bound && (*this)[other].unit == unit &&
        !canShareUnit(loop, other))
      return false;
  edit(loop).kind = Kind::Bound;
  edit(loop).unit = unit;
  return true;
}

Schedule &Schedule::bind(Loop loop, LaunchUnit unit) {
  if (!(*this)[loop].isParallel)
    fail("{0} is an inner loop: write `reduce {0} across {1}`", (*this)[loop].name, nameOf(unit));
  if (canChange(loop) && assignUnit(loop, unit))
    lines.push_back(fmt::format("bind{} {}", namesOf(loop), nameOf(unit)));
  return *this;
}

std::optional<std::string> Schedule::obstacleToBlocks(AxisSet inner) const {
  // Each block stores its own part of what waits for no reduction.
  SmallVector<Operation *> users = llvm::filter_to_vector(source->ops(), [&](Operation *op) {
    return axes().loopedBy(op).intersects(inner) &&
           !(isa<kernel::StoreOp>(op) &&
             llvm::none_of(Kernel::cone(op->getOperands()), kernel::isReduction));
  });
  std::string names = namesOf(loopsOf(inner));
  if (users.empty() || !llvm::all_of(users, llvm::IsaPred<kernel::ReduceOp, kernel::DotOp>))
    return fmt::format("only kernel.reduce and kernel.dot can loop over{} across blocks", names);
  if (users != source->siblingsOf(users.front()) ||
      axes().of(users.front()).intersects(axes().inner()))
    return fmt::format("the reductions over{} do not share one outermost loop", names);
  if (!llvm::all_equal(
          llvm::map_range(users, [](Operation *op) { return op->getResult(0).getType(); })))
    return fmt::format("the reductions over{} differ in type", names);
  return std::nullopt;
}

/// Only the last block to finish goes on, so blocks can meet just once.
bool Schedule::canReduceAcrossBlocks(Loop loop) {
  if (llvm::any_of(loops, isReducedAcrossBlocks))
    return fail("only one loop can be reduced across blocks");
  for (const LoopInfo &a : loops)
    for (const LoopInfo &b : loops)
      if (a.isOnThreads() && b.isOnThreads() && a.unit == b.unit && a.isParallel && !b.isParallel)
        return fail("blocks cannot meet while {} runs both {} and {}", nameOf(a.unit), a.name,
                    b.name);
  if (std::optional<std::string> obstacle = obstacleToBlocks((*this)[loop].axes))
    return fail("{}", *obstacle);
  return require(extent(loop) >= 1);
}

Schedule &Schedule::reduceAcross(Loop loop, LaunchUnit unit) {
  if ((*this)[loop].isParallel)
    fail("{0} is a parallel loop: write `bind {0} {1}`", (*this)[loop].name, nameOf(unit));
  if (canChange(loop) && (unit >= LaunchUnit::ThreadX || canReduceAcrossBlocks(loop)) &&
      assignUnit(loop, unit))
    lines.push_back(fmt::format("reduce{} across {}", namesOf(loop), nameOf(unit)));
  return *this;
}

Schedule &Schedule::place(const Placement &placement) {
  if (tensorized)
    fail("no directive can follow tensorize");
  std::string name = source->nameOf(placement.value), line = "place " + name;
  if (placementOf(placement.value))
    fail("{} is already placed", name);
  if (!llvm::is_contained(source->ops(), placement.value.getDefiningOp()))
    fail("no store needs {}", name);
  if (reason)
    return *this;

  switch (placement.kind) {
  case Placement::Kind::Inline:
    if (kernel::isReduction(placement.value.getDefiningOp()))
      fail("a reduction cannot be inline");
    line += " inline";
    break;
  case Placement::Kind::Registers:
    for (Loop leaf : nest)
      if (const LoopInfo &info = (*this)[leaf]; !info.isParallel && info.kind == Kind::Serial &&
                                                !info.extent.is(1) &&
                                                info.axes.intersects(axes().of(placement.value)))
        fail("{} changes in the serial loop {}, so registers cannot hold it", name, info.name);
    line += " registers";
    break;
  case Placement::Kind::Shared:
    Footprint::check(*this, placement);
    line += " shared" + (placement.at ? " at" + namesOf(*placement.at) : "") +
            (placement.along ? " along" + namesOf(*placement.along) : "") +
            (placement.padding != 0 ? fmt::format(" pad {}", placement.padding) : "");
    break;
  }
  if (!reason) {
    placed.push_back(placement);
    lines.push_back(line);
  }
  return *this;
}

Schedule &Schedule::occupy(int64_t blocks) {
  constexpr int64_t kMaxResidentBlocks = 16;
  if (blocks < 1 || blocks > kMaxResidentBlocks)
    fail("a multiprocessor holds from 1 to {} blocks", kMaxResidentBlocks);
  if (tensorized)
    fail("no directive can follow tensorize");
  if (!reason) {
    minBlocks = blocks;
    lines.push_back(fmt::format("occupy {}", blocks));
  }
  return *this;
}

size_t Schedule::choose(size_t count) {
  size_t call = offered.size();
  offered.push_back(count);
  return call < dictated.size() ? std::min(dictated[call], count - 1) : 0;
}

int64_t Schedule::choose(int64_t usual, llvm::ArrayRef<int64_t> others) {
  llvm::SmallSetVector<int64_t, 8> values;
  values.insert(usual);
  values.insert_range(others);
  return values[choose(values.size())];
}

Schedule &Schedule::tensorize(std::shared_ptr<const Intrinsic> intrinsic) {
  if (!lines.empty())
    fail("tensorize must be the only directive");
  if (!reason) {
    lines.push_back("tensorize " + intrinsic->text());
    tensorized = std::move(intrinsic);
  }
  return *this;
}

} // namespace onnxc::schedules
