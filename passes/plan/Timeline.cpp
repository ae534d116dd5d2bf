#include "passes/plan/Timeline.h"

using namespace mlir;

namespace onnxc::plan {

SmallVector<Value> readsOf(StepOp step) {
  llvm::SetVector<Value> buffers;
  LaunchOp launch = step.getLaunch();
  for (Operation &op : *step.getBody())
    for (Value operand : op.getOperands())
      if (isa_and_nonnull<TemporaryOp, OutputOp>(operand.getDefiningOp()) &&
          (llvm::is_contained(launch.getReads(), operand) ||
           !llvm::is_contained(launch.getWrites(), operand)))
        buffers.insert(operand);
  return llvm::to_vector(buffers);
}

DenseMap<Value, Uses> usesOf(ArrayRef<StepOp> steps) {
  DenseMap<Value, Uses> uses;
  for (int64_t position = 0; position < std::ssize(steps); ++position) {
    StepOp step = steps[position];
    for (Value buffer : readsOf(step))
      uses[buffer].readers.push_back(position);
    for (Value buffer : step.getLaunch().getWrites())
      uses[buffer].writers.push_back(position);
  }
  return uses;
}

void Timeline::learnFrom(Moment &moment, int64_t step) const {
  const Moment &earlier = moments[step];
  moment.seen.resize(std::max<size_t>({moment.seen.size(), earlier.seen.size(),
                                       static_cast<size_t>(earlier.stream) + 1}),
                     -1);
  for (auto [known, told] : llvm::zip(moment.seen, earlier.seen))
    known = std::max(known, told);
  moment.seen[earlier.stream] = std::max(moment.seen[earlier.stream], step);
}

SmallVector<int64_t> Timeline::append(int64_t stream, ArrayRef<int64_t> needed) {
  int64_t position = std::ssize(moments);
  moments.push_back({stream, {}});
  if (auto last = lastOfStream.find(stream); last != lastOfStream.end())
    learnFrom(moments.back(), last->second);
  lastOfStream[stream] = position;

  SmallVector<int64_t> latestFirst(needed), waits;
  llvm::sort(latestFirst, std::greater());
  for (int64_t step : latestFirst) {
    if (isBefore(step, position))
      continue;
    waits.insert(waits.begin(), step);
    learnFrom(moments.back(), step);
  }
  return waits;
}

bool Timeline::isBefore(int64_t earlier, int64_t later) const {
  int64_t stream = moments[earlier].stream;
  ArrayRef<int64_t> seen = moments[later].seen;
  return stream < std::ssize(seen) && seen[stream] >= earlier;
}

} // namespace onnxc::plan
