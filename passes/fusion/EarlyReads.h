// A kernel starts once the one before it has passed its wait. So whatever that one depends on is
// complete, and can be read as early as a weight. A decoder's attention thus knows its lengths, and
// loads its cache, while the projection still runs.
#pragma once

#include "passes/fusion/KernelEmitter.h"

namespace onnxc::fusion {

/// On a decoder's attention that may start along with the last step that it needs, and not only
/// when that one has passed its wait.
constexpr llvm::StringLiteral kStartsAlongAttr = "plan.starts_along";

class EarlyReads {
public:
  EarlyReads(const sym::Analyzer &facts, const Estimates &estimates)
      : facts(facts), estimates(estimates) {}

  /// For each step in turn. Makes weights of the arguments that are complete when it starts.
  /// Returns whether the step should have `kStartsAlongAttr`.
  bool add(const Group &group, EmittedKernel &kernel);

private:
  struct Step {
    /// It is not launched without any.
    sym::Expr points;
    llvm::SmallVector<size_t> needed;
  };

  /// The steps that have ended when this one starts.
  std::vector<bool> findComplete(const Step &step) const;

  const sym::Analyzer &facts;
  const Estimates &estimates;
  std::vector<Step> steps;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<size_t, 1>> writers;
};

} // namespace onnxc::fusion
