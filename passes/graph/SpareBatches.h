// A grouped product has as many tiles as its routes could need, and uses only the first ones.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

/// On `select(position < count, x, 0)`, of positions along the first axis and one count: no result
/// of the model depends on the zeros. So they need not be stored, nor `x` computed there.
constexpr llvm::StringLiteral kSpareBatchesAttr = "graph.spare_batches";

/// The count of such a select; or null.
mlir::Value liveBatchesOf(mlir::Operation *op);

} // namespace onnxc
