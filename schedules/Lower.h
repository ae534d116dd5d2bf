// Turns a schedule into a loop.kernel.
#pragma once

#include "ir/loop/LoopOps.h"
#include "schedules/Schedule.h"

namespace onnxc::schedules {

struct Lowered {
  loop::KernelOp kernel;
  /// The sizes for which its indices do not overflow.
  sym::Cond fits;
};

enum class IndexWidth { Narrow, Wide };

/// The schedule must not have failed. The result may need more shared memory than the target has.
Lowered lower(const Schedule &schedule, mlir::OpBuilder &builder, IndexWidth width);

} // namespace onnxc::schedules
