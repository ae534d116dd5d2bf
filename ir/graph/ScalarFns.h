// Kinds of scalar functions that the builder and the cost estimates agree on.
#pragma once

#include "ir/graph/GraphOps.h"

namespace onnxc::graph {

/// A root, an exponential, a trigonometric function or the like. It takes only floats, and costs
/// many instructions.
inline bool isSpecialFunction(ScalarFn fn) {
  return fn >= ScalarFn::Sqrt && fn <= ScalarFn::Sigmoid;
}

} // namespace onnxc::graph
