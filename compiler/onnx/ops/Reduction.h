#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// Where along the axis, which stays with size 1, the maximum or minimum is. NaN beats all numbers.
Tensor positionOfExtreme(Combiner extreme, Tensor x, int64_t axis, bool last);

} // namespace onnxc::importer
