#pragma once

#include "compiler/onnx/Node.h"
#include "compiler/onnx/plugins/Plugin.h"

namespace onnxc::importer {

/// Makes a plugin.call of the node, and gives all the plugin's outputs. The attributes are the
/// node's. An input that is left out is null.
Tensors callPlugin(const KernelPlugin &plugin, llvm::ArrayRef<Tensor> inputs, Node &node,
                   Builder &b);

} // namespace onnxc::importer
