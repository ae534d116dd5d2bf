#include "passes/graph/IndexMaps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

sym::Expr rowMajorPosition(ArrayRef<sym::Expr> index, ArrayRef<sym::Expr> shape) {
  sym::Expr position = 0;
  for (auto [subscript, size] : llvm::zip_equal(index, shape))
    position = position * size + subscript;
  return position;
}

Shape reshapeIndex(ArrayRef<sym::Expr> index, ArrayRef<sym::Expr> from, ArrayRef<sym::Expr> to) {
  Shape result(to.size(), 0);
  // Axes that both shapes share at either end keep their subscripts, which spares the analyzer.
  MutableArrayRef<sym::Expr> open = result;
  for (bool shrank = true; shrank && !from.empty() && !to.empty();) {
    if (from.front().is(1) || to.front().is(1) || from.front() == to.front()) {
      bool dropsFrom = !to.front().is(1) || from.front().is(1);
      bool dropsTo = !from.front().is(1) || to.front().is(1);
      if (dropsFrom && dropsTo)
        open.front() = index.front();
      index = index.drop_front(dropsFrom), from = from.drop_front(dropsFrom);
      open = open.drop_front(dropsTo), to = to.drop_front(dropsTo);
    } else if ((shrank = from.back() == to.back())) {
      open.back() = index.back();
      index = index.drop_back(), from = from.drop_back();
      open = open.drop_back(), to = to.drop_back();
    }
  }
  // So do runs of axes with as many elements, or the position would be a product of all the sizes.
  for (size_t source = 1; source < from.size(); ++source) {
    sym::Expr count = sym::product(from.drop_front(source));
    for (size_t target = 1; target < to.size() && !count.constant(); ++target) {
      if (sym::product(to.drop_front(target)) != count)
        continue;
      Shape parts =
          reshapeIndex(index.take_front(source), from.take_front(source), to.take_front(target));
      parts.append(
          reshapeIndex(index.drop_front(source), from.drop_front(source), to.drop_front(target)));
      llvm::copy(parts, open.begin());
      return result;
    }
  }
  sym::Expr position = rowMajorPosition(index, from);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    sym::Expr quotient = position / sym::product(to.drop_front(axis + 1));
    open[axis] = axis == 0 ? quotient : quotient % to[axis];
  }
  return result;
}

std::optional<Shape> indexIntoInput(Operation *op, ArrayRef<sym::Expr> index) {
  if (!isa<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(op))
    return std::nullopt;
  ArrayRef<sym::Expr> from = typeOf(op->getOperand(0)).getShape();
  ArrayRef<sym::Expr> to = typeOf(op->getResult(0)).getShape();
  if (isa<ReshapeOp>(op))
    return reshapeIndex(index, to, from);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return Shape(applyPermutation(index, invertPermutationVector(transpose.getPerm())));
  Shape at(index);
  for (auto [axis, subscript] : llvm::enumerate(at)) {
    if (auto slice = dyn_cast<SliceOp>(op))
      subscript = slice.getStarts()[axis] + subscript * slice.getSteps()[axis];
    else if (from[axis] != to[axis])
      subscript = sym::select(sym::eq(from[axis], 1), 0, subscript);
  }
  return at;
}

} // namespace onnxc
