// Evaluates a mask at a symbolic index, however an exporter spelled it: as comparisons of
// positions, as a triangular constant, or as arithmetic on those.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/symbolic/Analyzer.h"

#include <variant>

namespace onnxc {

/// No score of factors that make sense comes near this.
constexpr double kHidingFill = -1e30;

class MaskValues {
public:
  /// Nothing known, an integer's formula, or the value of a float or a truth.
  using Scalar = std::variant<std::monostate, sym::Expr, double>;

  /// value[index], wherever `facts` hold.
  Scalar evaluate(mlir::Value value, const graph::Shape &index, const sym::Analyzer &facts);

  /// The comparisons that the last evaluation's facts did not decide.
  llvm::ArrayRef<sym::Cond> undecided() const { return open; }

private:
  /// Of a constant matrix whose diagonals are each one value: from this column - row on, that
  /// value.
  using Diagonals = llvm::SmallVector<std::pair<int64_t, double>>;

  Scalar at(mlir::Value value, const graph::Shape &index);
  Scalar ofConstant(graph::ConstantOp op, const graph::Shape &index);
  Scalar ofElementwise(graph::ElementwiseOp op, const graph::Shape &index);
  Scalar decide(const sym::Cond &condition);

  const sym::Analyzer *known = nullptr;
  int stepsLeft = 0;
  llvm::SmallVector<sym::Cond> open;
  /// Empty for any other matrix.
  llvm::DenseMap<mlir::Attribute, Diagonals> diagonals;
};

} // namespace onnxc
