#include "compiler/program/Prefetches.h"

using namespace mlir;

namespace onnxc {
namespace {

/// A model with fewer weights finds them in the cache from its run before. One with more than the
/// second finds hardly any.
constexpr int64_t kCachedWeights = 8 << 20, kUncachedWeights = 64 << 20;
/// More bytes do not stay in the cache.
constexpr int64_t kMostPrefetch = 12 << 20;

class Planner {
public:
  explicit Planner(Program &program) : program(program) {}

  /// In a decoder's step, GEMVs follow each other with at most a short kernel between them, and the
  /// memory sets the pace.
  void planGemvs(ArrayRef<StepTraits> steps) {
    SmallVector<SmallVector<const StepTraits *>> chains(1);
    size_t between = 0;
    for (const StepTraits &step : steps) {
      if (step.streamsMatrix())
        loop::KernelOp(step.kernels.front()).setStreams(true);
      if (step.isGemv() && !step.matrices.empty()) {
        chains.back().push_back(&step);
        between = 0;
      } else if ((++between > 1 || !step.isSmallKernel) && !chains.back().empty()) {
        chains.emplace_back();
      }
    }
    for (ArrayRef<const StepTraits *> chain : chains)
      planChain(chain);
  }

  /// A small kernel asks for the weights of the next step that has any.
  void planOthers(ArrayRef<StepTraits> steps) {
    // Each block asks for a share, and a few would take too long.
    constexpr int64_t kEnoughBlocks = 32;
    const StepTraits *helper = nullptr;
    for (const StepTraits &step : steps) {
      // It loads as much by itself before its wait, and more would hold up the kernels before it.
      if (step.streamsMatrix() || chained.contains(&step))
        helper = nullptr;
      if (!step.matrices.empty() && helper) {
        Value weight = step.matrices.back();
        prefetch(*helper, weight, 0,
                 select(plan::StepOp(helper->op).getBytes() <= kMostTrafficOfSmallKernel,
                        std::min(bytesOfWeight(weight), kMostPrefetch), 0));
        helper = nullptr;
      }
      // A later step is better, since the one with the weight before is still loading its own.
      sym::Expr blocks = loop::KernelOp(step.kernels.front()).getGrid().front();
      if (step.isSmallKernel && !program.hints.lookup(step.op).prefetched &&
          (!helper || blocks.constant() >= kEnoughBlocks))
        helper = &step;
    }
  }

private:
  /// After its wait, a GEMV's first blocks have their weights, and the memory idles until they end.
  /// So they ask for the nearest bytes that no block has asked for yet.
  void planChain(ArrayRef<const StepTraits *> chain) {
    // What the first blocks of this GEMV and of the next load by themselves, before their wait.
    constexpr int64_t kFirstWave = 16 << 20;
    // What the memory brings in that time. Blocks on tensor cores last longer.
    constexpr int64_t kIdleBytes = 2 << 20, kTensorIdleBytes = 4 << 20;
    constexpr size_t kMostAhead = 6;
    DenseMap<Value, int64_t> asked;
    chained.insert_range(llvm::drop_begin(chain, !chain.empty()));
    for (auto [i, step] : llvm::enumerate(chain)) {
      int64_t wanted = step->usesTensorCores() ? kTensorIdleBytes : kIdleBytes;
      for (auto [ahead, target] : llvm::enumerate(chain.drop_front(i).take_front(kMostAhead))) {
        Value matrix = *llvm::min_element(
            target->matrices, [&](Value a, Value b) { return asked.lookup(a) < asked.lookup(b); });
        int64_t loaded = ahead < 2 ? kFirstWave >> llvm::Log2_64_Ceil(target->matrices.size()) : 0;
        int64_t start = std::max(asked.lookup(matrix), loaded);
        int64_t bytes = std::min(wanted, bytesOfWeight(matrix) - start);
        if (bytes < kLeastPrefetch)
          continue;
        prefetch(*step, matrix, start, bytes);
        for (loop::KernelOp kernel : step->kernels)
          kernel.setPrefetchesLate(true);
        asked[matrix] = start + bytes;
        break;
      }
    }
  }

  void prefetch(const StepTraits &helper, Value weight, int64_t offset, const sym::Expr &bytes) {
    StepHints &hints = program.hints[helper.op];
    hints.prefetched = weight;
    hints.prefetchedOffset = offset;
    hints.prefetchedBytes = bytes;
    for (loop::KernelOp kernel : helper.kernels)
      kernel.setPrefetches(true);
  }

  Program &program;
  /// GEMVs whose weights those before them see to.
  DenseSet<const StepTraits *> chained;
};

} // namespace

void planPrefetches(Program &program, ArrayRef<StepTraits> steps, int64_t weights) {
  Planner planner(program);
  if (weights > kUncachedWeights)
    planner.planGemvs(steps);
  if (weights > kCachedWeights)
    planner.planOthers(steps);
}

} // namespace onnxc
