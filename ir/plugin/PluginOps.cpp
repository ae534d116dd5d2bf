#include "ir/plugin/PluginOps.h"

using namespace mlir;

#include "ir/plugin/PluginOpsDialect.cpp.inc"
#define GET_OP_CLASSES
#include "ir/plugin/PluginOpsOps.cpp.inc"

namespace onnxc::plugin {

void PluginDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/plugin/PluginOpsOps.cpp.inc"
      >();
}

LogicalResult CallOp::verify() {
  size_t launches = getCallees().size();
  if (launches == 0 || getGrids().size() != 3 * launches || getBlocks().size() != 3 * launches ||
      getSharedBytes().size() != launches)
    return emitOpError("needs a grid, a block and shared bytes for each callee");
  if (getCounts().empty() || getCounts().size() != getElements().size())
    return emitOpError("needs a type and a count for each of its buffers");
  if (!llvm::all_of(getHandle().getUsers(), llvm::IsaPred<ResultOp>))
    return emitOpError("gives a handle that only plugin.result can take");
  return success();
}

LogicalResult ResultOp::verify() {
  auto call = getHandle().getDefiningOp<CallOp>();
  if (!call || getPosition() >= call.getElements().size() ||
      call.getElements()[getPosition()] != TypeAttr::get(getType().getElementType()))
    return emitOpError("must name a buffer of a plugin.call, of its own element type");
  return success();
}

LogicalResult LaunchOp::verify() {
  if (!llvm::hasSingleElement(*(*this)->getBlock()))
    return emitOpError("must be alone in its kernel");
  if (getGrid().size() != 3 || getBlock().size() != 3)
    return emitOpError("needs three numbers for its grid and its block");
  return success();
}

LaunchOp launchOf(kernel::DefOp def) {
  return def.getBody()->empty() ? nullptr : dyn_cast<LaunchOp>(def.getBody()->front());
}

} // namespace onnxc::plugin
