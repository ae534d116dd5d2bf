// A load as the copy engine sees it: coordinates in a strided tensor, outside of which all is zero.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// Neighbouring axes that count as one, since they lie in memory as one would.
struct Run {
  AxisSet axes;
  sym::Expr extent;

  /// The axis that stands for all.
  unsigned last() const { return axes.members().back(); }
};

struct StridedView {
  struct Dimension {
    /// The coordinate is `start`, plus each run's position times its factor. By `Run::last`.
    /// Where data picks the coordinate, `start` is that subscript.
    std::map<unsigned, int64_t> factors;
    sym::Expr start;
    sym::Expr extent, stride;

    sym::Expr coordinate(const std::map<unsigned, sym::Expr> &positions) const;
  };

  /// `boxed` are the runs that a box spans, the contiguous one first, and it has one position of
  /// each of `others`. Fails the schedule if the load is no such view. It may cost guards.
  static std::optional<StridedView> of(Schedule &s, kernel::LoadOp load, llvm::ArrayRef<Run> boxed,
                                       llvm::ArrayRef<Run> others);

  kernel::LoadOp load;
  sym::Expr offset;
  /// One for each boxed run, in their order, and then any others.
  llvm::SmallVector<Dimension> dimensions;
};

/// The fewest runs that all the loads agree on, from the last axis on.
llvm::SmallVector<Run> findRuns(const Schedule &s, AxisSet axes,
                                llvm::ArrayRef<kernel::LoadOp> loads);

} // namespace onnxc::schedules
