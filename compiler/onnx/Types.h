// Between ONNX's types and tensors and the graph dialect's.
#pragma once

#include "compiler/onnx/model/Model.h"
#include "ir/graph/Constant.h"

namespace onnxc::importer {

/// Null for a type that is not supported.
mlir::Type toElementType(DataType type, mlir::MLIRContext *context);
DataType toDataType(mlir::Type element);
/// Shares the tensor's bytes, so elements of less than a byte stay packed along one axis. Throws
/// ImportError if its type is not supported.
graph::Constant toConstant(const TensorDef &tensor, mlir::MLIRContext *context);

} // namespace onnxc::importer
