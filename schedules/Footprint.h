// The part of a value that a block keeps in shared memory.
#pragma once

#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// The position of each part in a count over all their points, the last part fastest.
llvm::SmallVector<sym::Expr> delinearize(const sym::Expr &position,
                                         llvm::ArrayRef<sym::Expr> extents);

/// A position for each loop that has one, by the loop's number.
using Positions = std::vector<std::optional<sym::Expr>>;

/// The loop's own position, or else what its children's make of it.
sym::Expr positionOf(const Schedule &schedule, Loop loop, const Positions &positions);

/// Whether that position is a real round of the loop, and not part of a tail. The positions of
/// `padded` loops may be past their extents.
sym::Cond validityOf(const Schedule &schedule, Loop loop, const Positions &positions,
                     const sym::Analyzer &facts, llvm::ArrayRef<Loop> padded = {});

struct Footprint {
  Footprint(const Schedule &schedule, const Placement &placement);
  /// Fails the schedule unless the placement is legal, and fits beside the earlier ones.
  static void check(Schedule &schedule, const Placement &placement);

  struct Side {
    /// All its leaves take every value while the memory holds this part.
    Loop loop;
    /// Empty if nothing bounds it.
    std::optional<int64_t> length;
    int64_t stride = 0;
  };
  /// In the order that they are filled, the last fastest.
  llvm::SmallVector<Side> sides;
  /// The axes that those loops walk.
  AxisSet axes;
  mlir::Type element;
  int64_t numElements = 1;
};

} // namespace onnxc::schedules
