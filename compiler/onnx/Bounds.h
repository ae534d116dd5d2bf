// The least and greatest elements that an integer tensor can have, from how it is computed.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/symbolic/Analyzer.h"

namespace onnxc::importer {

/// Inclusive, and an empty one is unknown. They say nothing of a tensor without elements.
struct Bounds {
  std::optional<sym::Expr> least, greatest;
};

Bounds boundsOf(mlir::Value integers, const sym::Analyzer &facts);

} // namespace onnxc::importer
