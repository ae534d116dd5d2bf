#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// As in NumPy, an operand of rank 1 is a row or column that leaves no axis in the result.
Tensor multiplyMatrices(Tensor lhs, Tensor rhs);

} // namespace onnxc::importer
