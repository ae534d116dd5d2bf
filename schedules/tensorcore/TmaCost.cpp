// The price of a product through the copy engine.
#include "schedules/tensorcore/Cost.h"

#include <cmath>

namespace onnxc::schedules {

// Fitted to the times of 1,400 tilings of 226 layers on an H200, so each stands for more than its
// name says. Half of those are estimated to within 8%. Times are in microseconds, and rates for
// one.
static constexpr double kStart = 0.187, kBlock = 0.28, kAlone = 0.413, kMulticast = 0.142;
static constexpr double kClockRate = 2220, kLoadRate = 140e3, kShallowLoads = 0.743, kStep = 0.112,
                        kLatency = 0.461;
static constexpr double kSum = 0.0074, kOperation = 0.000743, kChunk = 0.0607, kStoreRate = 51.5e3,
                        kNarrowStores = 0.951, kSplitSum = 0.000191, kFinishOverlap = 0.656;
/// The whole GPU's limits. Under load it is power, and not the clock, that sets the pace.
static constexpr double kFlopRate = 748e6, kCacheRate = 185e6, kMemoryRate = 3.87e6;
/// Besides the fit: in a model, a persistent block cannot load weights while its predecessor runs.
static constexpr double kPersistentStart = 1.17 + 0.3;

/// Limits that are near each other both slow the work down.
static double slowestOf(std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times)
    sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

static double blocksThatFit(const tma::Shape &t, const Target &target) {
  constexpr int kRegisters = 65536, kOtherRegisters = 40;
  int registers = std::min(t.sums() + kOtherRegisters, t.rowGroups == 1 ? 168 : 96);
  int blocks = 1;
  while (!t.persistent && (blocks + 1) * t.threads() * registers <= kRegisters &&
         t.sharedBytes() <= sharedBytesForEachOf(blocks + 1, target))
    ++blocks;
  return blocks;
}

double CostModel::microseconds(const tma::Shape &t, int64_t allTiles, int64_t allSteps) const {
  auto tiles = static_cast<double>(allTiles), steps = static_cast<double>(allSteps);
  double load = tiles / target.multiprocessors, each = std::ceil(load / shareUsedBy(t.split));
  double room = blocksThatFit(t, target), together = std::min(room, each);

  // The instructions' reads and the copies' writes share the bandwidth of shared memory.
  double instructions = t.rows / 64.0 * t.rowBytes / 32, rightBytes = t.rightBytes();
  double stepBytes = static_cast<double>(t.boxRows) * t.rowBytes / t.taps + rightBytes;
  double multiply = std::max(instructions * t.columns / 2,
                             instructions * (16 + t.columns / 4.0) + stepBytes / 128) /
                    kClockRate;
  double copy = stepBytes / kLoadRate * (1 + kShallowLoads * (128.0 / t.rowBytes - 1));
  double early = t.early && room >= 2 && each == 1
                     ? std::min<double>(t.stages, steps) * rightBytes / kLoadRate
                     : 0;
  double busy = slowestOf({steps * multiply, std::max(steps * copy - early, 0.0)});
  double refills = std::max(steps - (t.persistent ? 0 : t.stages), 0.0);
  double product = slowestOf({busy, steps * kStep, refills * kLatency / (t.stages - 1)});

  double store = std::min(t.rows, t.boxRows) * t.ownColumns() * bytes / kStoreRate *
                 (1 + kNarrowStores * 32 / t.chunkColumns()) * std::min(load, 1.0);
  double chunks = static_cast<double>(t.slabs()) * t.ownColumns() / t.chunkColumns();
  double finish = slowestOf(
      {(kSum + kOperation * operations) * t.sums() * t.rowGroups / t.split + kChunk * chunks,
       store});

  double block = product + finish, time = 0;
  if (t.persistent) {
    double round = t.rowGroups == 1 ? slowestOf({product, block / 2, store}) : block;
    time = kPersistentStart + block + (each - 1) * round + (t.multicast - 1) * kMulticast;
  } else {
    block += kLatency + (t.split > 1 ? kSplitSum * t.rows * t.columns * together : 0);
    time =
        slowestOf({std::ceil(each / together) * block, each * (busy + kFinishOverlap * finish)}) +
        kBlock * load + (room < 2 * each ? kAlone : 0);
  }
  double cacheBytes = stepBytes - rightBytes * (1 - 1.0 / t.multicast);
  double power = tiles * steps * (t.rows * rightBytes / kFlopRate + cacheBytes / kCacheRate);
  return kStart + slowestOf({time, power, traffic / kMemoryRate});
}

double CostModel::besideTma(double ofRing) const {
  // Its fence waits for all the copies in flight, which costs more in a model than in a loop.
  constexpr double kFence = 0.4, kLargeSlope = 1.55, kLargeOffset = -2.2;
  return std::max({ofRing + kFence, kLargeSlope * ofRing + kLargeOffset, traffic / kMemoryRate});
}

} // namespace onnxc::schedules
