#include "passes/fusion/PluginSteps.h"

using namespace mlir;

namespace onnxc::fusion {

static SmallVector<Value> buffersToWrite(plugin::CallOp call, Placements &placements,
                                         OpBuilder &buffers) {
  SmallVector<Value> writes(call.getCounts().size());
  for (Operation *user : call->getUsers())
    writes[cast<plugin::ResultOp>(user).getPosition()] = placements.of(user->getResult(0)).buffer;
  for (auto [buffer, element, count] :
       llvm::zip_equal(writes, call.getElements().getAsValueRange<TypeAttr>(), call.getCounts()))
    if (!buffer)
      buffer = buffers.create<plan::TemporaryOp>(
          buffers.getUnknownLoc(),
          kernel::BufferType::get(call.getContext(), Access::Write, element, count), ValueRange());
  return writes;
}

static OwningOpRef<kernel::DefOp> makeKernel(plugin::CallOp call, size_t launch, ValueRange reads,
                                             ValueRange writes) {
  OpBuilder b(call.getContext());
  ArrayRef<sym::Expr> none;
  OwningOpRef<kernel::DefOp> def = b.create<kernel::DefOp>(
      call.getLoc(), "plugin", none, none, none, none, none, ArrayRef<int64_t>(), sym::Cond());
  Block &body = def->getBodyRegion().emplaceBlock();
  for (Value buffer : reads) {
    auto type = cast<kernel::BufferType>(buffer.getType());
    body.addArgument(kernel::BufferType::get(b.getContext(), Access::Read, type.getElementType(),
                                             type.getNumElements()),
                     b.getUnknownLoc());
  }
  for (Value buffer : writes)
    body.addArgument(buffer.getType(), b.getUnknownLoc());
  b.setInsertionPointToEnd(&body);
  b.create<plugin::LaunchOp>(call.getLoc(), call.getLabel(), call.getSource(),
                             cast<StringAttr>(call.getCallees()[launch]).getValue(),
                             call.getSizes(), call.getGrids().slice(3 * launch, 3),
                             call.getBlocks().slice(3 * launch, 3), call.getSharedBytes()[launch]);
  return def;
}

void addPluginSteps(plugin::CallOp call, Placements &placements, OpBuilder &buffers, Block &steps,
                    ShareKernel share) {
  SmallVector<Value> reads = llvm::map_to_vector(call.getInputs(), [&](Value input) {
    return placements.of(layout::ViewChain(input).base).buffer;
  });
  SmallVector<Value> writes = buffersToWrite(call, placements, buffers);
  sym::Expr bytes = 0;
  for (Value buffer : llvm::concat<Value>(reads, writes))
    bytes = bytes + plan::bytesOf(buffer);
  for (size_t launch : llvm::seq(call.getCallees().size())) {
    kernel::DefOp def = share(makeKernel(call, launch, reads, writes));
    OpBuilder b(call.getContext());
    b.setInsertionPointToEnd(&steps);
    auto step = b.create<plan::StepOp>(call.getLoc(), sym::Expr(0), bytes, 0, ArrayRef<int64_t>());
    step->setAttr(plan::kUpdatesAttr, b.getUnitAttr());
    b.setInsertionPointToEnd(&step.getBodyRegion().emplaceBlock());
    b.create<plan::LaunchOp>(b.getUnknownLoc(), def.getSymName(), reads, writes);
  }
}

} // namespace onnxc::fusion
