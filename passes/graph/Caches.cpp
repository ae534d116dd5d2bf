#include "passes/graph/Caches.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

bool isUpdatedCache(Value value) {
  Operation *op = value.getDefiningOp();
  while (isa_and_present<ReshapeOp, TransposeOp, BroadcastOp, PadOp, SliceOp>(op) ||
         (op && changesFloatType(op)))
    op = op->getOperand(0).getDefiningOp();
  auto scatter = dyn_cast_if_present<ScatterOp>(op);
  return scatter && !scatter.getCombiner();
}

} // namespace onnxc
