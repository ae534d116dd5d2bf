// Decides how a node is imported.
#pragma once

#include "compiler/Extensions.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/model/Schema.h"

namespace onnxc::importer {

/// The first of `added`, `function`, `row` and the schema's body that is there gives the node's
/// meaning.
struct Resolution {
  const Operator *added = nullptr;
  const FunctionDef *function = nullptr;
  const OpLowering *row = nullptr;
  std::optional<Schema> schema;
  int opset = 0;

  static Resolution of(const NodeDef &node, const Opsets &opsets, const ModelDef &model,
                       llvm::ArrayRef<Operator> added);

  int version() const { return schema ? schema->version() : added ? opset : 1; }
  bool isSupported() const { return added || function || row || (schema && schema->hasBody()); }
  /// Such as "Conv, opset 17", safe to print.
  std::string describe(const NodeDef &node) const;
};

/// Throws one ImportError that lists all the unsupported operators that the model needs.
void checkSupport(const ModelDef &model, llvm::ArrayRef<Operator> added);

} // namespace onnxc::importer
