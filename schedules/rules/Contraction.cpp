// Matrix products and convolutions without tensor cores. A block brings tiles of both factors into
// shared memory, and each thread multiplies a few rows of one by a few columns of the other.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

using namespace mlir;

namespace onnxc::schedules {
namespace {

/// With fewer rows, columns or terms, most of a tile would be padding.
constexpr int64_t kLeastExtent = 12;
constexpr int64_t kThreadsPerSide = 16, kDepth = 16;
/// Four f32 are one access to shared memory.
constexpr int64_t kRun = 4;

/// One factor, and the parallel axes that only it depends on.
struct Side {
  Value factor;
  AxisSet axes;
  int64_t tileSize;
  Loop tiles, tile;

  void divide(Schedule &s, std::string_view name, LaunchUnit unit) {
    std::tie(tiles, tile) = s.split(s.fuse(Schedule::loopsOf(axes), name), tileSize, Tail::Guard,
                                    fmt::format("{}_tile", name), fmt::format("{}_in", name));
    int64_t width = std::min(kRun, tileSize / kThreadsPerSide);
    auto [runs, lane] = s.split(tile, width, Tail::Exact, "runs", "lane");
    s.keepsTogether(lane, width) ? s.vectorize(lane) : s.unroll(lane);
    auto [repeat, thread] = s.split(runs, kThreadsPerSide, Tail::Exact, "repeat", "thread");
    s.unroll(repeat).bind(thread, unit);
  }
};

} // namespace

Decision scheduleContraction(Schedule &s) {
  ArrayRef<Operation *> reductions = s.kernel().reductions();
  if (reductions.empty() || !llvm::all_of(reductions, llvm::IsaPred<kernel::DotOp>))
    return decline("the kernel's reductions are not kernel.dots");
  auto dot = cast<kernel::DotOp>(reductions.front());
  // A gated unit has two, which share their left factor.
  for (Operation *other : reductions.drop_front())
    if (other->getOperand(0) != dot.getLhs() ||
        s.axes().of(other->getOperand(1)) != s.axes().of(dot.getRhs()))
      return decline("the kernel's products do not share their left factor");
  AxisSet terms = s.axes().loopedBy(dot), lhs = s.axes().of(dot.getLhs()),
          rhs = s.axes().of(dot.getRhs());
  if (s.kernel().innerGroups().size() != 1 || !lhs.intersects(terms) || !rhs.intersects(terms))
    return decline("the factors do not both run over the kernel's inner axes");
  Side rows = {dot.getLhs(), lhs - rhs - terms}, columns = {dot.getRhs(), rhs - lhs - terms};
  for (AxisSet axes : {rows.axes, columns.axes, terms})
    if (sym::Expr extent = s.axes().extent(axes); s.typical(extent) < kLeastExtent)
      return decline("a side of the product is {}, too short for a tile", extent);
  if (rows.axes.contains(s.axes().parallel().members().back()))
    std::swap(rows, columns);

  // The largest tiles that still give every multiprocessor work.
  AxisSet batch = s.axes().parallel() - rows.axes - columns.axes;
  for (int64_t size : {128, 64, 32}) {
    int64_t blocks = s.typical(s.axes().extent(batch));
    for (Side *side : {&rows, &columns}) {
      int64_t extent = s.typical(s.axes().extent(side->axes));
      side->tileSize = powerOfTwoWithin(extent, kThreadsPerSide, size);
      blocks = std::min<int64_t>(blocks, INT16_MAX) * ceilDiv(extent, side->tileSize);
    }
    if (blocks >= s.target().multiprocessors &&
        (size < 128 || (!dot.getType().isF64() && reductions.size() == 1)))
      break;
  }

  rows.divide(s, "row", LaunchUnit::ThreadY);
  columns.divide(s, "column", LaunchUnit::ThreadX);
  Loops blocks = Schedule::loopsOf(batch);
  blocks.append({rows.tiles, columns.tiles});
  s.bind(s.fuse(blocks, "block"), LaunchUnit::BlockX);
  auto [slab, term] =
      s.split(s.fuse(Schedule::loopsOf(terms), "terms"), kDepth, Tail::Guard, "slab", "term");
  s.unroll(term).occupy(2);
  for (const Side &side : {rows, columns})
    s.place({side.factor, Placement::Kind::Shared, slab, side.tile, /*padding=*/kRun});
  for (Operation *other : reductions.drop_front())
    s.place({other->getOperand(1), Placement::Kind::Shared, slab,
             (rows.factor == dot.getRhs() ? rows : columns).tile, /*padding=*/kRun});
  return accept();
}

} // namespace onnxc::schedules
