#include "ir/plan/PlanOps.h"

using namespace mlir;

#include "ir/plan/PlanOpsDialect.cpp.inc"
#define GET_OP_CLASSES
#include "ir/plan/PlanOpsOps.cpp.inc"

namespace onnxc::plan {

void PlanDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/plan/PlanOpsOps.cpp.inc"
      >();
}

LaunchOp StepOp::getLaunch() { return cast<LaunchOp>(getBody()->back()); }

LogicalResult StepOp::verify() {
  if (getBody()->empty() || !isa<LaunchOp>(getBody()->back()))
    return emitOpError("must end with a plan.launch, which takes what the libraries refuse");
  return success();
}

sym::Expr bytesOf(Value buffer) {
  auto type = cast<kernel::BufferType>(buffer.getType());
  return type.getNumElements() * graph::byteWidth(type.getElementType());
}

} // namespace onnxc::plan
