#include "passes/graph/SpareBatches.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static Value beforeViews(Value value) {
  while (isa_and_present<BroadcastOp, ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value liveBatchesOf(Operation *op) {
  if (!op->hasAttr(kSpareBatchesAttr) || !applies(op, {ScalarFn::Select}))
    return nullptr;
  ElementwiseOp isLive = definedBy(beforeViews(op->getOperand(0)), ScalarFn::Lt);
  if (!isLive || !beforeViews(isLive.getOperand(0)).getDefiningOp<IotaOp>())
    return nullptr;
  Value count = beforeViews(isLive.getOperand(1));
  return typeOf(count).getNumElements().is(1) ? count : nullptr;
}

} // namespace onnxc
