// Has the parts of a stored concat written straight into it, where that saves a copy.
//
// A part may have other readers, which then read it there. So a concat that grows layer by layer,
// as in a dense block, is one buffer that each layer extends.
#pragma once

#include "passes/graph/Estimates.h"

namespace onnxc::layout {

/// Everything else has its layout.
void writeConcatsInPlace(mlir::func::FuncOp function, const sym::Analyzer &facts,
                         const Estimates &estimates);

} // namespace onnxc::layout
