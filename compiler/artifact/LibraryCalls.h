// Describes a library op, over views of buffers, for the runtime.
#pragma once

#include "compiler/artifact/SizeProgram.h"
#include "ir/plan/PlanOps.h"

namespace onnxc::artifact {

/// A buffer's number in its program.
using BufferNumbers = llvm::DenseMap<mlir::Value, uint32_t>;

BufferNumbers numberBuffers(mlir::func::FuncOp plan);

format::CallUnion describeCall(plan::CallOp call, const BufferNumbers &buffers, SizeProgram &sizes,
                               bool allowTf32);

} // namespace onnxc::artifact
