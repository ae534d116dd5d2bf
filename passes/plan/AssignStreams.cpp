// Puts independent steps on different streams, so that they run side by side.
//
// Each step goes where a simulation lets it start first. A step that fills the GPU gains nothing
// from company and would keep more buffers alive, so it stays on stream 0.
#include "passes/layout/Estimates.h"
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
/// A result this large has threads enough for every multiprocessor, however short the step.
constexpr int64_t kFillingBytes = 2 << 20;

double durationOf(StepOp step, const Estimates &estimates) {
  return kLaunchTime +
         std::max(static_cast<double>(estimates.of(step.getFlops())) / kFlopsPerMicrosecond,
                  static_cast<double>(estimates.of(step.getBytes())) / kBytesPerMicrosecond);
}

bool hasLargeResult(StepOp step, const Estimates &estimates) {
  return llvm::any_of(step.getLaunch().getWrites(), [&](Value buffer) {
    auto temporary = buffer.getDefiningOp<TemporaryOp>();
    return temporary && estimates.of(bytesOf(temporary)) > kFillingBytes;
  });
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

void assignStreams(func::FuncOp function) {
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
    bool fillsGpu = duration >= limit || hasLargeResult(step, estimates);
    size_t stream = 0;
    for (size_t other = 1; other < kStreams && !fillsGpu; ++other)
      if (startOn(other) < startOn(stream))
        stream = other;
    ends.push_back(freeAt[stream] = startOn(stream) + duration);
    step.setStream(stream);
    step.setAfter(timeline.append(static_cast<int64_t>(stream), needed));
  }
}

struct AssignStreamsPass : PassWrapper<AssignStreamsPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AssignStreamsPass)

  StringRef getArgument() const override { return "assign-streams"; }
  StringRef getDescription() const override { return "Run independent steps side by side"; }
  void runOnOperation() override { assignStreams(getOperation()); }
};

} // namespace
} // namespace onnxc::plan

std::unique_ptr<Pass> onnxc::createAssignStreamsPass() {
  return std::make_unique<plan::AssignStreamsPass>();
}
