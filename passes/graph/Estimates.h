// Sizes as they usually are. They choose among right answers, and prove nothing.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc {

class Estimates {
public:
  explicit Estimates(mlir::func::FuncOp function) : sizes(graph::typicalSizes(function)) {}

  const sym::Valuation &valuation() const { return sizes; }
  int64_t of(const sym::Expr &expr) const { return expr.evaluate(sizes).value_or(INT32_MAX); }
  int64_t elements(mlir::Value value) const { return of(graph::typeOf(value).getNumElements()); }

  /// A generated matmul, pointwise convolution or attention with so few rows that it only waits
  /// for memory. It has time for other work while it loads.
  bool hasFewRows(mlir::Operation *op) const;

private:
  sym::Valuation sizes;
};

} // namespace onnxc
