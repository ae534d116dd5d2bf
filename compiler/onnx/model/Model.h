// An ONNX model as plain data. Only this folder includes ONNX's and protobuf's slow headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace onnxc::importer {

/// ONNX's TensorProto.DataType. The values without a name here are not supported.
enum class DataType : int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  // Kernels do not compute in these. A tensor of one holds a uint8 code for each element.
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
};
inline bool isCoded(DataType type) { return type > DataType::BFloat16 && type <= DataType::Int2; }
/// In lower case, as ONNX's specification spells it.
std::string nameOf(DataType type);
/// 0 for a type that is not supported.
int64_t bitWidth(DataType type);
/// Of that many elements, packed.
inline int64_t bytesOf(DataType type, int64_t count = 1) {
  return (bitWidth(type) * count + 7) / 8;
}

struct TensorDef {
  std::string name;
  DataType type = DataType::Undefined;
  std::vector<int64_t> shape;
  /// Little-endian. The reader has checked their number, if the type is supported.
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

struct InputDef {
  /// Unknown, fixed or named.
  using Dimension = std::variant<std::monostate, int64_t, std::string>;

  std::string name;
  /// Of a sequence or an optional, these describe its tensors. Undefined if it holds none.
  DataType type = DataType::Undefined;
  std::optional<std::vector<Dimension>> shape;
  bool isSequence = false, isOptional = false;
};

struct GraphDef;

/// In a function's body: the value of the call's attribute of this name.
struct AttributeReference {
  std::string name;
};

/// The first alternative stands for the kinds that no operator of ours takes.
using AttributeDef = std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
                                  std::vector<float>, std::vector<std::string>, TensorDef,
                                  std::shared_ptr<const GraphDef>, InputDef, AttributeReference>;
using Attributes = std::map<std::string, AttributeDef, std::less<>>;

struct NodeDef {
  /// Never empty: the reader names a node after its operator and first output if it must.
  std::string name;
  /// The default domain is "".
  std::string domain, op, overload;
  /// One that is left out has an empty name.
  std::vector<std::string> inputs, outputs;
  Attributes attributes;
  /// If it is known that nothing uses more than so many entries of its results' first axes.
  std::optional<int64_t> rowsUsed;

  /// Such as "Conv" or "com.microsoft.Gelu".
  std::string qualifiedOp() const { return domain.empty() ? op : domain + "." + op; }
};

/// The types that a file gives its outputs and inner values are often stale, and are not read.
struct GraphDef {
  std::vector<InputDef> inputs;
  std::vector<std::string> outputs;
  std::vector<TensorDef> initializers;
  std::vector<NodeDef> nodes;
};

/// By domain.
using Opsets = std::map<std::string, int, std::less<>>;

struct FunctionDef {
  GraphDef body;
  Opsets opsets;
  Attributes defaults;
};

struct ModelDef {
  GraphDef graph;
  Opsets opsets;
  /// By qualified name and overload.
  std::map<std::pair<std::string, std::string>, FunctionDef> functions;
  std::vector<std::filesystem::path> externalFiles;

  const FunctionDef *functionFor(const NodeDef &node) const;
};

/// Maps external data, and holds one copy of the rest. `bytes` stand in for the file, whose path
/// may then be empty. Throws ImportError.
ModelDef readModel(const std::filesystem::path &path,
                   std::optional<std::span<const std::byte>> bytes);

/// Such as "ONNX 1.22.0", for the libraries that read the model.
std::vector<std::string> readerVersions();

/// The node's inputs, and the names that its subgraphs read from outside.
std::vector<std::string_view> readsOf(const NodeDef &node);

/// The nodes that the outputs need, each after those it reads, and otherwise in the file's order.
/// Throws ImportError for a cycle, or a value that two nodes define.
std::vector<const NodeDef *> orderNodes(const GraphDef &graph);

/// Sets `rowsUsed` of the nodes that can stop early, also in subgraphs.
void findRowsUsed(GraphDef &graph);

/// Throws ImportError unless `tensor.bytes` has the size that its type and shape call for.
void checkByteCount(const TensorDef &tensor);

} // namespace onnxc::importer
