// A model that loops over its classes is exported as alike siblings, each of which filters, sorts
// and suppresses a number of rows that depends on data. Here they become one batch.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// The concat of many parts that the same ops compute, each at a length of its own. Null if they
/// are not such parts.
Tensor concatSiblings(llvm::ArrayRef<Tensor> parts, int64_t axis, FlowBuilder &flow);

} // namespace onnxc::importer
