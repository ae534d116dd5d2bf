// The numbers between which an integer tensor's elements lie, also where they are computed as
// floats.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/symbolic/Analyzer.h"

namespace onnxc::importer {

/// It holds unless a NaN is cast to an integer on the way, so whoever relies on it must check it.
sym::Range rangeUnlessNan(mlir::Value integers, const sym::Analyzer &facts);

} // namespace onnxc::importer
