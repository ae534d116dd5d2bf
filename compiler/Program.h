// A model for one target, with every choice made.
#pragma once

#include "ir/plan/PlanOps.h"
#include "schedules/Scheduler.h"

#include "mlir/IR/BuiltinOps.h"

namespace onnxc {

struct Program {
  Target target;
  /// The kernel.defs, their loop.kernels and the plan.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp plan;
  /// By the name of their kernel.def, in the module's order.
  llvm::MapVector<llvm::StringRef, std::vector<schedules::Scheduled>> alternatives;

  llvm::ArrayRef<schedules::Scheduled> alternativesOf(plan::StepOp step) const {
    return alternatives.find(step.getLaunch().getKernel())->second;
  }

  llvm::SmallVector<loop::KernelOp> kernels() const {
    llvm::SmallVector<loop::KernelOp> all;
    for (const auto &[name, list] : alternatives)
      for (const schedules::Scheduled &alternative : list)
        all.push_back(alternative.kernel);
    return all;
  }
};

} // namespace onnxc
