#include "compiler/program/Neighbours.h"

#include "passes/fusion/EarlyReads.h"

using namespace mlir;

namespace onnxc {
namespace {
using schedules::Pattern;

/// A step that moves more bytes keeps the memory busy by itself, and its start hardly counts.
constexpr int64_t kMostTraffic = 16 << 20;
/// Fewer bytes come in the time that their kernel takes to start, and more do not stay in the
/// cache.
constexpr int64_t kLeastPrefetch = 32 << 10, kMostPrefetch = 12 << 20;
/// A model with fewer weights finds them in the cache from its run before. One with more than the
/// second finds hardly any.
constexpr int64_t kCachedWeights = 8 << 20, kUncachedWeights = 64 << 20;
/// A GEMV with a matrix this large is bound by the memory, and not by its latency.
constexpr int64_t kStreamedMatrix = 4 << 20;
/// What the memory brings during a short kernel, such as a decoder's attention; and during a GEMV
/// whose own matrix is in the cache. A GEMV's first blocks ask for about as much as the first.
constexpr int64_t kBridgingPrefetch = 8 << 20, kIdlePrefetch = 4 << 20;
/// Each block asks for a share, and a few would take too long.
constexpr int64_t kEnoughBlocks = 32;

int64_t bytesOfWeight(Value buffer) {
  return buffer && buffer.getDefiningOp<plan::WeightOp>()
             ? plan::bytesOf(buffer).constant().value_or(0)
             : 0;
}

/// The largest weight that the step reads whole, unless it is small.
Value mainWeightOf(plan::StepOp step) {
  Value largest;
  int64_t most = kLeastPrefetch;
  // A table that the step only gathers from is larger than its traffic.
  std::optional<int64_t> traffic = step.getBytes().constant();
  for (Value buffer : step.getLaunch().getReads())
    if (int64_t bytes = bytesOfWeight(buffer);
        !step.getFlops().is(0) && bytes >= most && bytes <= traffic.value_or(bytes))
      largest = buffer, most = bytes;
  return largest;
}

class Planner {
public:
  explicit Planner(Program &program) : program(program) {}

  /// The steps are those of one stream.
  void planPrefetches(ArrayRef<plan::StepOp> steps) {
    plan::StepOp helper;
    for (plan::StepOp step : steps) {
      // It loads as much by itself before its wait, and more would hold up the kernels before it.
      if (streamsMatrix(step))
        helper = nullptr;
      if (Value weight = mainWeightOf(step); weight && helper) {
        prefetch(helper, weight, 0,
                 select(helper.getBytes() <= kMostTraffic,
                        std::min(bytesOfWeight(weight), kMostPrefetch), 0));
        helper = nullptr;
      }
      // A later step is better, since the one with the weight before is still loading its own.
      if (isSmallKernel(step) && (!helper || blocksOf(step) >= kEnoughBlocks))
        helper = step;
    }
  }

  /// GEMVs that stream their matrices keep the memory busy while a short kernel runs between them.
  void planStreaming(ArrayRef<plan::StepOp> steps) {
    auto streamsAt = [&](size_t i) { return i < steps.size() && streamsMatrix(steps[i]); };
    for (auto [i, step] : llvm::enumerate(steps)) {
      if (!streamsAt(i))
        continue;
      loop::KernelOp(program.alternativesOf(step).front().kernel).setStreams(true);
      if (streamsAt(i + 1) || !streamsAt(i + 2) || !isSmallKernel(steps[i + 1]))
        continue;
      Value near = mainWeightOf(steps[i + 2]);
      prefetch(step, near, 0, std::min(bytesOfWeight(near), kBridgingPrefetch));
      if (Value far = streamsAt(i + 3) ? mainWeightOf(steps[i + 3]) : Value();
          bytesOfWeight(near) <= kBridgingPrefetch &&
          bytesOfWeight(far) >= kBridgingPrefetch + kIdlePrefetch)
        prefetch(steps[i + 2], far, kBridgingPrefetch, kIdlePrefetch);
    }
  }

  void planStarts(ArrayRef<plan::StepOp> steps) {
    for (auto [i, step] : llvm::enumerate(steps)) {
      // Its warps hold their weights in shared memory, and start beside those of the kernel before.
      if (patternOf(step) == Pattern::TensorGemv)
        program.hints[step].keepsShared = true;
      if (!isSmallKernel(step))
        continue;
      StepHints &hints = program.hints[step];
      plan::StepOp next = i + 1 < steps.size() ? steps[i + 1] : step;
      hints.keepsShared |=
          (usesTensorCores(step) || usesTensorCores(next)) && !needsL1(step) && !needsL1(next);
      // Beside another product, two such blocks would not fit, and it could not start early. Beside
      // a persistent one it cannot anyway.
      hints.spreads =
          isProduct(step) && (i == 0 || !isProduct(steps[i - 1]) || isPersistent(steps[i - 1]));
      if (next != step && isProduct(next) && !usesTensorCores(step) && !isGemv(step))
        triggerEarly(step);
    }
  }

  /// A norm is over before the product after it has started and has its weights, and so is a
  /// projection before a decoder's attention has its cache. So those start as soon as it does.
  void planEarlyTriggers() {
    // A step with early reads counts on the kernels that it reads from to have waited by its start.
    DenseSet<Value> countedOn;
    for (plan::StepOp step : program.steps()) {
      plan::StepOp along = step->hasAttr(fusion::kStartsAlongAttr) ? lastNeededBy(step) : nullptr;
      if (along && isGemv(along))
        triggerEarly(along);
      if (!readsResultsEarly(step))
        continue;
      for (Value buffer : step.getLaunch().getReads())
        if (!along || !llvm::is_contained(along.getLaunch().getWrites(), buffer))
          countedOn.insert(buffer);
      if (along)
        countedOn.insert_range(along.getLaunch().getReads());
    }
    for (plan::StepOp step : program.steps())
      if (llvm::any_of(step.getLaunch().getWrites(),
                       [&](Value each) { return countedOn.contains(each); }))
        for (const schedules::Scheduled &alternative : program.alternativesOf(step))
          earlyTriggers.remove(alternative.kernel);
    for (loop::KernelOp kernel : earlyTriggers)
      OpBuilder::atBlockBegin(kernel.getBody())
          .create<loop::IntrinsicOp>(kernel.getLoc(), TypeRange(), "Threads.cuh", "letNextStart",
                                     ValueRange(), 0);
  }

private:
  void prefetch(plan::StepOp helper, Value weight, int64_t offset, const sym::Expr &bytes) {
    StepHints &hints = program.hints[helper];
    hints.prefetched = weight;
    hints.prefetchedOffset = offset;
    hints.prefetchedBytes = bytes;
    for (const schedules::Scheduled &alternative : program.alternativesOf(helper))
      loop::KernelOp(alternative.kernel).setPrefetches(true);
  }
  void triggerEarly(plan::StepOp step) {
    for (const schedules::Scheduled &alternative : program.alternativesOf(step))
      earlyTriggers.insert(alternative.kernel);
  }
  static plan::StepOp lastNeededBy(plan::StepOp step) {
    auto isRead = [&](Value each) { return llvm::is_contained(step.getLaunch().getReads(), each); };
    for (Operation *op = step->getPrevNode(); op; op = op->getPrevNode())
      if (auto earlier = dyn_cast<plan::StepOp>(op);
          earlier && llvm::any_of(earlier.getLaunch().getWrites(), isRead))
        return earlier;
    return nullptr;
  }
  Pattern patternOf(plan::StepOp step) const {
    return program.alternativesOf(step).front().pattern;
  }
  bool isGemv(plan::StepOp step) const {
    return llvm::is_contained({Pattern::Gemv, Pattern::TensorGemv}, patternOf(step));
  }
  bool isProduct(plan::StepOp step) const {
    return !program.alternativesOf(step).front().work.empty();
  }
  bool readsResultsEarly(plan::StepOp step) const {
    loop::KernelOp kernel = program.alternativesOf(step).front().kernel;
    for (auto [buffer, argument] :
         llvm::zip(step.getLaunch().getReads(), kernel.getBody()->getArguments()))
      if (cast<kernel::BufferType>(argument.getType()).getAccess() == Access::Weight &&
          !isa_and_present<plan::WeightOp, plan::InputOp>(buffer.getDefiningOp()))
        return true;
    return false;
  }
  bool isPersistent(plan::StepOp step) const {
    return loop::KernelOp(program.alternativesOf(step).front().kernel).getPersistent();
  }
  bool streamsMatrix(plan::StepOp step) const {
    return patternOf(step) == Pattern::Gemv && bytesOfWeight(mainWeightOf(step)) >= kStreamedMatrix;
  }
  /// A window reads each pixel many times, and the loads that a GEMV has in flight take room there.
  bool needsL1(plan::StepOp step) const {
    return patternOf(step) == Pattern::Window || streamsMatrix(step);
  }
  bool usesTensorCores(plan::StepOp step) const {
    return llvm::is_contained({Pattern::TileProgram, Pattern::TensorGemv}, patternOf(step));
  }
  int64_t blocksOf(plan::StepOp step) const {
    loop::KernelOp kernel = program.alternativesOf(step).front().kernel;
    return kernel.getGrid().front().constant().value_or(0);
  }
  /// Or may be, at some sizes.
  static bool isSmallKernel(plan::StepOp step) {
    return step.getBytes().constant().value_or(0) <= kMostTraffic &&
           llvm::none_of(step.getOps<plan::CallOp>(),
                         [](plan::CallOp call) { return call.getGuard().isTrue(); });
  }

  Program &program;
  llvm::SetVector<loop::KernelOp> earlyTriggers;
};

} // namespace

void planNeighbours(Program &program) {
  if (!program.target.hasDependentLaunch())
    return;
  std::map<uint64_t, SmallVector<plan::StepOp>> streams;
  int64_t weights = 0;
  for (plan::StepOp step : program.steps()) {
    streams[step.getStream()].push_back(step);
    weights += bytesOfWeight(mainWeightOf(step));
  }
  Planner planner(program);
  for (ArrayRef<plan::StepOp> steps : llvm::make_second_range(streams)) {
    planner.planStarts(steps);
    if (weights > kCachedWeights)
      planner.planPrefetches(steps);
    if (weights > kUncachedWeights)
      planner.planStreaming(steps);
  }
  planner.planEarlyTriggers();
}

} // namespace onnxc
