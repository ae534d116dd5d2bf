// Scheduling, as a pass on a module of kernel.defs.
#pragma once

#include "schedules/Scheduler.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace onnxc::schedules {

/// By the name of their kernel.def, in the module's order.
using Alternatives = llvm::MapVector<llvm::StringRef, std::vector<Scheduled>>;

struct ScheduleOptions {
  Target target;
  /// A kernel takes its schedule from the first that has one, or else from the rules. Any may be
  /// null.
  std::vector<const ScheduleFile *> files;
  /// Null for the standard ones.
  const RuleSet *rules;
  Alternatives *result;
};

/// Each kernel.def stays, and its loop.kernels go into a nested module.
std::unique_ptr<mlir::Pass> createScheduleKernelsPass(ScheduleOptions options);

/// A block with a symbol table of its own, since a loop.kernel may have its kernel.def's name.
mlir::Block *addHomeForKernels(mlir::ModuleOp module);

/// For onnxc-opt: --schedule-kernels="target=sm_90 file=PATH print=true".
void registerSchedulePasses();

} // namespace onnxc::schedules
