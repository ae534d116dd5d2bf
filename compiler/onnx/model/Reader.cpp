// Parses an ONNX file into Model.h's data. Raw weights are moved out of the messages, not copied.
#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/model/ExternalData.h"
#include "compiler/onnx/model/Protos.h"

#include <onnx/common/version.h>
#include <onnx/onnx_pb.h>

#include <fstream>

namespace onnxc::importer {

// Not by protobuf's reflection: libonnx and libonnx_proto may each hold a copy of the descriptors,
// and it crashes in a process that has bound some symbols to each.
std::string nameOf(DataType type) {
  static constexpr std::array kNames = {
      "undefined",      "float32",  "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "float64",  "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
      "uint2",          "int2"};
  static_assert(kNames.size() == static_cast<size_t>(DataType::Int2) + 1);
  auto number = static_cast<uint32_t>(type);
  return number < kNames.size() ? kNames[number] : fmt::format("type {}", number);
}

static std::string normalDomain(const std::string &domain) {
  return domain == "ai.onnx" ? "" : domain;
}

static Opsets
convertOpsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto &opset : imports)
    opsets[normalDomain(opset.domain())] =
        static_cast<int>(std::clamp<int64_t>(opset.version(), 0, INT_MAX));
  return opsets;
}

static void own(TensorDef &tensor, std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  tensor.bytes = std::as_bytes(std::span(*owner));
  tensor.owner = owner;
}

/// The low `width` bytes of each value. Narrow types are stored one to an int32.
template <typename T>
static std::string pack(const google::protobuf::RepeatedField<T> &values, int64_t width) {
  static_assert(std::endian::native == std::endian::little);
  std::string bytes;
  bytes.reserve(values.size() * width);
  for (const T &value : values)
    bytes.append(reinterpret_cast<const char *>(&value), width);
  return bytes;
}

static std::string packTypedData(const onnx::TensorProto &proto, DataType type) {
  switch (type) {
  case DataType::Float32:
    return pack(proto.float_data(), bytesOf(type));
  case DataType::Float64:
    return pack(proto.double_data(), bytesOf(type));
  case DataType::Int64:
    return pack(proto.int64_data(), bytesOf(type));
  case DataType::UInt32:
  case DataType::UInt64:
    return pack(proto.uint64_data(), bytesOf(type));
  default:
    return pack(proto.int32_data(), bytesOf(type));
  }
}

static InputDef convertType(const onnx::TypeProto &proto, const std::string &name = {}) {
  const onnx::TypeProto &present =
      proto.has_optional_type() ? proto.optional_type().elem_type() : proto;
  const onnx::TypeProto::Tensor &type =
      (present.has_sequence_type() ? present.sequence_type().elem_type() : present).tensor_type();
  InputDef input{.name = name,
                 .type = static_cast<DataType>(type.elem_type()),
                 .isSequence = present.has_sequence_type(),
                 .isOptional = proto.has_optional_type()};
  if (!type.has_shape())
    return input;
  input.shape.emplace();
  for (const onnx::TensorShapeProto::Dimension &dimension : type.shape().dim()) {
    if (dimension.has_dim_value() && dimension.dim_value() >= 0)
      input.shape->emplace_back(dimension.dim_value());
    else if (!llvm::is_contained<llvm::StringRef>({"", "?", "-1"}, dimension.dim_param()))
      input.shape->emplace_back(dimension.dim_param());
    else
      input.shape->emplace_back();
  }
  return input;
}

namespace {

class Converter {
public:
  explicit Converter(std::filesystem::path model = {}) : external(std::move(model)) {}

  const std::vector<std::filesystem::path> &externalFiles() const { return external.paths; }

  TensorDef convert(onnx::TensorProto &proto) {
    TensorDef tensor{.name = proto.name(),
                     .type = static_cast<DataType>(proto.data_type()),
                     .shape = {proto.dims().begin(), proto.dims().end()}};
    if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> fields;
      for (const onnx::StringStringEntryProto &field : proto.external_data())
        fields[field.key()] = field.value();
      external.attach(tensor, fields);
    } else if (proto.has_raw_data()) {
      own(tensor, std::move(*proto.mutable_raw_data()));
    } else {
      own(tensor, packTypedData(proto, tensor.type));
      onnx::TensorProto().Swap(&proto); // Frees the first copy before the next tensor gets two.
    }
    checkByteCount(tensor);
    return tensor;
  }

  AttributeDef convert(onnx::AttributeProto &proto) {
    if (!proto.ref_attr_name().empty())
      return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return int64_t{proto.i()};
    case onnx::AttributeProto::FLOAT:
      return proto.f();
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case onnx::AttributeProto::TENSOR:
      return convert(*proto.mutable_t());
    case onnx::AttributeProto::GRAPH:
      return std::make_shared<const GraphDef>(convert(*proto.mutable_g()));
    case onnx::AttributeProto::TYPE_PROTO:
      return convertType(proto.tp());
    default:
      return {};
    }
  }

  NodeDef convert(onnx::NodeProto &proto) {
    NodeDef node{.name = proto.name(),
                 .domain = normalDomain(proto.domain()),
                 .op = proto.op_type(),
                 .overload = proto.overload(),
                 .inputs = {proto.input().begin(), proto.input().end()},
                 .outputs = {proto.output().begin(), proto.output().end()}};
    if (node.name.empty())
      node.name = node.op + ":" + (node.outputs.empty() ? "" : node.outputs.front());
    for (onnx::AttributeProto &attribute : *proto.mutable_attribute())
      if (!node.attributes.emplace(attribute.name(), convert(attribute)).second)
        fail("node {:?} has the attribute {:?} twice", node.name, attribute.name());
    return node;
  }

  GraphDef convert(onnx::GraphProto &proto) {
    if (proto.sparse_initializer_size() != 0)
      fail("initializer {:?} is sparse, which is not supported",
           proto.sparse_initializer(0).values().name());
    GraphDef graph;
    for (const onnx::ValueInfoProto &input : proto.input())
      graph.inputs.push_back(convertType(input.type(), input.name()));
    for (const onnx::ValueInfoProto &output : proto.output())
      graph.outputs.push_back(output.name());
    for (onnx::TensorProto &tensor : *proto.mutable_initializer())
      graph.initializers.push_back(convert(tensor));
    for (onnx::NodeProto &node : *proto.mutable_node())
      graph.nodes.push_back(convert(node));
    return graph;
  }

  FunctionDef convert(onnx::FunctionProto &proto) {
    FunctionDef function{.opsets = convertOpsets(proto.opset_import())};
    for (const std::string &input : proto.input())
      function.body.inputs.push_back({.name = input});
    function.body.outputs.assign(proto.output().begin(), proto.output().end());
    for (onnx::NodeProto &node : *proto.mutable_node())
      function.body.nodes.push_back(convert(node));
    for (onnx::AttributeProto &attribute : *proto.mutable_attribute_proto())
      function.defaults.emplace(attribute.name(), convert(attribute));
    return function;
  }

private:
  ExternalData external;
};

} // namespace

FunctionDef convertFunction(onnx::FunctionProto function) { return Converter().convert(function); }

AttributeDef convertAttribute(onnx::AttributeProto attribute) {
  return Converter().convert(attribute);
}

/// Says what a file that holds no model is instead, going by its first bytes.
[[noreturn]] static void refuseNonModel(llvm::StringRef start, bool parsed) {
  if (start.empty())
    fail("the file is empty");
  if (start.starts_with("version https://git-lfs"))
    fail("the file is a Git LFS pointer, not an ONNX model\n"
         "  note: run `git lfs pull` to fetch the model");
  if (start.starts_with("PK\3\4"))
    fail("the file is a zip archive, not an ONNX model\n"
         "  note: if it is a PyTorch checkpoint, export the model with torch.onnx.export");
  if (start.ltrim().starts_with("<"))
    fail("the file is HTML or XML, not an ONNX model\n"
         "  note: a download may have saved a web page in its place");
  if (parsed)
    fail("the file is not an ONNX model: it has no graph");
  fail("cannot parse the file as an ONNX model: it is truncated, damaged or of another format");
}

static void checkSize(uintmax_t size) {
  if (size > INT_MAX)
    fail("the file has {} bytes, and an ONNX file must be under 2 GiB\n"
         "  note: save the weights as external data",
         size);
}

static onnx::ModelProto parseBytes(std::span<const std::byte> bytes) {
  checkSize(bytes.size());
  llvm::StringRef text(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  onnx::ModelProto proto;
  bool parsed = proto.ParseFromString(std::string_view(text));
  if (!parsed || !proto.has_graph())
    refuseNonModel(text, parsed);
  return proto;
}

static onnx::ModelProto parseFile(const std::filesystem::path &path) {
  std::error_code error;
  uintmax_t size = std::filesystem::file_size(path, error);
  if (error)
    fail("cannot read the file: {}", error.message());
  checkSize(size);
  std::ifstream file(path, std::ios::binary);
  if (!file)
    fail("cannot read the file: {}", std::error_code(errno, std::generic_category()).message());

  std::string start(std::min<uintmax_t>(size, 64), '\0');
  file.read(start.data(), std::ssize(start)).seekg(0);
  onnx::ModelProto proto;
  bool parsed = proto.ParseFromIstream(&file);
  if (!parsed || !proto.has_graph())
    refuseNonModel(start, parsed);
  return proto;
}

std::vector<std::string> readerVersions() {
  return {fmt::format("ONNX {}", onnx::LAST_RELEASE_VERSION),
          fmt::format("protobuf {}.{}", GOOGLE_PROTOBUF_VERSION / 1000 % 1000,
                      GOOGLE_PROTOBUF_VERSION % 1000)};
}

ModelDef readModel(const std::filesystem::path &path,
                   std::optional<std::span<const std::byte>> bytes) {
  onnx::ModelProto proto = bytes ? parseBytes(*bytes) : parseFile(path);
  Converter converter(path);
  ModelDef model{.graph = converter.convert(*proto.mutable_graph()),
                 .opsets = convertOpsets(proto.opset_import())};
  for (onnx::FunctionProto &function : *proto.mutable_functions()) {
    NodeDef call{.domain = normalDomain(function.domain()), .op = function.name()};
    model.functions[{call.qualifiedOp(), function.overload()}] = converter.convert(function);
  }
  findRowsUsed(model.graph);
  model.externalFiles = converter.externalFiles();
  return model;
}

} // namespace onnxc::importer
