#include "ir/loop/LoopOps.h"

#include "ir/loop/LoopOpsDialect.cpp.inc"

#define GET_OP_CLASSES
#include "ir/loop/LoopOpsOps.cpp.inc"

llvm::SmallVector<onnxc::loop::TensorMapOp> onnxc::loop::tensorMapsOf(KernelOp kernel) {
  return llvm::to_vector(kernel.getBody()->getOps<TensorMapOp>());
}

mlir::LogicalResult onnxc::loop::TensorMapOp::verify() {
  size_t rank = getExtents().size();
  if (!mlir::isa<KernelOp>((*this)->getParentOp()))
    return emitOpError("must be directly in a kernel");
  if (rank < 1 || rank > kMaxTensorMapRank || getStrides().size() != rank ||
      getBox().size() != rank || getSteps().size() != rank)
    return emitOpError("needs as many extents, strides, box sizes and steps, and at most ")
           << kMaxTensorMapRank;
  int64_t rowBytes = getBox()[0] * graph::byteWidth(getBuffer().getType().getElementType());
  if (!getStrides()[0].is(1) || getSteps()[0] != 1 || !llvm::is_contained({32, 64, 128}, rowBytes))
    return emitOpError("needs a box whose rows are 32, 64 or 128 contiguous bytes");
  for (auto [size, step] : llvm::zip_equal(getBox(), getSteps()))
    if (size < 1 || step < 1 || step > kMaxBoxStep || size * step > kMaxBoxSpan)
      return emitOpError("has a box that the copy engine cannot take");
  return mlir::success();
}

void onnxc::loop::LoopDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/loop/LoopOpsOps.cpp.inc"
      >();
}
