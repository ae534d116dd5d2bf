#include "schedules/Footprint.h"

using namespace mlir;

namespace onnxc::schedules {

using Kind = LoopInfo::Kind;

/// More than any GPU has, and small enough to multiply by.
static constexpr int64_t kTooManyElements = int64_t{1} << 24;

SmallVector<sym::Expr> delinearize(const sym::Expr &position, ArrayRef<sym::Expr> extents) {
  SmallVector<sym::Expr> parts(extents.size());
  sym::Expr rest = position;
  for (size_t i = extents.size(); i-- > 0;) {
    parts[i] = i == 0 ? rest : rest % extents[i];
    rest = rest / extents[i];
  }
  return parts;
}

sym::Expr positionOf(const Schedule &s, Loop loop, const Positions &positions) {
  if (const std::optional<sym::Expr> &own = positions[static_cast<unsigned>(loop)])
    return *own;
  const Loops &children = s[loop].children;
  assert(!children.empty() && "a leaf has no position");
  sym::Expr first = positionOf(s, children[0], positions);
  if (s[loop].kind == Kind::Split)
    return first * s.extent(children[1]) + positionOf(s, children[1], positions);
  const Loops &parts = s[children[0]].parents;
  auto extents = llvm::map_to_vector(parts, [&](Loop part) { return s.extent(part); });
  return delinearize(first, extents)[llvm::find(parts, loop) - parts.begin()];
}

sym::Cond validityOf(const Schedule &s, Loop loop, const Positions &positions,
                     const sym::Analyzer &facts, ArrayRef<Loop> padded) {
  const LoopInfo &info = s[loop];
  if (const std::optional<sym::Expr> &own = positions[static_cast<unsigned>(loop)])
    return info.overshoots || llvm::is_contained(padded, loop) ? *own < info.extent : sym::Cond();
  if (info.kind == Kind::Fused) {
    // A part other than the first is a remainder, which stays in range.
    Loop fused = info.children.front();
    bool wraps = s[fused].parents.front() != loop && facts.canProve(info.extent > 0);
    return wraps ? sym::Cond() : validityOf(s, fused, positions, facts, padded);
  }
  sym::Cond inner = validityOf(s, info.children[1], positions, facts, padded);
  // The whole's own test implies its outer part's, unless that has further tails.
  Loop outer = info.children[0];
  sym::Cond whole = info.overshoots ? positionOf(s, loop, positions) < info.extent : sym::Cond();
  bool isImplied = info.overshoots && s[outer].isLeaf();
  return isImplied ? whole && inner
                   : whole && inner && validityOf(s, outer, positions, facts, padded);
}

/// Whether the leaf keeps one value from the fill to the last read.
static bool isFixed(const Schedule &s, Loop leaf, std::optional<Loop> at) {
  if (s[leaf].kind != Kind::Serial)
    return s[leaf].isOnBlocks();
  return s[leaf].isParallel || (at && llvm::find(s.leaves(), leaf) <= llvm::find(s.leaves(), *at));
}

/// One more than the last position that the loop reaches, tails included.
static std::optional<int64_t> lengthOf(const Schedule &s, Loop loop) {
  Positions positions(s.numLoops());
  sym::Analyzer facts = s.facts().analyzer();
  for (Loop leaf : s.leavesOf(loop)) {
    sym::Expr symbol = sym::Expr::symbol(fmt::format("${}", static_cast<unsigned>(leaf)));
    facts.assumeIndex(symbol, s[leaf].width != 0 ? s[leaf].width : max(s.extent(leaf), 1));
    positions[static_cast<unsigned>(leaf)] = symbol;
  }
  std::optional<int64_t> last = facts.range(positionOf(s, loop, positions)).max;
  return last && *last < kTooManyElements ? std::optional(*last + 1) : std::nullopt;
}

Footprint::Footprint(const Schedule &s, const Placement &placement) {
  std::function<void(Loop)> collect = [&](Loop loop) {
    if (llvm::any_of(s.leavesOf(loop), [&](Loop leaf) { return isFixed(s, leaf, placement.at); })) {
      llvm::for_each(s[loop].children, collect);
    } else if (llvm::none_of(sides, [&](const Side &side) { return side.loop == loop; })) {
      sides.push_back({loop, lengthOf(s, loop)});
      axes |= s[loop].axes;
    }
  };
  llvm::for_each(Schedule::loopsOf(s.axes().of(placement.value)), collect);

  // Neighbouring threads should read neighbouring elements of the source.
  SmallVector<MemoryAccess> loads = s.kernel().loadsBehind(placement.value);
  auto source =
      llvm::max_element(loads, [](auto &a, auto &b) { return a.axes.size() < b.axes.size(); });
  if (source != loads.end())
    if (std::optional<unsigned> axis = s.kernel().contiguousAxis(*source))
      std::ranges::stable_partition(
          sides, [&](const Side &side) { return !s[side.loop].axes.contains(*axis); });

  kernel::LoadOp load = Kernel::loadOf(placement.value);
  element = load ? load.getBuffer().getType().getElementType() : placement.value.getType();

  SmallVector<Side *> layout(llvm::make_pointer_range(llvm::reverse(sides)));
  std::ranges::stable_partition(layout, [&](Side *side) { return side->loop == placement.along; });
  for (Side *side : layout) {
    side->stride = numElements;
    int64_t padding = side == layout.front() ? placement.padding : 0;
    numElements = std::min(numElements * (side->length.value_or(kTooManyElements) + padding),
                           kTooManyElements);
  }
}

void Footprint::check(Schedule &s, const Placement &placement) {
  constexpr int64_t kMaxPadding = 1024;
  std::string name = s.kernel().nameOf(placement.value);
  AxisSet inner = s.axes().of(placement.value) & s.axes().inner();
  if (placement.padding < 0 || placement.padding > kMaxPadding) {
    s.fail("the padding must be from 0 to {}", kMaxPadding);
    return;
  }
  if (placement.at) {
    const LoopInfo &at = s[*placement.at];
    if (at.kind != Kind::Serial || at.isParallel)
      s.fail("{} is not a serial inner loop", at.name);
    else if (!inner.intersects(at.axes))
      s.fail("{} does not change in {}", name, at.name);
    else if (llvm::none_of(s.kernel().innerGroups(),
                           [&](AxisSet group) { return group.contains(inner | at.axes); }))
      s.fail("{} has inner axes that are not looped over together with {}", name, at.name);
  }

  if (kernel::isReduction(placement.value.getDefiningOp()))
    s.fail("a reduction stays in registers");
  if (s.failure())
    return;

  Footprint footprint(s, placement);
  // Threads fill the memory in an order of their own, in which they could not reduce together.
  for (Operation *op : Kernel::cone(placement.value))
    if (kernel::isReduction(op) && s.axes().of(op).intersects(footprint.axes | s.axes().inner()))
      s.fail("{} needs {}, a reduction that differs within the block", name,
             s.kernel().nameOf(op->getResult(0)));
  for (const Side &side : footprint.sides)
    if (!side.length)
      s.fail("cannot bound {}, the extent of {}", s.extent(side.loop), s[side.loop].name);
  if (placement.along && llvm::none_of(footprint.sides, [&](const Side &side) {
        return side.loop == placement.along;
      }))
    s.fail("{} is not one of the loops that index {}:{}", s[*placement.along].name, name,
           fmt::join(llvm::map_range(footprint.sides,
                                     [&](const Side &side) { return " " + s[side.loop].name; }),
                     ""));

  auto bytesOf = [](const Footprint &f) { return f.numElements * graph::byteWidth(f.element); };
  int64_t bytes = bytesOf(footprint);
  for (const Placement &earlier : s.placements())
    if (earlier.kind == Placement::Kind::Shared)
      bytes += bytesOf(Footprint(s, earlier));
  if (bytes > s.target().sharedBytesPerBlock)
    s.fail("{} bytes of shared memory are more than {}'s {}", bytes, s.target().name,
           s.target().sharedBytesPerBlock);
}

} // namespace onnxc::schedules
