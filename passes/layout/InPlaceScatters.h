// A scatter whose input nothing else reads has that input written straight into its own buffer, and
// so needs no copy.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::layout {

/// On a scatter: its buffer holds its input already.
constexpr llvm::StringLiteral kUpdatesInputAttr = "layout.updates_input";

/// After every other value has its place.
void updateScattersInPlace(mlir::func::FuncOp function);

/// The scatter that the value is written into, or null.
graph::ScatterOp scatterHolding(mlir::Value value);

} // namespace onnxc::layout
