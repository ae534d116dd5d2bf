#include "ir/interpreter/KnownValues.h"

#include "ir/graph/constant/Storage.h"
#include "ir/interpreter/Evaluation.h"
#include "ir/interpreter/Interpreter.h"
#include "ir/routine/RoutineOps.h"

using namespace mlir;

namespace onnxc::graph {

std::optional<Constant> KnownValues::compactOf(Value value) {
  // Chains may be too long for recursion.
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value next = pending.back();
    Operation *op = next.getDefiningOp();
    if (known.contains(next)) {
      pending.pop_back();
    } else if (!op || !isa<GraphDialect, routine::RoutineDialect>(op->getDialect())) {
      known[next] = std::nullopt;
    } else {
      auto open = llvm::find_if(op->getOperands(), [&](Value operand) {
        auto found = known.find(operand);
        return found == known.end() || !found->second;
      });
      if (open != op->operand_end() && !known.contains(*open)) {
        pending.push_back(*open);
      } else {
        std::optional<Constant> derived = open == op->operand_end() ? derive(op) : std::nullopt;
        known[next] = derived;
      }
    }
  }
  return known[value];
}

std::optional<Constant> KnownValues::wholeOf(Value value) {
  std::optional<Index> shape = typeOf(value).getStaticShape();
  std::optional<Constant> compact = shape ? compactOf(value) : std::nullopt;
  if (!shape || !compact)
    return std::nullopt;
  return compact->shape() == Constant::Dims(*shape) ? *compact : compact->broadcast(*shape);
}

static std::optional<Constant> applyCompactly(ElementwiseOp op, SmallVector<Constant> operands) {
  Index shape(op.getType().getRank(), 1);
  for (const Constant &operand : operands)
    for (auto [size, own] : llvm::zip_equal(shape, operand.shape())) {
      if (own != 1 && size != 1 && own != size)
        return std::nullopt;
      size = own == 1 ? size : own;
    }
  for (Constant &operand : operands)
    if (operand.shape() != Constant::Dims(shape))
      operand = operand.broadcast(shape);
  return Constant::elementwise(op.getFn(), op.getType().getElementType(), operands);
}

/// Keeps the axes that do not repeat, if the reshape only adds and removes axes of size 1.
static std::optional<Constant> reshapeCompactly(ReshapeOp op, const Constant &input) {
  ArrayRef<sym::Expr> from = typeOf(op.getInput()).getShape();
  Index shape;
  size_t axis = 0;
  for (const sym::Expr &size : op.getType().getShape()) {
    while (axis < from.size() && from[axis].is(1))
      ++axis;
    if (!size.is(1) && (axis == from.size() || from[axis] != size))
      return std::nullopt;
    shape.push_back(size.is(1) ? 1 : input.shape()[axis++]);
  }
  if (!llvm::all_of(input.shape().drop_front(axis), [](int64_t size) { return size == 1; }))
    return std::nullopt;
  return input.reshaped(shape);
}

std::optional<Constant> KnownValues::derive(Operation *op) {
  TensorType type = typeOf(op->getResult(0));
  SmallVector<Constant> operands;
  for (Value operand : op->getOperands())
    operands.push_back(compactOf(operand).value_or(Constant()));

  if (auto constant = dyn_cast<ConstantOp>(op)) {
    Constant value = constant.getValue();
    return value.size() > kMaxSmallConstant && value.isSplat() ? withoutRepeats(value) : value;
  }
  if (auto elementwise = dyn_cast<ElementwiseOp>(op))
    return applyCompactly(elementwise, operands);
  // A check that fails is left to run, since only that reports it.
  if (isa<CheckOp>(op))
    return static_cast<double>(operands[0].size()) <= kMaxFoldingWork &&
                   !llvm::is_contained(operands[0].ints(), 0)
               ? std::optional(operands[0])
               : std::nullopt;
  if (isa<BroadcastOp>(op))
    return operands[0];
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return operands[0].transposed(transpose.getPerm());
  if (isa<ReshapeOp, SliceOp, GatherOp>(op) && operands[0].size() == 1)
    return operands[0].reshaped(Index(type.getRank(), 1));
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    if (std::optional<Constant> result = reshapeCompactly(reshape, operands[0]))
      return result;

  bool usesSymbols = false;
  op->getAttrDictionary().walk([&](ExprsAttr exprs) {
    usesSymbols |= llvm::any_of(exprs.getValue(), [](const auto &e) { return !e.constant(); });
  });
  if (usesSymbols || !type.getStaticShape() || workOf(op) > kMaxFoldingWork)
    return std::nullopt;
  bool repeats = false;
  for (auto [value, operand] : llvm::zip(op->getOperands(), operands)) {
    std::optional<Constant> whole = wholeOf(value);
    if (!whole)
      return std::nullopt;
    repeats |= whole->size() > operand.size();
    operand = *whole;
  }
  Constant result = evaluate(op, operands);
  return repeats && isa<ReshapeOp, SliceOp>(op) ? withoutRepeats(result) : result;
}

} // namespace onnxc::graph
