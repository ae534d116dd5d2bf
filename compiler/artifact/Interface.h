// What a model.bin says of a model's inputs, outputs, sizes and flow.
#pragma once

#include "compiler/artifact/SizeProgram.h"
#include "compiler/onnx/flow/Flow.h"

namespace onnxc::artifact {

template <typename T>
T &addTo(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

/// A function of plan ops has the interface of a flow without instructions.
Flow interfaceOf(mlir::func::FuncOp plan);

/// Fills in all but the programs and segments. Further sizes go through the result.
SizeProgram describe(const Flow &flow, format::ModelT &model);

format::ElementType formatTypeOf(importer::DataType type);

} // namespace onnxc::artifact
