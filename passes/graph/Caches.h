#pragma once

#include "mlir/IR/Value.h"

namespace onnxc {

/// On a scatter: the axes along which data says where an update goes. The updates have the input's
/// rank, and keep their position along the other axes. Each run of the last axis, a row, stays
/// whole.
constexpr llvm::StringLiteral kRowUpdatesAttr = "graph.row_updates";

/// Whether it is a view of a cache that is updated in place, and so is mostly unused.
bool isUpdatedCache(mlir::Value value);

} // namespace onnxc
