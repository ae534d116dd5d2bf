#include "passes/graph/WeightOps.h"

#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

WeightOps WeightOps::of(Value value, bool anyIndices) {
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
      llvm::append_range(pending, op->getOperands().take_front(
                                      anyIndices && isa<GatherOp>(op) ? 1 : op->getNumOperands()));
  }
  return found;
}

WeightSources WeightSources::of(Value weight) {
  WeightOps made = WeightOps::of(weight, /*anyIndices=*/true);
  WeightSources found = {.areScales = made.readsBytes};
  for (Operation *op : made.ops)
    if (found.areScales || isa<GatherOp>(op))
      for (Value operand : op->getOperands())
        if (std::optional<Constant> constant = constantOf(operand);
            constant && constant->elementType().isF32())
          found.constants.push_back(*constant);
  return found;
}

bool WeightSources::fits(const Constant &source, Type narrow) const {
  return areScales ? holdsScales(source, narrow) : holdsTerms(source, narrow);
}

SmallVector<Operation *> fromScalesByColumn(MatmulOp op) {
  auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
  if (!transpose || typeOf(transpose).getRank() != 2 || unpackingOps(transpose).empty())
    return {};
  SmallVector<Operation *> chain = {transpose};
  // A slice cuts off the padding of the last block.
  for (Value rows = transpose.getInput(); isa_and_present<SliceOp, ReshapeOp>(rows.getDefiningOp());
       rows = chain.front()->getOperand(0)) {
    chain.insert(chain.begin(), rows.getDefiningOp());
    graph::TensorType from = typeOf(chain.front()->getOperand(0));
    if (from.getRank() == 0 || from.getDim(0) != typeOf(rows).getDim(0))
      return {};
  }
  ElementwiseOp scaled = definedBy(chain.front()->getOperand(0), ScalarFn::Mul);
  std::optional<Constant> scales =
      scaled ? constantOf(beforeBroadcast(scaled.getOperand(1))) : std::nullopt;
  if (!scales || scales->shape().size() != 3 || scales->shape().back() != 1)
    return {};
  chain.insert(chain.begin(), scaled);
  return chain;
}

} // namespace onnxc
