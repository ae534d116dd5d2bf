// The dialect's types and functions, as the runtime's arithmetic names them.
#pragma once

#include "ir/graph/GraphOps.h"
#include "runtime/numeric/Elements.h"

namespace onnxc::graph {

format::ElementType storageOf(mlir::Type element);
/// For the functions that a graph may apply.
format::ScalarFunction functionOf(ScalarFn fn);

} // namespace onnxc::graph
