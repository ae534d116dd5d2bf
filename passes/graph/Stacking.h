// Joins quantized weights while they are still packed.
#pragma once

#include "passes/graph/Rewriter.h"

namespace onnxc {

/// Whether the values are the same ops on constants that differ only in their rows.
bool canStackRows(mlir::ValueRange values);

/// Their concatenation along the first axis, as those ops on concatenated constants.
graph::Tensor stackRows(mlir::ValueRange values, graph::Builder &b);

} // namespace onnxc
