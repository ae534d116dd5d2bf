// Which steps use which buffers, and which steps are over before which start.
#pragma once

#include "ir/plan/PlanOps.h"

namespace onnxc::plan {

/// Steps are known by their position.
struct Uses {
  llvm::SmallVector<int64_t, 1> writers;
  llvm::SmallVector<int64_t, 2> readers;
};

/// The variable buffers that a step reads, in any of its alternatives.
llvm::SmallVector<mlir::Value> readsOf(StepOp step);

llvm::DenseMap<mlir::Value, Uses> usesOf(llvm::ArrayRef<StepOp> steps);

/// The order that streams and waits put on steps.
class Timeline {
public:
  /// Adds the next step. Returns those of `needed` that it must wait for: the rest are over by
  /// then.
  llvm::SmallVector<int64_t> append(int64_t stream, llvm::ArrayRef<int64_t> needed);
  bool isBefore(int64_t earlier, int64_t later) const;

private:
  struct Moment {
    int64_t stream;
    /// For each stream, its last step that is over when this one starts, or -1.
    llvm::SmallVector<int64_t, 4> seen;
  };
  void learnFrom(Moment &moment, int64_t step) const;

  std::vector<Moment> moments;
  llvm::SmallDenseMap<int64_t, int64_t> lastOfStream;
};

} // namespace onnxc::plan
