// Chooses between a valid library call and a generated kernel. Either choice gives the right
// result.
#pragma once

#include "passes/Passes.h"

namespace onnxc {

/// Why a generated kernel should be faster for this graph.conv, graph.matmul or graph.attention,
/// or nothing if the library should be.
std::optional<std::string> preferGenerated(mlir::Operation *op, const LibraryOptions &options,
                                           const sym::Analyzer &facts);

} // namespace onnxc
