#include "schedules/tensorcore/Cost.h"

#include <cmath>

using namespace mlir;

namespace onnxc::schedules {

// Fitted to the tuner's timings on an H100, so each stands for more than its name says. Times are
// in microseconds, and rates are for one.
static constexpr double kLoadRate = 136e3, kShallowLoads = 1.02, kLatency = 0.561,
                        kEarlyShare = 0.59;
/// All multiprocessors share the second-level cache.
static constexpr double kCacheRate = 10e6;
static constexpr double kStep = 0.0625, kCopyPack = 0.00418, kRewritePack = 0.0519;
static constexpr double kStart = 0.518, kSplit = 0.284, kSplitRate = 8890;
static constexpr double kResult = 0.021, kSwappedResult = 1.35, kOperation = 0.000249,
                        kByte = 1.25e-5;
static constexpr double kResultsOverlap = 0.362, kAlone = 0.24, kFullSharedMemory = 1.07;
static constexpr double kClusterBlock = 0.244, kWarpgroup = 0.22, kNarrowTile = 0.127;
static constexpr double kUsedBySmallClusters = 0.907, kUsedByLargeClusters = 0.879;
static constexpr double kClockRate = 1750, kRegisters = 65536, kOtherRegisters = 37.3,
                        kReservedShared = 1024;

int64_t sharedBytesForEachOf(int blocks, const Target &target) {
  auto reserved = static_cast<int64_t>(kReservedShared);
  return (target.sharedBytesPerBlock + reserved) / blocks - reserved;
}

double shareUsedBy(int cluster) {
  return cluster <= 2 ? 1 : cluster <= 4 ? kUsedBySmallClusters : kUsedByLargeClusters;
}

CostModel::CostModel(const Schedule &s, const Product &product) : target(s.target()) {
  constexpr double kSlowFunction = 8;
  for (Operation *op : s.kernel().ops())
    if (auto apply = dyn_cast<kernel::ApplyOp>(op))
      operations +=
          apply.getFn() >= ScalarFn::Sqrt && apply.getFn() <= ScalarFn::Sigmoid ? kSlowFunction : 1;
  for (const MemoryAccess &access : s.kernel().accesses()) {
    if (access.axes.contains(product.left.axes | product.right.axes))
      bytes += static_cast<double>(access.elementBytes());
    int64_t elements = std::min(s.typical(s.axes().extent(access.axes)),
                                s.typical(access.buffer.getNumElements()));
    traffic += static_cast<double>(elements * access.elementBytes());
  }
}

double CostModel::microseconds(const matmul::Shape &t, int64_t allBlocks, int64_t allSteps) const {
  auto blocks = static_cast<double>(allBlocks), steps = static_cast<double>(allSteps);
  double results = t.rows * t.columns, threads = t.threads(), groups = threads / 128;
  double shared = static_cast<double>(target.sharedBytesPerBlock) + kReservedShared;
  double room = std::clamp(
      std::floor(std::min(shared / (t.sharedBytes() + kReservedShared),
                          kRegisters / (results * t.depthGroups + threads * kOtherRegisters))),
      1.0, 8.0);
  double each = std::ceil(blocks / (target.multiprocessors * shareUsedBy(t.split))),
         together = std::min(room, each);

  // An instruction waits for the tensor cores or for its operands in shared memory.
  double width = t.swapped ? t.rows / t.rowGroups : t.columns / t.columnGroups;
  double multiply = results / 64 / width * t.taps * t.rowBytes / 32 *
                    std::max(width / 2, 16 + width / 4) / kClockRate;
  double rightBytes = t.taps * t.columns * t.rowBytes,
         stepBytes = (t.rows + t.halo) * t.rowBytes + rightBytes;
  double load = stepBytes / kLoadRate * (1 + kShallowLoads * (128.0 / t.rowBytes - 1));
  // Blocks that fit beside those of the kernel before load their weights while it still runs.
  double early = t.early && room >= 2 && each == 1
                     ? std::min<double>(t.stages, steps) * rightBytes / kLoadRate * kEarlyShare
                     : 0;
  double busy = std::max(steps * multiply, steps * load - early);
  double rewritten = t.left == matmul::Fill::Copy ? 0 : t.rows * t.rowBytes;
  double serial =
      steps * (kStep + (kCopyPack * stepBytes + kRewritePack * rewritten) / 16 / threads);
  double refills = std::max(steps - t.stages, 0.0) * kLatency / std::max(t.stages - 1.5, 0.58);
  double output = results / threads *
                      (kResult * t.depthGroups * (t.swapped ? kSwappedResult : 1) +
                       kOperation * operations / t.split) +
                  results / t.split * bytes * kByte;
  double block = kStart + std::max(busy + serial, refills + kLatency) + output +
                 (t.split > 1 ? kSplit + results * t.depthGroups / kSplitRate : 0);

  double dispatch =
      blocks / target.multiprocessors *
      ((t.split > 1 ? kClusterBlock : 0) + kWarpgroup * groups + kNarrowTile * 32 / t.columns);
  double crowding =
      (room < 2 ? kAlone : 0) + kFullSharedMemory * t.sharedBytes() * together / shared;
  double allLoads = blocks * steps * stepBytes / kCacheRate;
  return dispatch + crowding +
         std::max({each / together * block, kStart + allLoads,
                   kStart + each * (busy + output * kResultsOverlap * std::min(groups / 2, 1.0))});
}

} // namespace onnxc::schedules
