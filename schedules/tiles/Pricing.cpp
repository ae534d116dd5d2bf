#include "schedules/tiles/Pricing.h"

#include "ir/graph/ScalarFns.h"

using namespace mlir;

namespace onnxc::schedules {
using llvm::divideCeilSigned;

static constexpr int kMmaBytes = 32, kGroupThreads = 128;

Counts Counts::of(const Schedule &s, const Coverage &coverage) {
  return {s.typical(coverage.batches), s.typical(coverage.rowTiles), s.typical(coverage.columns),
          s.typical(coverage.steps)};
}

int64_t Counts::tiles(const Tiling &t) const {
  return batches * divideCeilSigned(rowTiles, t.multicast) * t.multicast *
         divideCeilSigned(columns, t.columns);
}

Pricing::Pricing(const Schedule &s, const TileProgram &program) {
  constexpr double kSlowFunction = 8;
  for (Operation *op : Kernel::cone(Kernel::valuesOf(program.epilogue), kernel::isReduction))
    if (auto apply = dyn_cast<kernel::ApplyOp>(op))
      operations += graph::isSpecialFunction(apply.getFn()) ? kSlowFunction : 1;
  operations /= static_cast<double>(program.results.size());
  for (const MemoryAccess &access : s.kernel().accesses()) {
    if (access.axes.contains(program.dimensions.rows | program.dimensions.columns))
      resultBytes += static_cast<double>(access.elementBytes());
    int64_t elements = std::min(s.typical(s.axes().extent(access.axes)),
                                s.typical(access.buffer.getNumElements()));
    traffic += static_cast<double>(elements * access.elementBytes());
  }
}

static int blocksThatFit(const Layout &layout) {
  constexpr int kOtherRegisters = 38, kMostBlocks = 8;
  int registers = std::min(layout.tileRegisters + kOtherRegisters, layout.registerLimit);
  int most = layout.tiling.pipeline == Pipeline::Persistent ? 1
             : layout.movesRegisters                        ? 2
                                     : Target::kRegisters / (layout.threads * registers);
  int blocks = std::clamp(most, 1, kMostBlocks);
  while (blocks > 1 && layout.sharedBytes > layout.target.sharedBytesForEachOf(blocks))
    --blocks;
  return blocks;
}

static void describeLoads(const Layout &layout, cost::Work &work) {
  tile::Math math = layout.program.instruction.math;
  bool usesTma = layout.tiling.usesTma();
  for (auto [number, load, slot] : llvm::enumerate(layout.program.loads, layout.slots)) {
    if (load.isResident())
      continue;
    double bytes = layout.copiedBytes(number);
    bytes /= usesTma && load.hasRows() ? layout.coverage.taps : 1;
    work.copiedBytes += bytes;
    work.rightBytes += load.hasRows() ? 0 : bytes;
    work.earlyBytes += load.isEarly ? bytes : 0;
    work.rowBytes = std::max<double>(work.rowBytes, slot.rowBytes);
    if (load.view != tile::View::Copied || (math == tile::Math::TF32 && !usesTma) ||
        (math == tile::Math::Split && !load.hasRows()))
      work.preparedBytes += bytes;
  }
}

static void describeInstructions(const Layout &layout, cost::Work &work) {
  const TileProgram &program = layout.program;
  const Tiling &t = layout.tiling;
  double products =
      static_cast<double>(program.results.size()) * (t.usesTma() ? 1 : layout.coverage.taps);
  double firstFactors = products * t.firstSize() / Tiling::kSlabRows * t.secondTeams * t.terms *
                        program.elementBytes() / kMmaBytes;
  work.width = t.width();
  work.instructions = firstFactors * program.instruction.passes;
  // Without warpgroup instructions each warp reads the second factor, once for all its slabs.
  double readers = layout.warpgroups ? 1 : static_cast<double>(Tiling::kTeamWarps) / t.slabs();
  work.operandBytes =
      (firstFactors * Tiling::kSlabRows + work.instructions * work.width * readers) * kMmaBytes;
  if (program.squares)
    work.operandBytes += static_cast<double>(t.rows) * t.terms * program.elementBytes();
  if (program.instruction.addsOutside)
    work.addedSums =
        products * t.slabs() * t.width() / 2 * (program.instruction.passes > 1 ? 2 : 1);
  if (program.widens || program.instruction.registers > 0)
    work.madeFactors = products * t.slabs() * t.terms / t.termTeams / 2 *
                       (program.widens ? 1 : program.instruction.passes);
}

cost::Work Pricing::workOf(const Layout &layout, const Counts &counts) const {
  const Tiling &t = layout.tiling;
  int taps = t.usesTma() ? layout.coverage.taps : 1;
  auto real = [](auto number) { return static_cast<double>(number); };
  cost::Work work = {
      .pipeline = real(static_cast<int>(t.pipeline)),
      .tiles = real(counts.tiles(t) * t.split),
      .steps = real(divideCeilSigned(counts.steps, t.split) * taps),
      .stages = real(t.stages),
      .split = real(t.split),
      .multicast = real(t.multicast),
      .groups = real(t.warps()) * Target::kWarpSize / kGroupThreads,
      .termTeams = real(t.termTeams),
      .room = real(blocksThatFit(layout)),
      .sharedShare = real(layout.sharedBytes) / real(layout.target.sharedBytesPerBlock),
      .sums = real(layout.program.results.size()) * t.rows * t.columns,
      .storedResults = real(std::min(t.rows, layout.coverage.loadedRows)) * t.columns / t.split,
      .columns = real(t.columns),
      .swapped = real(t.swapped),
      .chunks = t.usesTma() ? real(t.slabs()) * t.width() / t.split / layout.chunkWidth : 0,
      .chunkWidth = real(t.swapped ? Tiling::kWarpRows : layout.chunkWidth),
      .operations = operations,
      .resultBytes = resultBytes,
      .traffic = traffic,
      .sharers = real(counts.rowTiles)};
  describeLoads(layout, work);
  describeInstructions(layout, work);
  return work;
}

} // namespace onnxc::schedules
