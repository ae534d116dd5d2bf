// Decides how a node is imported.
#pragma once

#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/model/Schema.h"

namespace onnxc::importer {

/// The first of `function`, `row` and the schema's body that is there gives the node's meaning.
struct Resolution {
  const FunctionDef *function = nullptr;
  const OpLowering *row = nullptr;
  std::optional<Schema> schema;
  int opset = 0;

  static Resolution of(const NodeDef &node, const Opsets &opsets, const ModelDef &model);

  int version() const { return schema ? schema->version() : 1; }
  bool isSupported() const { return function || row || (schema && schema->hasBody()); }
  /// Such as "Conv, opset 17", safe to print.
  std::string describe(const NodeDef &node) const;
};

/// Throws one ImportError that lists all the unsupported operators that the model needs.
void checkSupport(const ModelDef &model);

} // namespace onnxc::importer
