// How each routine is spread over a GPU.
#pragma once

#include "ir/routine/RoutineOps.h"
#include "schedules/Schedule.h"

namespace onnxc::schedules {

/// The template is called with the routine's buffers, any counters, its `sizes`, and a function
/// from a position to that element of the first operand.
struct RoutineLaunch {
  std::string header, callee;
  graph::Shape sizes;
  sym::Expr blocks;
  /// Of 32 bits, which are zero before and after.
  sym::Expr counters = 0;
  int64_t threads, sharedBytes = 0, cluster = 1;
  /// A block takes all of a multiprocessor's registers.
  bool fillsRegisters = false;
  bool synchronizes = true;
  /// As model.fbs describes it. Empty for what the first operand's type says.
  std::string math;
};

RoutineLaunch launchOf(mlir::Operation *routine, const Schedule &schedule);
RoutineLaunch launchOfRecurrent(routine::RecurrentOp op, const Schedule &schedule);

} // namespace onnxc::schedules
