#include "compiler/program/Neighbours.h"

#include "compiler/program/Prefetches.h"
#include "passes/fusion/EarlyReads.h"

using namespace mlir;

namespace onnxc {
namespace {
using schedules::Pattern;

plan::StepOp lastNeededBy(plan::StepOp step) {
  auto isRead = [&](Value each) { return llvm::is_contained(step.getLaunch().getReads(), each); };
  for (Operation *op = step->getPrevNode(); op; op = op->getPrevNode())
    if (auto earlier = dyn_cast<plan::StepOp>(op);
        earlier && llvm::any_of(earlier.getLaunch().getWrites(), isRead))
      return earlier;
  return nullptr;
}

class Planner {
public:
  explicit Planner(Program &program) : program(program) {}

  /// The steps are those of one stream.
  void planStarts(ArrayRef<StepTraits> steps) {
    for (auto [i, step] : llvm::enumerate(steps)) {
      // Its warps hold their weights in shared memory, and start beside those of the kernel before.
      if (step.pattern == Pattern::TensorGemv)
        program.hints[step.op].keepsShared = true;
      if (step.isSmallKernel)
        planStart(i > 0 ? &steps[i - 1] : nullptr, step, steps[std::min(i + 1, steps.size() - 1)]);
    }
  }

  /// A norm is over before the product after it has started and has its weights, and so is a
  /// projection before a decoder's attention has its cache. So those start as soon as it does.
  void planEarlyTriggers() {
    // A step with early reads counts on the kernels that it reads from to have waited by its start.
    DenseSet<Value> countedOn;
    for (plan::StepOp step : program.steps()) {
      plan::StepOp along = step->hasAttr(fusion::kStartsAlongAttr) ? lastNeededBy(step) : nullptr;
      if (along)
        if (StepTraits traits(program, along); traits.isGemv())
          earlyTriggers.insert_range(traits.kernels);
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
  /// The first step has none `before`, and the last is its own `next`.
  void planStart(const StepTraits *before, const StepTraits &step, const StepTraits &next) {
    StepHints &hints = program.hints[step.op];
    hints.keepsShared |=
        (step.usesTensorCores() || next.usesTensorCores()) && !step.needsL1() && !next.needsL1();
    // Beside another product, two such blocks would not fit, and it could not start early. Beside
    // a persistent one it cannot anyway.
    hints.spreads = step.isProduct && (!before || !before->isProduct ||
                                       loop::KernelOp(before->kernels.front()).getPersistent());
    if (step.isAttention() && next.pattern == Pattern::Gemv) {
      // A larger grid needs the shared memory for several blocks.
      for (loop::KernelOp kernel : step.kernels)
        kernel.setKeepsCache(sym::product(kernel.getGrid()).constant().value_or(INT64_MAX) <=
                             program.target.multiprocessors);
      if (before && before->pattern == Pattern::Gemv)
        program.hints[before->op].keepsShared = false;
    }

    bool isBeforeProduct = !step.usesTensorCores() && !step.isGemv() &&
                           (next.isProduct || next.pattern == Pattern::TensorGemv);
    // Neither fills the GPU, so the kernels after them load their weights meanwhile.
    bool isAttentionOrAfter = step.isAttention() || (before && before->isAttention() &&
                                                     (step.isProduct || step.isGemv()));
    if (isBeforeProduct || isAttentionOrAfter)
      earlyTriggers.insert_range(step.kernels);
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

  Program &program;
  llvm::SetVector<loop::KernelOp> earlyTriggers;
};

} // namespace

void planNeighbours(Program &program) {
  if (!program.target.hasDependentLaunch())
    return;
  std::map<uint64_t, std::vector<StepTraits>> streams;
  int64_t weights = 0;
  for (plan::StepOp step : program.steps()) {
    const StepTraits &traits = streams[step.getStream()].emplace_back(program, step);
    weights += traits.matrices.empty() ? 0 : bytesOfWeight(traits.matrices.back());
  }
  Planner planner(program);
  for (ArrayRef<StepTraits> steps : llvm::make_second_range(streams)) {
    planner.planStarts(steps);
    planPrefetches(program, steps, weights);
  }
  planner.planEarlyTriggers();
}

} // namespace onnxc
