#include "passes/graph/Stacking.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static SmallVector<Value> operandsAt(ValueRange values, unsigned position) {
  return llvm::map_to_vector(
      values, [&](Value value) { return value.getDefiningOp()->getOperand(position); });
}

/// One value that is repeated for the rows of them all. It is defined before the first.
static bool isShared(Operation *op, ValueRange operands) {
  return isa<BroadcastOp>(op) && llvm::all_equal(operands) &&
         typeOf(operands.front()).getDim(0).is(1);
}

bool canStackRows(ValueRange values) {
  Operation *first = values.front().getDefiningOp();
  auto isAlike = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return op && op->getName() == first->getName() && typeOf(value).getRank() > 0 &&
           typeOf(value).getShape().drop_front() ==
               typeOf(values.front()).getShape().drop_front() &&
           typeOf(value).getElementType() == typeOf(values.front()).getElementType() &&
           (isa<ConstantOp>(op) || op->getAttrDictionary() == first->getAttrDictionary());
  };
  if (!isa_and_present<ConstantOp, ElementwiseOp, BroadcastOp, ReshapeOp>(first) ||
      !llvm::all_of(values, isAlike))
    return false;
  return llvm::all_of(llvm::seq(first->getNumOperands()), [&](unsigned position) {
    SmallVector<Value> operands = operandsAt(values, position);
    auto keepsRows = [](Value from, Value to) {
      return typeOf(from).getRank() > 0 && typeOf(from).getDim(0) == typeOf(to).getDim(0);
    };
    return isShared(first, operands) ||
           (llvm::equal(operands, values, keepsRows) && canStackRows(operands));
  });
}

Tensor stackRows(ValueRange values, graph::Builder &b) {
  Operation *first = values.front().getDefiningOp();
  if (isa<ConstantOp>(first))
    return b.constant(Constant::concat(
        llvm::map_to_vector(values, [](Value value) { return *constantOf(value); }), 0));
  Shape shape(typeOf(values.front()).getShape());
  for (Value value : values.drop_front())
    shape[0] = shape[0] + typeOf(value).getDim(0);
  IRMapping stacked;
  for (OpOperand &operand : first->getOpOperands())
    if (SmallVector<Value> operands = operandsAt(values, operand.getOperandNumber());
        !isShared(first, operands))
      stacked.map(operand.get(), stackRows(operands, b));
  Value result = b.ops().clone(*first, stacked)->getResult(0);
  result.setType(graph::TensorType::get(shape, typeOf(result).getElementType()));
  return b.tensor(result);
}

} // namespace onnxc
