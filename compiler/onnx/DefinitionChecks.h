// What ONNX says of an operator's inputs, but the function that defines the operator lets through.
#pragma once

#include "compiler/onnx/Checks.h"

namespace onnxc::importer {

/// Replaces the values at fault with ones that make the definition give NaN.
void checkInputsOfDefinition(const NodeDef &node, llvm::MutableArrayRef<Tensor> inputs,
                             Checks &checks);

} // namespace onnxc::importer
