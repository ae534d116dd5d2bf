// Elementwise kernels that read along one axis and write along another. A tile passes through
// shared memory, so that both sides move whole lines.
#include "schedules/rules/Rules.h"
#include "schedules/rules/Sizing.h"

namespace onnxc::schedules {

static constexpr int64_t kBankBytes = 4, kThreads = 256, kManyReaders = 16;
/// An axis this short fits in a thread's registers.
static constexpr int64_t kMaxShortAxis = 8;

/// A thread takes all of the short axis for a vector along the long one, and so moves whole
/// vectors on both sides.
static void transposeInRegisters(Schedule &s, unsigned shortAxis, unsigned longAxis) {
  Loops points = Schedule::loopsOf(s.axes().parallel());
  s.unroll(points[shortAxis]);
  int64_t width = packWidth(s, s.axes().extent(longAxis), fullPack(s, longAxis));
  points[longAxis] = splitOffVector(s, points[longAxis], width);
  llvm::erase(points, Loop(shortAxis));
  Loop threads = s.fuse(points, "points");
  spreadOverGrid(s, threads, threadsPerBlockFor(s, s.typical(threads)), LaunchUnit::ThreadX);
}

Decision scheduleTranspose(Schedule &s) {
  if (!s.kernel().innerGroups().empty())
    return decline("the kernel has inner axes");
  if (s.axes().parallel().size() < 2)
    return decline("the kernel has fewer than two axes");
  unsigned written = s.axes().parallel().members().back();
  auto crosses = [&](const MemoryAccess &access) {
    return !access.isStore() && !access.isIndirect() && access.axes.contains(written) &&
           s.kernel().contiguousAxis(access).value_or(written) != written;
  };
  std::optional<MemoryAccess> source = largestLoad(s, crosses);
  if (!source)
    return decline("no input is contiguous along another axis than the result");
  // Such an input stays in the L1 cache for all its readers.
  if (s.typical(s.axes().extent(s.axes().parallel() - source->axes)) >= kManyReaders)
    return decline("the input that is contiguous along another axis is broadcast");
  unsigned read = *s.kernel().contiguousAxis(*source);
  for (auto [one, other] : {std::pair(read, written), std::pair(written, read)}) {
    if (s.facts().canProve(s.axes().extent(one) <= kMaxShortAxis)) {
      transposeInRegisters(s, one, other);
      return accept();
    }
  }

  bool isLarge =
      s.typical(s.axes().extent(s.axes().parallel())) >= s.target().multiprocessors * 64 * 64;
  int64_t side = isLarge ? 64 : 32;
  int64_t columns = powerOfTwoWithin(s.typical(Loop(written)), 16, side);
  int64_t rows = powerOfTwoWithin(s.typical(Loop(read)), 16, side * side / columns);
  packWidth(s, s.axes().extent(read), fullPack(s, read)); // The guard lets the fill use vectors.
  int64_t width = packWidth(s, s.axes().extent(written), fullPack(s, written));

  Loops blocks = Schedule::loopsOf(s.axes().parallel());
  Loop row, column;
  std::tie(blocks[read], row) = s.split(Loop(read), rows, Tail::Guard, "row_tile", "row");
  std::tie(blocks[written], column) =
      s.split(Loop(written), columns, Tail::Guard, "column_tile", "column");
  s.bind(s.fuse(blocks, "block"), LaunchUnit::BlockX);
  s.bind(splitOffVector(s, column, width), LaunchUnit::ThreadX);
  int64_t rowsPerThread = std::max<int64_t>(rows * columns / width / kThreads, 1);
  s.bind(splitOffUnrolled(s, row, rowsPerThread, "own"), LaunchUnit::ThreadY);

  for (const MemoryAccess &load : s.kernel().accesses())
    if (crosses(load) && s.kernel().contiguousAxis(load) == read)
      s.place({.value = load.result(),
               .kind = Placement::Kind::Shared,
               .padding = ceilDiv(kBankBytes, load.elementBytes())});
  return accept();
}

} // namespace onnxc::schedules
