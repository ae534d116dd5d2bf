// Between protobuf's messages and Model.h, for the sources that include ONNX's headers.
#pragma once

#include "compiler/onnx/model/Model.h"

namespace onnx {
class AttributeProto;
class FunctionProto;
} // namespace onnx

namespace onnxc::importer {

/// These are for what ONNX's library holds, which has no external data.
FunctionDef convertFunction(onnx::FunctionProto function);
AttributeDef convertAttribute(onnx::AttributeProto attribute);

} // namespace onnxc::importer
