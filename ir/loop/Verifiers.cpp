#include "ir/kernel/Axes.h"
#include "ir/loop/LoopOps.h"
#include "ir/target/Target.h"

using namespace mlir;

namespace onnxc::loop {

LogicalResult KernelOp::verify() {
  ArrayRef<int64_t> block = getBlock();
  if (getGrid().size() != 3 || block.size() != 3 || (getCluster() && getCluster()->size() != 3))
    return emitOpError("needs three numbers for its grid, its block and any cluster");
  if (*llvm::min_element(block) < 1 || block[0] * block[1] * block[2] > Target::kMaxThreadsPerBlock)
    return emitOpError() << "needs 1 to " << Target::kMaxThreadsPerBlock << " threads in a block";

  TypeRange arguments = getBody()->getArgumentTypes();
  size_t sizes = getSizes().size();
  if (arguments.size() < sizes + getNumScratch() ||
      !llvm::all_of(arguments.drop_back(sizes), llvm::IsaPred<kernel::BufferType>) ||
      !llvm::all_of(arguments.take_back(sizes), [](Type t) { return t.isSignlessInteger(64); }))
    return emitOpError("must take its buffers, and then an i64 for each size");

  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    if (!isa<LoopDialect>(op->getDialect()) && !isa<kernel::ConstantOp, kernel::ApplyOp>(op))
      return op->emitOpError("cannot be in a scheduled kernel");
    if (isa<BarrierOp, ShuffleOp, ArriveOp>(op) && !getCooperative())
      return op->emitOpError("needs a kernel that is cooperative");
    if (isa<WaitOp>(op) && !getWaits())
      return op->emitOpError("needs a kernel that waits");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

static LogicalResult verifyYield(Operation *op, Region &region, TypeRange expected) {
  auto yield = region.front().empty() ? nullptr : dyn_cast<YieldOp>(region.front().back());
  if (!yield || yield.getValues().getTypes() != expected)
    return op->emitOpError("must end by yielding the types of its results");
  return success();
}

LogicalResult ForOp::verify() {
  TypeRange arguments = getBody()->getArgumentTypes(), carried = getCarried().getTypes();
  if (arguments.empty() || arguments.front() != getCount().getType() ||
      arguments.drop_front() != carried || getInitial().getTypes() != carried)
    return emitOpError("must take the counter, and then what it carries");
  return verifyYield(*this, getBodyRegion(), carried);
}

LogicalResult IfOp::verify() {
  if (getOtherwise().getTypes() != getValues().getTypes())
    return emitOpError("needs another value for each result");
  return verifyYield(*this, getBodyRegion(), getValues().getTypes());
}

static LogicalResult verifyAccess(Operation *op, kernel::BufferType buffer, TypeRange values) {
  Type scalar = kernel::scalarTypeOf(buffer.getElementType());
  if (!llvm::all_of(values, [&](Type type) { return type == scalar; }))
    return op->emitOpError() << "needs values of type " << scalar;
  if (!llvm::isPowerOf2_64(values.size()) ||
      std::ssize(values) * graph::byteWidth(buffer.getElementType()) > Target::kMaxAccessBytes)
    return op->emitOpError("must take a power of two of elements, and at most 16 bytes");
  return success();
}

LogicalResult LoadOp::verify() {
  return verifyAccess(*this, getBuffer().getType(), getValues().getTypes());
}

LogicalResult StoreOp::verify() {
  if (Access access = getBuffer().getType().getAccess();
      access != Access::Write && access != Access::Shared)
    return emitOpError() << "cannot take a " << stringifyAccess(access) << " buffer";
  return verifyAccess(*this, getBuffer().getType(), getValues().getTypes());
}

LogicalResult ReportOp::verify() {
  if (getFault().getType().getAccess() != Access::Fault)
    return emitOpError("needs a fault buffer");
  return success();
}

LogicalResult SharedOp::verify() {
  std::optional<int64_t> count = getType().getNumElements().constant();
  if (getType().getAccess() != Access::Shared || !count ||
      getByteOffset() % Target::kMaxAccessBytes != 0)
    return emitOpError("gives a shared buffer of fixed size, at a multiple of 16 bytes");
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (!kernel || getByteOffset() + *count * graph::byteWidth(getType().getElementType()) >
                     kernel.getSharedBytes())
    return emitOpError("ends past its kernel's shared memory");
  return success();
}

LogicalResult TensorMapOp::verify() {
  size_t rank = getExtents().size();
  if (rank < 1 || rank > kMaxTensorMapRank || getStrides().size() != rank ||
      getBox().size() != rank || getSteps().size() != rank)
    return emitOpError("needs as many extents, strides, box sizes and steps, and at most ")
           << kMaxTensorMapRank;
  Type element = getBuffer().getType().getElementType();
  int64_t rowBytes = getBox()[0] * graph::byteWidth(element);
  if (!getStrides()[0].is(1) || getSteps()[0] != 1 || !llvm::is_contained({32, 64, 128}, rowBytes))
    return emitOpError("needs a box whose rows are 32, 64 or 128 contiguous bytes");
  for (auto [size, step] : llvm::zip_equal(getBox(), getSteps()))
    if (size < 1 || step < 1 || step > kMaxBoxStep || size * step > kMaxBoxSpan)
      return emitOpError("has a box that the copy engine cannot take");
  if (getRoundsToTf32() && !element.isF32())
    return emitOpError("can round only f32");
  return success();
}

LogicalResult ShuffleOp::verify() {
  if (getLaneMask() < 1 || getLaneMask() >= Target::kWarpSize)
    return emitOpError("needs another lane of the warp");
  return success();
}

LogicalResult ArriveOp::verify() {
  kernel::BufferType counters = getCounters().getType();
  if (counters.getAccess() != Access::Write || !counters.getElementType().isInteger(32))
    return emitOpError("needs counters of 32 bits that it may write");
  return success();
}

LogicalResult IntrinsicOp::verify() {
  auto isOneArray = [](TypeRange types) {
    return types.size() < 2 || (llvm::all_equal(types) && types.front().isIntOrFloat());
  };
  for (Region &lambda : getLambdas()) {
    auto yield = lambda.front().empty() ? nullptr : dyn_cast<YieldOp>(lambda.front().back());
    if (!yield || !isOneArray(yield.getValues().getTypes()))
      return emitOpError("needs lambdas that each yield one value, or scalars of one type");
  }
  if (!isOneArray(getValues().getTypes()))
    return emitOpError("gives one value, or scalars of one type");
  return success();
}

} // namespace onnxc::loop
