#include "ir/target/Cost.h"

#include <algorithm>
#include <cmath>

namespace onnxc::cost {
namespace {

/// The constants were fitted on this GPU. Others differ by the ratios of their rates.
constexpr Target::Rates kFitted = {1755, 256, 4096, 4096, 3180};
/// What shared memory gives in a cycle.
constexpr double kSharedBytes = 128;

/// Limits that are near each other both slow the work down.
double slowestOf(std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times)
    sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

class Model {
public:
  Model(const Work &work, const Target &target, const Constants &constants)
      : w(work), c(constants), target(target), load(w.tiles / target.multiprocessors),
        // A cluster must fit in one group of multiprocessors, which leaves some of them out.
        each(std::ceil(load / (w.split <= 2   ? 1
                               : w.split <= 4 ? 0.907
                                              : 0.879))),
        together(std::min(w.room, each)),
        bandwidth(target.rates.gigabytesPerSecond / kFitted.gigabytesPerSecond),
        memory(w.traffic / (c.memoryRate * bandwidth)) {}

  double onRing() const {
    double threads = w.groups * 128;
    double multiply =
        std::max(tensorCycles(), w.operandBytes / kSharedBytes) / c.ringClockRate + arithmetic();
    double copy = w.copiedBytes / c.ringLoadRate * (1 + c.ringShallowLoads * shallowness());
    double busy = std::max(w.steps * multiply,
                           w.steps * copy - earlyBytes() / c.ringLoadRate * c.ringEarlyShare);
    double serial =
        w.steps *
        (c.ringStep + stall() +
         (c.ringCopyPack * w.copiedBytes + c.ringPreparePack * w.preparedBytes) / 16 / threads);
    double refills =
        std::max(w.steps - w.stages, 0.0) * c.ringLatency / std::max(w.stages - 1.5, 0.58);
    double output = w.sums / threads *
                        (c.ringResult * w.termTeams * (w.swapped > 0 ? c.ringSwappedResult : 1) +
                         c.ringOperation * w.operations / w.split) +
                    w.sums / w.split * w.resultBytes * c.ringByte;
    double block = c.ringStart + std::max(busy + serial, refills + c.ringLatency) + output +
                   (w.split > 1 ? c.ringSplit + w.sums * w.termTeams / c.ringSplitRate : 0);

    double dispatch = load * ((w.split > 1 ? c.ringClusterBlock : 0) + c.ringWarpgroup * w.groups +
                              c.ringNarrowTile * 32 / w.columns);
    double crowding =
        (w.room < 2 ? c.ringAlone : 0) + c.ringFullSharedMemory * w.sharedShare * together;
    double overlapped = each * (busy + output * c.ringResultsOverlap * std::min(w.groups / 2, 1.0));
    double slowdown = kFitted.megahertz / target.rates.megahertz;
    double allLoads = w.tiles * w.steps * w.copiedBytes / (c.ringCacheRate * bandwidth);
    double time = dispatch + crowding +
                  std::max({each / together * block * slowdown, c.ringStart + allLoads,
                            c.ringStart + overlapped * slowdown});
    // Before warpgroup instructions, a fence waits for all the copies in flight.
    if (target.hasWarpgroupMma())
      time = std::max(time + c.ringFence, c.ringLargeSlope * time - c.ringLargeOffset);
    // Between its steps, a block has too few copies in flight to keep the memory busy.
    double streaming = w.steps > 1 ? memory / c.ringMemoryShare : memory;
    // Tilings that the memory limits alike keep their order.
    return std::max(time, streaming + time * 1e-3);
  }

  double onTma() const {
    bool isPersistent = w.pipeline > 1;
    // The instructions' reads and all writes share the bandwidth of shared memory.
    double sharedBytes = w.operandBytes + w.copiedBytes + 3 * w.preparedBytes;
    double multiply =
        std::max(tensorCycles(), sharedBytes / kSharedBytes) / c.tmaClockRate + arithmetic();
    double copy = w.copiedBytes / c.tmaLoadRate * (1 + c.tmaShallowLoads * shallowness());
    double busy = slowestOf(
        {w.steps * multiply, std::max(w.steps * copy - earlyBytes() / c.tmaLoadRate, 0.0)});
    double refills = std::max(w.steps - (isPersistent ? 0 : w.stages), 0.0);
    double serial = stall() > 0 ? stall() + multiply / w.groups : c.tmaStep;
    double product = slowestOf({busy, w.steps * serial, refills * c.tmaLatency / (w.stages - 1),
                                w.steps * w.preparedBytes / c.tmaPrepareRate});

    double store = w.storedResults * w.resultBytes / c.tmaStoreRate *
                   (1 + c.tmaNarrowStores * 32 / w.chunkWidth) * std::min(load, 1.0);
    double perSum =
        c.tmaSum * (w.swapped > 0 ? c.tmaSwappedSum : 1) + c.tmaOperation * w.operations;
    double finish = slowestOf({perSum * w.sums / 128 / w.split + c.tmaChunk * w.chunks, store});

    double block = product + finish, time = 0;
    if (isPersistent) {
      double round = w.groups == 1 ? slowestOf({product, block / 2, store}) : block;
      time = c.tmaPersistentStart + block + (each - 1) * round + (w.multicast - 1) * c.tmaMulticast;
    } else {
      block += c.tmaLatency + (w.split > 1 ? c.tmaSplitSum * w.sums * together : 0);
      time = slowestOf({std::ceil(each / together) * block,
                        each * (busy + c.tmaFinishOverlap * finish)}) +
             c.tmaBlock * load + (w.room < 2 * each ? c.tmaAlone : 0);
    }
    // Under load it is power, and not the clock, that sets the pace.
    double cacheBytes = w.copiedBytes - w.rightBytes * (1 - 1 / w.multicast);
    double power = w.tiles * w.steps *
                   (w.instructions * w.width / c.tmaInstructionRate + cacheBytes / c.tmaCacheRate);
    // The L2 cache serves the readers of one line in turn.
    double turns = w.sharers / w.multicast * c.tmaSharedLine;
    return c.tmaStart + slowestOf({time, power, memory, turns});
  }

private:
  double tensorCycles() const {
    return w.instructions * w.width / 2 * kFitted.tensor / target.rates.tensor;
  }
  double shallowness() const { return 128 / w.rowBytes - 1; }
  /// Blocks that fit beside those of the kernel before load their weights while it still runs.
  double earlyBytes() const {
    return w.room >= 2 && each == 1 ? std::min(w.stages, w.steps) * w.earlyBytes : 0;
  }
  /// What a step's work on the ordinary cores takes from the tensor cores, with all warps at it.
  double arithmetic() const {
    return w.groups * (w.addedSums > 0 ? c.issueSum * w.addedSums + c.issuePiece * w.madeFactors
                                       : c.issueFactor * w.madeFactors);
  }
  /// For which a warpgroup leaves the tensor cores to others in a step.
  double stall() const {
    double work =
        c.addSum * w.addedSums + (w.addedSums > 0 ? c.makePiece : c.makeFactor) * w.madeFactors;
    return work > 0 ? c.drain + work : 0;
  }

  const Work &w;
  const Constants &c;
  const Target &target;
  /// Tiles for each multiprocessor: on average, at most, and at once.
  double load, each, together;
  double bandwidth, memory;
};

} // namespace

double microseconds(const Work &work, const Target &target, const Constants &constants) {
  Model model(work, target, constants);
  return work.pipeline > 0 ? model.onTma() : model.onRing();
}

bool splitsF32Faster(const Target &target) {
  // TF32 has half of f16's rate, and splitting and adding cost about a third more.
  constexpr double kSlowdown = 2 * 3 * 4 / 3.0;
  return target.hasTf32() && target.rates.tensor / kSlowdown > target.rates.ordinary;
}

/// In operations of a multiprocessor in a cycle.
static double rateOf(Layer layer, Arithmetic arithmetic, Runner runner, const Target &target,
                     const Constants &c) {
  const Target::Rates &rates = target.rates;
  auto ofLayer = [&](double matmul, double convolution, double attention) {
    return layer == Layer::Matmul ? matmul : layer == Layer::Convolution ? convolution : attention;
  };
  double width = arithmetic == Arithmetic::Narrow ? 1 : 2;
  if (runner == Runner::Library)
    return arithmetic == Arithmetic::F32
               ? rates.ordinary * c.libraryOrdinaryShare
               : rates.libraryTensor / width *
                     ofLayer(c.libraryMatmulShare, c.libraryConvolutionShare,
                             c.libraryAttentionShare);
  double share = target.hasWarpgroupMma()
                     ? ofLayer(c.matmulShare, c.convolutionShare, c.attentionShare)
                     : ofLayer(c.warpMatmulShare, c.warpConvolutionShare, c.warpAttentionShare);
  double rate =
      arithmetic != Arithmetic::F32 ? rates.tensor / width * share
      : splitsF32Faster(target)
          ? rates.tensor / width * (target.hasWarpgroupMma() ? c.splitShare : c.warpSplitShare)
          : rates.ordinary * c.ordinaryShare;
  return runner == Runner::Gathering ? rate / 2 : rate;
}

Pace paceOf(Layer layer, Arithmetic arithmetic, Runner runner, const Target &target,
            const Constants &c) {
  // Only a generated kernel can start while the one before it still runs.
  bool startsEarly = runner != Runner::Library && target.hasDependentLaunch();
  double operations = rateOf(layer, arithmetic, runner, target, c) * target.multiprocessors *
                      target.rates.megahertz;
  return {startsEarly ? c.earlyStart : c.lateStart, 2 / operations,
          c.memoryShare * 1e-3 / target.rates.gigabytesPerSecond};
}

} // namespace onnxc::cost
