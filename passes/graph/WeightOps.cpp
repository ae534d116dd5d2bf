#include "passes/graph/WeightOps.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

WeightOps WeightOps::of(Value value) {
  constexpr size_t kMaxOps = 64;
  WeightOps found;
  for (SmallVector<Value> pending = {value}; !pending.empty();) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (auto constant = dyn_cast_if_present<ConstantOp>(op))
      found.readsBytes |=
          constant.getType().getElementType().isInteger(8) && !constant.getValue().isSplat();
    else if (quantizesConstant(op))
      found.readsBytes = true;
    else if (found.ops.size() > kMaxOps ||
             !isa_and_present<ElementwiseOp, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, GatherOp,
                              IotaOp>(op))
      return {};
    else if (found.ops.insert(op))
      llvm::append_range(pending, op->getOperands());
  }
  return found;
}

} // namespace onnxc
