// Operands that a product reads in place, through indices that are data: an expert's weights, or
// the pages of a cache. A copy of them would cost more than the product.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

struct GatheredOperand {
  /// Empty unless it is a matmul's weights or attention's keys or values, and is gathered.
  static std::optional<GatheredOperand> of(mlir::OpOperand &operand);

  llvm::SmallVector<graph::GatherOp, 2> gathers;
  /// Those, and all else that the product's kernel computes for the operand.
  llvm::SetVector<mlir::Operation *> ops;
};

} // namespace onnxc
