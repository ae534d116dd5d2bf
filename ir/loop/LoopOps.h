#pragma once

#include "ir/kernel/KernelOps.h"

#include "ir/loop/LoopOpsDialect.h.inc"

#define GET_OP_CLASSES
#include "ir/loop/LoopOpsOps.h.inc"

namespace onnxc::loop {

/// The copy engine's limits: on a tensor's rank, and along each dimension on a box's step and on
/// its size times its step.
constexpr int64_t kMaxTensorMapRank = 5, kMaxBoxStep = 8, kMaxBoxSpan = 256;

/// In the order in which the kernel takes them.
llvm::SmallVector<TensorMapOp> tensorMapsOf(KernelOp kernel);

} // namespace onnxc::loop
