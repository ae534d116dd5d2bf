// Turns an ONNX file into the graph dialect.
#pragma once

#include "compiler/Options.h"
#include "compiler/onnx/flow/Flow.h"
#include "ir/graph/Weights.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace onnxc {

struct ImportedModel {
  /// Each has one function, @main. They are the flow's segments, or the model with its `condition`
  /// true and with it false, or else there is one.
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> parts;
  std::optional<Flow> flow;
  /// Of the model's external data.
  std::vector<std::filesystem::path> externalFiles;
  /// The plugins, and all that they name.
  std::vector<std::filesystem::path> pluginFiles;
  std::shared_ptr<graph::WeightLedger> weights;
  /// Under --alias, the input that decides the model's only branches, if there is one.
  std::string condition;
};

/// Gives nothing after an error. Of the options it applies `dims`, `shapes`, `bindings` and
/// `plugins`, and `io` if there is a flow. Problems are reported through `context` at an unknown
/// location; their text is whole but for the file's name, with any notes on further lines. An
/// attached note locates each node at fault.
std::optional<ImportedModel> importModel(const ModelSource &source, const CompileOptions &options,
                                         mlir::MLIRContext &context);

/// What is wrong with the syntax of `options.dims` or `options.shapes`, if anything.
std::optional<std::string> checkShapeOptions(const CompileOptions &options);

} // namespace onnxc
