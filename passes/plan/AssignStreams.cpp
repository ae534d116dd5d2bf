// Puts independent steps on different streams, so that they run side by side.
//
// Each step goes where a simulation lets it start first. A step that fills the GPU gains nothing
// from company and would keep more buffers alive, so it stays on stream 0.
#include "passes/graph/Estimates.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Timeline.h"

using namespace mlir;

namespace onnxc::plan {
namespace {

constexpr size_t kStreams = 4;
/// In microseconds. A wait for another stream cannot overlap the kernel's start, as one in its own
/// can.
constexpr double kLaunchTime = 2, kWaitTime = 1, kFillingTime = 12;
constexpr double kFlopsPerMicrosecond = 4e8, kBytesPerMicrosecond = 2.5e6;
/// A step that moves fewer bytes takes only about half a launch, since it starts early.
constexpr int64_t kTinyBytes = 16 << 10;
/// What a graph with several roots or many joins takes longer to start than a chain.
constexpr double kForkTime = 8;
/// What the simulation must gain for each wait, since it takes early starts to be slower than most.
constexpr double kLeastGain = 0.25;

bool isTiny(StepOp step, const Estimates &estimates) {
  return estimates.of(step.getBytes()) < kTinyBytes;
}

double durationOf(StepOp step, const Estimates &estimates) {
  return kLaunchTime / (isTiny(step, estimates) ? 2 : 1) +
         std::max(static_cast<double>(estimates.of(step.getFlops())) / kFlopsPerMicrosecond,
                  static_cast<double>(estimates.of(step.getBytes())) / kBytesPerMicrosecond);
}

SmallVector<int64_t> inputsOf(StepOp step) {
  SmallVector<int64_t> positions;
  for (Operation &op : *step.getBody())
    for (Value value : op.getOperands())
      if (auto input = value.getDefiningOp<InputOp>())
        positions.push_back(static_cast<int64_t>(input.getPosition()));
  return positions;
}

/// The input that each output overwrites, by their positions.
DenseMap<int64_t, int64_t> replacedInputs(func::FuncOp function) {
  DenseMap<int64_t, int64_t> inputs;
  for (const graph::Alias &alias : graph::Sizes::of(function).aliases)
    if (!alias.appends())
      inputs[alias.output] = alias.input;
  return inputs;
}

/// Unless `forksFreely`, a tiny step follows the last one that it needs, and one that needs none
/// stays on stream 0. Gives the time of the whole.
double assignStreams(func::FuncOp function, bool forksFreely) {
  Estimates estimates(function);
  SmallVector<StepOp> steps(function.getOps<StepOp>());
  DenseMap<Value, Uses> uses = usesOf(steps);
  Timeline timeline;
  std::array<double, kStreams> freeAt = {};
  std::vector<double> ends;
  SmallVector<bool> followsInput;
  DenseMap<int64_t, int64_t> replaced = replacedInputs(function);
  DenseMap<int64_t, SmallVector<int64_t>> readersOfInput;
  for (StepOp step : steps) {
    SmallVector<int64_t> needed;
    // Later steps write other parts of a concat.
    auto needWritersOf = [&](Value buffer) {
      llvm::copy_if(uses[buffer].writers, std::back_inserter(needed),
                    [&](int64_t writer) { return writer < std::ssize(ends); });
    };
    llvm::for_each(readsOf(step), needWritersOf);
    if (step->hasAttr(kUpdatesAttr))
      needWritersOf(step.getLaunch().getWrites().front());
    for (Value buffer : step.getLaunch().getWrites())
      if (auto output = buffer.getDefiningOp<OutputOp>())
        if (auto input = replaced.find(static_cast<int64_t>(output.getPosition()));
            input != replaced.end())
          needed.append(readersOfInput[input->second]);
    SmallVector<int64_t> inputs = inputsOf(step);
    for (int64_t input : inputs)
      readersOfInput[input].push_back(std::ssize(ends));
    auto startOn = [&](size_t stream) {
      double start = freeAt[stream];
      for (int64_t earlier : needed)
        start =
            std::max(start, ends[earlier] + (steps[earlier].getStream() == stream ? 0 : kWaitTime));
      return start;
    };
    double duration = durationOf(step, estimates);
    // What needs no input, as a weight that is widened, would start at once and hold its buffer.
    followsInput.push_back(!inputs.empty() || llvm::any_of(needed, [&](int64_t earlier) {
      return followsInput[earlier];
    }));
    double limit = followsInput.back() ? kFillingTime : kLaunchTime + kWaitTime;
    bool fillsGpu = duration >= limit;
    bool follows = !forksFreely && (needed.empty() || isTiny(step, estimates));
    size_t stream = follows && !needed.empty() ? steps[*llvm::max_element(needed)].getStream() : 0;
    for (size_t other = 1; other < kStreams && !fillsGpu && !follows; ++other)
      if (startOn(other) < startOn(stream))
        stream = other;
    ends.push_back(freeAt[stream] = startOn(stream) + duration);
    step.setStream(stream);
    step.setAfter(timeline.append(static_cast<int64_t>(stream), needed));
  }
  return *llvm::max_element(freeAt);
}

/// Puts all steps on stream 0, if the streams that they have, which take `time`, gain too little.
void chainUnlessSlower(func::FuncOp function, double time) {
  Estimates estimates(function);
  double gain = -time;
  for (StepOp step : function.getOps<StepOp>())
    gain += durationOf(step, estimates) - kLeastGain * static_cast<double>(step.getAfter().size());
  if (gain >= 0)
    return;
  for (StepOp step : function.getOps<StepOp>()) {
    step.setStream(0);
    step.setAfter({});
  }
}

struct AssignStreamsPass : PassWrapper<AssignStreamsPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AssignStreamsPass)

  StringRef getArgument() const override { return "assign-streams"; }
  StringRef getDescription() const override { return "Run independent steps side by side"; }
  void runOnOperation() override {
    double forked = assignStreams(getOperation(), /*forksFreely=*/true);
    double time = assignStreams(getOperation(), /*forksFreely=*/false);
    if (time > forked + kForkTime)
      time = assignStreams(getOperation(), /*forksFreely=*/true);
    chainUnlessSlower(getOperation(), time);
  }
};

} // namespace
} // namespace onnxc::plan

std::unique_ptr<Pass> onnxc::createAssignStreamsPass() {
  return std::make_unique<plan::AssignStreamsPass>();
}
