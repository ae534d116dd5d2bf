// TensorRT's commonest plugins, as plugins of onnxc's own with graph ops around them.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

Tensor lowerEfficientNms(Node &node, Builder &b);
Tensor lowerDeformableAttention(Node &node, Builder &b);

} // namespace onnxc::importer
