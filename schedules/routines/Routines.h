// Kernels that are one call of a device template: scans, sorts, transforms and recurrent layers.
#pragma once

#include "schedules/Rule.h"

namespace onnxc::schedules {

/// The op in the kernel's routine.call, or null.
mlir::Operation *routineOf(kernel::DefOp def);

Decision scheduleRoutine(Schedule &schedule);
/// A line of a schedule file. Only the one that `scheduleRoutine` writes is legal.
void applyToRoutine(Schedule &schedule, llvm::ArrayRef<std::string> words);
void lowerRoutine(KernelBuilder &builder);

} // namespace onnxc::schedules
