// What ONNX's library knows about its operators.
#pragma once

#include "compiler/onnx/model/Model.h"

namespace onnx {
class OpSchema;
}

namespace onnxc::importer {

/// The newest opset of the default domain that we have checked the operators against.
constexpr int kNewestOpset = 27;

/// One version of one operator.
class Schema {
public:
  /// The version that is current at `opset`.
  static std::optional<Schema> find(const std::string &domain, const std::string &op, int opset);
  /// The newest version of each operator of the default domain, by name.
  static std::vector<Schema> all();

  const std::string &name() const;
  int version() const;
  bool hasBody() const;

  /// Throws ImportError if the number or types of the inputs, or the number of outputs, is wrong.
  /// An input that is left out has the type Undefined.
  void check(std::span<const DataType> inputs, size_t outputs) const;

  /// Whether the output always has the type of the first input.
  bool keepsType(size_t output) const;

  /// Whether an attribute with this value says no more than its absence would.
  bool isDefault(const std::string &attribute, const AttributeDef &value) const;

  /// The operator in terms of others. `node` holds the attributes' values, not references.
  FunctionDef expand(const NodeDef &node, std::span<const InputDef> inputs) const;

private:
  explicit Schema(const onnx::OpSchema &schema) : schema(&schema) {}
  const onnx::OpSchema *schema;
};

} // namespace onnxc::importer
