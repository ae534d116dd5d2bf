// Finds the values that decide something: positions, thresholds, sizes and whatever is ranked.
// Rounding one of them changes which element is taken, not just its last digit.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc {

/// On a function's result that decides something where it is used.
constexpr llvm::StringLiteral kDecidesAttr = "graph.decides";

/// The float values that lead to a comparison or an index, back to the last layer on tensor cores.
llvm::DenseSet<mlir::Value> findDecidingValues(mlir::func::FuncOp function);

} // namespace onnxc
