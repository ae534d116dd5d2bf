// Has a scheduled kernel read the sizes that only the device knows.
#pragma once

#include "ir/graph/DeviceSizes.h"
#include "ir/loop/LoopOps.h"

namespace onnxc::schedules {

/// What stands for the gate among a kernel's sizes. No size of a model has such a name.
inline constexpr std::string_view kGateSymbol = "$gate";

/// Afterwards, each of the kernel's sizes that is a source, or the gate, is passed as the address
/// of its argument. The grid may be larger than the kernel needs: the other blocks end at once.
void readSizesOnDevice(llvm::ArrayRef<loop::KernelOp> kernels, mlir::func::FuncOp plan);

} // namespace onnxc::schedules
