#include "ir/loop/LoopOps.h"

#include "ir/loop/LoopOpsDialect.cpp.inc"

#define GET_OP_CLASSES
#include "ir/loop/LoopOpsOps.cpp.inc"

llvm::SmallVector<onnxc::loop::TensorMapOp> onnxc::loop::tensorMapsOf(KernelOp kernel) {
  return llvm::to_vector(kernel.getBody()->getOps<TensorMapOp>());
}

void onnxc::loop::LoopDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/loop/LoopOpsOps.cpp.inc"
      >();
}
