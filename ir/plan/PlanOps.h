#pragma once

#include "ir/kernel/KernelOps.h"

#include "ir/plan/PlanOpsDialect.h.inc"
#define GET_OP_CLASSES
#include "ir/plan/PlanOpsOps.h.inc"

namespace onnxc::plan {

/// On the function: a [name, type] pair for each output.
constexpr llvm::StringLiteral kOutputsAttr = "plan.outputs";

/// Every temporary starts at a multiple of this many bytes.
constexpr int64_t kArenaAlignment = 256;

sym::Expr bytesOf(mlir::Value buffer);

/// On a step that changes what earlier steps wrote, and so must follow them.
constexpr llvm::StringLiteral kUpdatesAttr = "plan.updates";

} // namespace onnxc::plan
