// Tells each segment of a flow which of its results decide something in a later one, so that
// narrowing keeps them as exact as it would within one segment.
#pragma once

#include "compiler/onnx/Import.h"

namespace onnxc {

/// Sets `kDecidesAttr` on those results.
void markDecidingResults(const Flow &flow,
                         llvm::ArrayRef<mlir::OwningOpRef<mlir::ModuleOp>> segments);

/// Such a segment gains nothing by narrowing, and cannot tell what its values would lose.
bool onlyCopies(mlir::ModuleOp segment);

} // namespace onnxc
