// The initializers of an ONNX file, and a digest of what its nodes compute.
#include "runtime/refit/Digest.h"
#include "runtime/refit/files/Origins.h"

#include <algorithm>
#include <charconv>

namespace onnxc::refit {
namespace {

namespace fs = std::filesystem;
using format::ElementType;

std::optional<ElementType> typeOf(const Message &tensor) {
  using enum ElementType;
  static const std::map<int64_t, ElementType> kTypes = {
      {1, F32},   {2, U8},        {3, I8},          {4, U16},     {5, I16},         {6, I32},
      {7, I64},   {9, Bool},      {10, F16},        {11, F64},    {12, U32},        {13, U64},
      {16, BF16}, {17, F8E4M3FN}, {18, F8E4M3FNUZ}, {19, F8E5M2}, {20, F8E5M2FNUZ}, {21, U4},
      {22, I4},   {23, F4E2M1},   {24, F8E8M0},     {25, U2},     {26, I2}};
  auto found = kTypes.find(tensor.integer(TensorField::Type));
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

class Scan {
public:
  Scan(Bytes bytes, const fs::path &path) : path(path) {
    Message model(bytes);
    if (model.all(ModelField::Graph).empty())
      refuseFile();
    for (Bytes opset : model.all(ModelField::Opsets)) {
      Message entry(opset);
      addText(entry.last(1));
      digest.add(entry.integer(2));
    }
    addGraph(model.last(ModelField::Graph), 0, /*hasWeights=*/true);
    for (Bytes function : model.all(ModelField::Functions))
      addFunction(Message(function));
    // A name that several subgraphs have is no weight's.
    for (const auto &[name, tensors] : initializers)
      if (tensors.size() > 1)
        std::ranges::for_each(tensors, [&](const Message &tensor) { addTensor(tensor); });
    std::erase_if(initializers, [](const auto &entry) { return entry.second.size() > 1; });
  }

  std::optional<Tensor> read(const Message &proto) {
    std::optional<ElementType> type = typeOf(proto);
    if (!type)
      return std::nullopt;
    Tensor tensor{proto.text(TensorField::Name), *type, proto.integers(TensorField::Dims)};
    if (proto.integer(TensorField::Location) == 1)
      attachExternal(tensor, proto.entries(TensorField::External));
    else if (!proto.all(TensorField::Raw).empty())
      tensor.bytes = proto.last(TensorField::Raw);
    else
      attachTyped(tensor, proto);
    checkByteCount(tensor);
    return tensor;
  }

  Digest digest;
  /// NodeProtos and ValueInfoProtos, of all graphs.
  std::vector<Bytes> nodes, values;
  std::map<std::string, std::vector<Message>> initializers;
  std::map<fs::path, format::MappedFile> externalFiles;

private:
  void addText(Bytes bytes) {
    digest.add(bytes.size());
    digest.add(bytes);
  }

  void addTensor(const Message &proto) {
    if (std::optional<Tensor> tensor = read(proto)) {
      std::string type = tensor->describe();
      addText(std::as_bytes(std::span(type)));
      addText(tensor->bytes);
    }
  }

  void addAttribute(Bytes attribute, int depth, bool hasWeights) {
    for (const Field &field : fieldsOf(attribute)) {
      if (field.number == AttributeField::Doc)
        continue;
      digest.add(field.number);
      if (field.number == AttributeField::Tensor)
        addTensor(Message(field.bytes));
      else if (field.number == AttributeField::Graph)
        addGraph(field.bytes, depth + 1, hasWeights);
      else
        addText(field.bytes);
    }
  }

  void addNode(Bytes bytes, int depth, bool hasWeights) {
    Message node(nodes.emplace_back(bytes));
    for (uint64_t number : {NodeField::Inputs, NodeField::Outputs}) {
      digest.add(node.all(number).size());
      std::ranges::for_each(node.all(number), [&](Bytes name) { addText(name); });
    }
    for (uint64_t number : {NodeField::Op, NodeField::Domain, NodeField::Overload})
      addText(node.last(number));
    for (Bytes attribute : node.all(NodeField::Attributes))
      addAttribute(attribute, depth, hasWeights);
  }

  void addGraph(Bytes bytes, int depth, bool hasWeights) {
    constexpr int kMaxDepth = 100;
    if (depth > kMaxDepth)
      refuse("its subgraphs are nested more than {} deep", kMaxDepth);
    Message graph(bytes);
    for (Bytes node : graph.all(GraphField::Nodes))
      addNode(node, depth, hasWeights);
    std::ranges::copy(graph.all(GraphField::Values), std::back_inserter(values));
    for (Bytes output : graph.all(GraphField::Outputs))
      addText(Message(output).last(1));
    for (Bytes initializer : graph.all(GraphField::Initializers)) {
      Message tensor(initializer);
      if (hasWeights)
        initializers[tensor.text(TensorField::Name)].push_back(tensor);
      else
        addTensor(tensor);
    }
  }

  void addFunction(const Message &function) {
    for (uint64_t number : {FunctionField::Name, FunctionField::Inputs, FunctionField::Outputs})
      std::ranges::for_each(function.all(number), [&](Bytes name) { addText(name); });
    for (Bytes node : function.all(FunctionField::Nodes))
      addNode(node, 0, /*hasWeights=*/false);
    for (Bytes attribute : function.all(FunctionField::Defaults))
      addAttribute(attribute, 0, /*hasWeights=*/false);
  }

  /// Integers and narrow floats are stored one to a varint.
  static void attachTyped(Tensor &tensor, const Message &proto) {
    auto bytes = std::make_shared<std::string>();
    for (uint64_t number : {TensorField::Floats, TensorField::Doubles})
      for (Bytes part : proto.all(number))
        bytes->append(textOf(part));
    for (uint64_t number : {TensorField::Int32s, TensorField::Int64s, TensorField::UInt64s})
      for (int64_t value : proto.integers(number))
        bytes->append(reinterpret_cast<const char *>(&value), format::bytesOf(tensor.type));
    tensor.bytes = std::as_bytes(std::span(*bytes));
    tensor.owner = bytes;
  }

  void attachExternal(Tensor &tensor, std::map<std::string, std::string> fields) {
    auto number = [&](const char *key, uint64_t value) {
      const std::string &text = fields[key];
      const char *end = text.data() + text.size();
      if (!text.empty() && std::from_chars(text.data(), end, value).ptr != end)
        refuse("tensor {:?} has external data whose {} is {:?}", tensor.name, key, text);
      return value;
    };
    const std::string &location = fields["location"];
    fs::path relative = fs::path(location).lexically_normal();
    if (relative.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
        *relative.begin() == "..")
      refuse("tensor {:?} has its external data at {:?}, which is outside the model's folder",
             tensor.name, location);
    fs::path whole = path.parent_path() / relative;
    uint64_t offset = number("offset", 0);
    uint64_t length = number("length", format::bytesOf(tensor.type, tensor.shape));
    try {
      const format::MappedFile &file = externalFiles.try_emplace(whole, whole).first->second;
      tensor.bytes = partOf(file.bytes, offset, length);
      tensor.owner = file.mapping;
    } catch (const format::Error &error) {
      refuse("{:?}, the external data of tensor {:?}: {}", location, tensor.name, error.what());
    }
  }

  const fs::path &path;
};

} // namespace

OnnxOutline outlineOnnx(Bytes bytes, const fs::path &path) {
  Scan scan(bytes, path);
  Message model(bytes);
  Export exported{model.text(ModelField::Producer), model.text(ModelField::Version), scan.nodes,
                  scan.values};
  for (const auto &[name, protos] : scan.initializers)
    exported.shapes[name] = protos.front().integers(TensorField::Dims);
  exported.read = [&](const std::string &name) { return scan.read(scan.initializers.at(name)[0]); };
  return {scan.digest.value(), findOrigins(exported)};
}

WeightsFile readOnnx(const format::MappedFile &file, const fs::path &path) {
  Scan scan(file.bytes, path);
  WeightsFile weights{.paths = {path}};
  for (const auto &[name, protos] : scan.initializers)
    if (std::optional<Tensor> tensor = scan.read(protos.front())) {
      tensor->owner = tensor->owner ? tensor->owner : file.mapping;
      weights.tensors.push_back(std::move(*tensor));
    }
  for (const auto &[external, mapped] : scan.externalFiles)
    weights.paths.push_back(external);
  if (!scan.nodes.empty())
    weights.graphDigest = scan.digest.value();
  return weights;
}

} // namespace onnxc::refit
