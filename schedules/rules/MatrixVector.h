// What the two GEMV rules share.
#pragma once

#include "schedules/LowBatch.h"
#include "schedules/rules/Reducing.h"

namespace onnxc::schedules {

/// Proves that the vectors are at most `kMaxGemvRows`, or guards by it. Else it fails the schedule.
bool requireLowBatch(Schedule &s, const sym::Expr &vectors);

/// A reduction of a large operand, which is read once, against small ones that all its rows share.
/// What else the kernel computes before or after it does not matter.
struct MatrixVector {
  /// Fails the schedule, with the reason, unless the kernel has that shape.
  static std::optional<MatrixVector> match(Schedule &s);

  /// Whether it is a plain product of a large matrix and several vectors, which a tile program
  /// streams fastest.
  bool isForTiles(const Schedule &s) const;
  /// A thread keeps results for the whole batch, which must be bounded.
  void schedule(Schedule &s) const;

  Stream matrix;
  /// The parallel axes that the matrix does not depend on.
  AxisSet batch;
};

} // namespace onnxc::schedules
