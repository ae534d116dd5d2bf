#include "compiler/program/StepTraits.h"

using namespace mlir;

namespace onnxc {
using schedules::Pattern;

int64_t bytesOfWeight(Value buffer) {
  return buffer.getDefiningOp<plan::WeightOp>() ? plan::bytesOf(buffer).constant().value_or(0) : 0;
}

static SmallVector<Value> matricesOf(plan::StepOp step) {
  int64_t most = kLeastPrefetch;
  // A table that the step only gathers from is larger than its traffic.
  std::optional<int64_t> traffic = step.getBytes().constant();
  SmallVector<Value> largest;
  for (Value buffer : step.getLaunch().getReads()) {
    int64_t bytes = bytesOfWeight(buffer);
    if (step.getFlops().is(0) || bytes < most || bytes > traffic.value_or(bytes))
      continue;
    if (std::exchange(most, bytes) < bytes)
      largest.clear();
    largest.push_back(buffer);
  }
  return largest;
}

StepTraits::StepTraits(const Program &program, plan::StepOp step)
    : op(step), pattern(program.alternativesOf(step).front().pattern),
      isProduct(!program.alternativesOf(step).front().work.empty()),
      isSmallKernel(step.getBytes().constant().value_or(0) <= kMostTrafficOfSmallKernel &&
                    llvm::none_of(step.getOps<plan::CallOp>(),
                                  [](plan::CallOp call) { return call.getGuard().isTrue(); })),
      matrices(matricesOf(step)) {
  for (const schedules::Scheduled &alternative : program.alternativesOf(step))
    kernels.push_back(alternative.kernel);
}

bool StepTraits::isGemv() const {
  return llvm::is_contained({Pattern::Gemv, Pattern::TensorGemv}, pattern);
}

bool StepTraits::usesTensorCores() const {
  return llvm::is_contained({Pattern::TileProgram, Pattern::TensorGemv}, pattern);
}

bool StepTraits::streamsMatrix() const {
  constexpr int64_t kLeastBytes = 4 << 20;
  return pattern == Pattern::Gemv && !matrices.empty() &&
         bytesOfWeight(matrices.back()) >= kLeastBytes;
}

} // namespace onnxc
