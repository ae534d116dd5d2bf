#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

class Node;

/// Where along the axis, which stays with size 1, the maximum or minimum is. NaN beats all numbers.
Tensor positionOfExtreme(Combiner extreme, Tensor x, int64_t axis, bool last);

/// For a reduction that has no result for no elements.
void expectTerms(Node &node, graph::Tensor x, llvm::ArrayRef<int64_t> axes);

} // namespace onnxc::importer
