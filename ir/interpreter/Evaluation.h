// What the interpreter's files share.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::graph {

using Index = llvm::SmallVector<int64_t>;

/// One run of an op, with its sizes as numbers.
struct Evaluation {
  llvm::ArrayRef<Constant> operands;
  const sym::Valuation &sizes;
  /// The result's.
  Index shape;

  Index numbers(llvm::ArrayRef<sym::Expr> exprs) const;
};

/// Calls `visit` with each index into `shape`, in row-major order.
template <typename Visit>
void forEachIndex(Constant::Dims shape, Visit visit) {
  Index index(shape.size(), 0);
  for (bool more = !llvm::is_contained(shape, 0); more;) {
    visit(Constant::Dims(index));
    size_t axis = shape.size();
    while (axis > 0 && ++index[axis - 1] == shape[axis - 1])
      index[--axis] = 0;
    more = axis > 0;
  }
}

/// The row-major position of the index whose entries `entry` gives, or -1 if it is out of bounds.
template <typename Entry>
int64_t positionOf(Constant::Dims shape, Entry entry) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t at = entry(axis);
    if (at < 0 || at >= shape[axis])
      return -1;
    position = position * shape[axis] + at;
  }
  return position;
}

Constant evaluateOp(ReduceOp op, const Evaluation &run);
Constant evaluateOp(PoolOp op, const Evaluation &run);
Constant evaluateOp(MatmulOp op, const Evaluation &run);
Constant evaluateOp(ConvOp op, const Evaluation &run);
Constant evaluateOp(AttentionOp op, const Evaluation &run);

} // namespace onnxc::graph
