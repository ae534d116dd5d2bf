// An ONNX node as its lowering sees it. Whatever is wrong with it throws an ImportError, to which
// the importer adds the node's name, operator and opset.
#pragma once

#include "compiler/onnx/Checks.h"
#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/model/Schema.h"

namespace onnxc::importer {

using graph::Builder;
using Ints = llvm::SmallVector<int64_t>;

class Node {
public:
  /// Imports a graph that an attribute holds, in the node's scope, and gives its outputs.
  using Inliner = llvm::function_ref<Tensors(const GraphDef &, llvm::ArrayRef<Tensor>)>;
  /// Imports a function whose body is one node.
  using Caller = llvm::function_ref<Tensors(const FunctionDef &, llvm::ArrayRef<Tensor>)>;

  /// An input that is left out is null.
  Node(const NodeDef &def, int version, Tensors inputs, Builder &builder, Folder &folder,
       FlowBuilder &flow, Checks &checks, Inliner inliner, Caller caller)
      : flow(flow), checks(checks), def(def), schemaVersion(version), operands(std::move(inputs)),
        results(def.outputs.size()), builder(builder), folder(folder), inliner(inliner),
        caller(caller) {}

  /// Of the operator's schema, which may be older than the model's opset.
  int version() const { return schemaVersion; }
  const std::string &name() const { return def.name; }

  FlowBuilder &flow;
  Checks &checks;

  //===- Inputs
  //--------------------------------------------------------------------------------===//

  size_t numInputs() const { return operands.size(); }
  bool hasInput(size_t index) const { return index < operands.size() && operands[index]; }
  Tensor input(size_t index) const;
  /// Refuses a rank outside the bounds. Without a second one, there is no upper bound.
  Tensor inputOfRank(size_t index, int64_t least, int64_t most = kMaxRank) const;
  Tensor optionalInput(size_t index) const { return hasInput(index) ? input(index) : Tensor(); }
  /// All of them, none left out.
  Tensors inputs() const;
  /// These ones, with null for those that are left out.
  Tensors optionalInputs(llvm::ArrayRef<size_t> indices) const;
  void refuseInputsFrom(size_t first) const;

  /// The elements of an integer input, if they follow from the inputs' shapes and constants.
  std::optional<Shape> knownSizes(size_t index) const;
  std::optional<graph::Constant> knownConstant(size_t index) const;
  /// As Folder::requireUnchanged. It comes before any other look at the input.
  void requireUnchangedSizes(size_t index) const { folder.requireUnchanged(input(index)); }
  // These have the runtime read what is not known. The first takes one size for each axis.
  Shape sizesInput(size_t index, Sign sign = Sign::NotNegative) const;
  Expr sizeInput(size_t index, Sign sign = Sign::NotNegative) const;
  // These refuse an input whose values are not known.
  Ints intsInput(size_t index) const;
  std::vector<double> floatsInput(size_t index) const;
  /// A list that moved from an attribute to an input in version `since`.
  std::optional<Shape> sizesAttrOrInput(llvm::StringRef name, int since, size_t index);
  std::optional<Ints> intsAttrOrInput(llvm::StringRef name, int since, size_t index);

  //===- Attributes: one without a default is required, and one that is never read is an error
  //---===//

  bool hasAttr(llvm::StringRef name) const { return def.attributes.contains(name); }
  int64_t intAttr(llvm::StringRef name, std::optional<int64_t> ifAbsent = {});
  int64_t positiveAttr(llvm::StringRef name, std::optional<int64_t> ifAbsent = {});
  bool boolAttr(llvm::StringRef name, bool ifAbsent) { return intAttr(name, ifAbsent) != 0; }
  float floatAttr(llvm::StringRef name, std::optional<float> ifAbsent = {});
  std::string stringAttr(llvm::StringRef name, std::optional<std::string> ifAbsent = {});
  /// One of `choices`, of which the first is the default.
  std::string choiceAttr(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);
  Ints intsAttr(llvm::StringRef name, std::optional<Ints> ifAbsent = {});
  std::vector<float> floatsAttr(llvm::StringRef name, std::optional<std::vector<float>> = {});
  std::vector<std::string> stringsAttr(llvm::StringRef name, std::vector<std::string> ifAbsent);
  Tensor tensorAttr(llvm::StringRef name);
  Form formAttr(llvm::StringRef name);
  /// From a TensorProto.DataType, where 0 counts as absent.
  mlir::Type typeAttr(llvm::StringRef name, mlir::Type ifAbsent = {});
  /// Likewise, but it may also be a coded type.
  DataType dataTypeAttr(llvm::StringRef name, DataType ifAbsent = DataType::Undefined);
  /// Not negative.
  int64_t axisAttr(llvm::StringRef name, int64_t rank, std::optional<int64_t> ifAbsent = {});
  Tensors inlineGraph(llvm::StringRef name, llvm::ArrayRef<Tensor> arguments = {});
  /// For attributes that cannot change the result.
  void ignoreAttrs(llvm::ArrayRef<llvm::StringRef> names);
  /// For attributes that are supported only at their default.
  void requireAttr(llvm::StringRef name, int64_t value);
  void requireAttr(llvm::StringRef name, llvm::StringRef value) { choiceAttr(name, {value}); }
  /// Those that have not been read, for another operator to read.
  Attributes otherAttrs();

  //===- Other operators
  //-----------------------------------------------------------------------===//

  /// The first output of an operator, which is named as in the table. Opset 0 is the newest.
  Tensor apply(llvm::StringRef op, llvm::ArrayRef<Tensor> inputs, Attributes attributes = {},
               int opset = 0);
  /// Likewise with `otherAttrs`, and its outputs are this node's.
  Tensor become(llvm::StringRef op, llvm::ArrayRef<Tensor> inputs, int opset = 0);

  //===- Outputs
  //-------------------------------------------------------------------------------===//

  size_t numOutputs() const { return results.size(); }
  bool wantsOutput(size_t index) const {
    return index < numOutputs() && !def.outputs[index].empty();
  }
  /// A lowering may leave out the entries of its outputs' first axes from there on.
  std::optional<int64_t> rowsUsed() const { return def.rowsUsed; }
  /// Does nothing if the node has no such output.
  void setOutput(size_t index, Tensor value);
  /// Sets them all, and gives back the first.
  Tensor setOutputs(llvm::ArrayRef<Tensor> values);

  /// Checks that each attribute was read or has its default in the schema, and that each wanted
  /// output was set. Gives the outputs.
  Tensors finish(const std::optional<Schema> &schema) const;

private:
  template <typename T>
  T attr(llvm::StringRef name, std::optional<T> ifAbsent, llvm::StringRef kind);
  Tensors call(llvm::StringRef op, llvm::ArrayRef<Tensor> inputs, Attributes attributes, int opset,
               llvm::ArrayRef<std::string> outputs);
  [[noreturn]] void refuseUnknownInput(size_t index) const;

  const NodeDef &def;
  int schemaVersion;
  Tensors operands, results;
  std::set<std::string, std::less<>> read;
  Builder &builder;
  Folder &folder;
  Inliner inliner;
  Caller caller;
};

/// Counts a negative axis from the end, and refuses one that is out of range.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Also refuses an axis that is listed twice.
Ints normalizeAxes(llvm::ArrayRef<int64_t> axes, int64_t rank);
/// `first` up to but not including `end`.
inline Ints axisRange(int64_t first, int64_t end) {
  return Ints(llvm::to_vector(llvm::seq(first, end)));
}
/// Refuses a list of another length.
void checkLength(llvm::StringRef name, size_t length, size_t expected);

} // namespace onnxc::importer
