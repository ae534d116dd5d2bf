#include "runtime/cuda/PlanCache.h"

#include "runtime/cublas/Cublas.h"
#include "runtime/cudnn/Cudnn.h"
#include "runtime/executor/Failure.h"

namespace onnxc::cuda {

using namespace runtime;

/// What the library said, unless it ran out of memory.
static std::string reasonFor(const Failure &failure) {
  if (failure.status == ONNXC_OUT_OF_MEMORY)
    throw failure;
  return failure.what();
}

Library &PlanCache::libraryFor(const Problem &problem) {
  Slot &slot = slotFor(problem);
  bool isMatmul = &slot == &cublasSlot;
  try {
    if (!slot.library && slot.failure.empty())
      slot.library = isMatmul ? cublas::open() : cudnn::open();
  } catch (const Failure &failure) {
    slot.failure =
        fmt::format("{} is not available: {}", isMatmul ? "cuBLASLt" : "cuDNN", reasonFor(failure));
  }
  if (!slot.library)
    fail(ONNXC_FAILED, "{}", slot.failure);
  return *slot.library;
}

const PlanCache::Outcome *PlanCache::find(const Problem &problem, const format::TacticT *hint) {
  return outcomes.find({problem, hint ? hint->values : Tactic()});
}

std::unique_ptr<Plan> PlanCache::buildPlan(const Problem &problem, const format::TacticT *hint) {
  Library &library = libraryFor(problem);
  try {
    if (hint && hint->library_version == library.version())
      return library.build(problem, hint->values, workspaceLimit);
  } catch (const Failure &failure) {
    reasonFor(failure); // It was tuned for other sizes or another GPU.
  }
  return library.buildDefault(problem, workspaceLimit);
}

const PlanCache::Outcome &PlanCache::build(const Problem &problem, const format::TacticT *hint) {
  if (const Outcome *known = find(problem, hint))
    return *known;
  Outcome outcome;
  try {
    outcome.plan = buildPlan(problem, hint);
    ++built;
  } catch (const Failure &failure) {
    outcome.refusal = reasonFor(failure);
    outcome.libraryIsMissing = !slotFor(problem).library;
  }
  return outcomes.insert({problem, hint ? hint->values : Tactic()}, std::move(outcome));
}

void PlanCache::trim(size_t limit, const std::function<void()> &waitForRuns) {
  outcomes.trim(limit, [&](const Outcome &outcome) {
    if (outcome.plan.use_count() > 1)
      return false;
    waitForRuns();
    return true;
  });
}

} // namespace onnxc::cuda
