// An ONNX model that is being edited.
#pragma once

#include "compiler/Compile.h"
#include "compiler/onnx/model/Model.h"

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/StringSet.h>
#include <onnx/onnx_pb.h>

namespace onnxc::quantize {

using importer::DataType;
using importer::TensorDef;
using Node = onnx::NodeProto;

struct ValueType {
  /// Undefined for a sequence or an optional.
  DataType type;
  size_t rank;
};
using ValueTypes = std::map<std::string, ValueType>;

/// Whether the node is one of these operators of the default domain.
bool isOneOf(const Node &node, std::initializer_list<std::string_view> ops);
const onnx::AttributeProto *findAttribute(const Node &node, std::string_view name);
int64_t intAttribute(const Node &node, std::string_view name, int64_t ifAbsent);
void setAttribute(Node &node, const std::string &name, int64_t value);
bool hasSubgraphs(const Node &node);
/// Its inputs, and all that its subgraphs read.
std::vector<std::string> readsOf(const Node &node);

TensorDef makeTensor(DataType type, std::vector<int64_t> shape, std::vector<std::byte> bytes);

/// Copies share the weights, so they are cheap. Every node has a name and follows those that it
/// reads.
class Document {
public:
  /// Throws cli::Error.
  explicit Document(const ModelSource &source);

  const google::protobuf::RepeatedPtrField<Node> &nodes() const { return proto.graph().node(); }
  std::vector<std::string> outputs() const;
  /// The values that follow from the weights alone, without a dequantization on the way.
  llvm::StringSet<> findConstants() const;

  /// Empties the graph, so that it can be filled again in order.
  std::vector<Node> takeNodes();
  void append(Node node) { *proto.mutable_graph()->add_node() = std::move(node); }
  /// Appends a node with one output, which is named as it is. `upgrade` must follow.
  Node &add(const std::string &op, const std::string &name, std::vector<std::string> inputs);
  /// These two give the name that it got.
  std::string addConstant(const std::string &name, TensorDef tensor);
  std::string addInput(const std::string &name, DataType type, int64_t length);
  /// Does nothing if it is an output already.
  void addOutput(const std::string &name);
  std::string freshName(const std::string &wanted);

  void inlineFunctions();
  /// Drops the nodes and weights that no output needs.
  void prune();
  /// Converts all nodes but those from `add` to that opset, unless the model's is later.
  void upgrade(int opset, const ValueTypes &types);

  struct Location {
    std::string file;
    uint64_t offset;
  };
  uint64_t weightBytes() const;
  /// `store` takes each large weight into a file beside the model. Without it, all stay inside.
  std::string serialize(llvm::function_ref<Location(const TensorDef &)> store) const;

  /// Without the main graph's initializers.
  onnx::ModelProto proto;
  std::map<std::string, TensorDef> initializers;
  std::vector<std::filesystem::path> externalFiles;

private:
  int opset() const;
  /// Gives every node a name, and makes initializers of the Constant nodes.
  void tidy();

  llvm::StringSet<> names;
};

} // namespace onnxc::quantize
