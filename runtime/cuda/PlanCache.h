#pragma once

#include "runtime/driver/Library.h"
#include "runtime/executor/Lru.h"

#include <functional>

namespace onnxc::cuda {

/// One context's libraries, each opened when it is first needed, and their plans.
class PlanCache {
public:
  explicit PlanCache(uint64_t workspaceLimit) : workspaceLimit(workspaceLimit) {}

  struct Outcome {
    std::shared_ptr<const Plan> plan;
    /// Why there is no plan.
    std::string refusal;
    bool libraryIsMissing = false;
  };

  /// Null unless `build` has been asked the same. `hint` may be null.
  const Outcome *find(const runtime::Problem &problem, const format::TacticT *hint);
  /// Throws only for lack of memory, which unlike a refusal does not follow from the sizes.
  const Outcome &build(const runtime::Problem &problem, const format::TacticT *hint);

  /// Drops old plans that nothing else holds, each after calling `waitForRuns`.
  void trim(size_t limit, const std::function<void()> &waitForRuns);

  /// Throws Failure if it cannot be opened.
  Library &libraryFor(const runtime::Problem &problem);

  size_t size() const { return outcomes.size(); }
  uint64_t plansBuilt() const { return built; }

private:
  struct Slot {
    std::unique_ptr<Library> library;
    /// Why it could not be opened.
    std::string failure;
  };
  Slot &slotFor(const runtime::Problem &problem) {
    return std::holds_alternative<runtime::MatmulProblem>(problem) ? cublasSlot : cudnnSlot;
  }
  std::unique_ptr<Plan> buildPlan(const runtime::Problem &problem, const format::TacticT *hint);

  uint64_t workspaceLimit;
  Slot cudnnSlot, cublasSlot;
  runtime::Lru<std::pair<runtime::Problem, Tactic>, Outcome> outcomes;
  uint64_t built = 0;
};

} // namespace onnxc::cuda
