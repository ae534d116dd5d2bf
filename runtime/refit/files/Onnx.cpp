// The initializers of an ONNX file, and a digest of what its nodes compute. Field numbers are those
// of onnx.proto.
#include "runtime/refit/Digest.h"
#include "runtime/refit/files/Files.h"

#include <algorithm>
#include <charconv>
#include <ranges>

namespace onnxc::refit {
namespace {

namespace fs = std::filesystem;
using format::ElementType;

[[noreturn]] void refuseFile() {
  refuse("it is no .onnx, .safetensors or .npz file, or it is truncated or damaged");
}

uint64_t takeVarint(Bytes &rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    auto byte = std::to_integer<uint64_t>(rest.front());
    rest = rest.subspan(1);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80)
      return value;
  }
  refuseFile();
}

/// A field of a protobuf message. A varint is left encoded, as it is in a packed list.
struct Field {
  uint64_t number;
  Bytes bytes;
};

std::vector<Field> fieldsOf(Bytes message) {
  enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };
  std::vector<Field> fields;
  while (!message.empty()) {
    uint64_t tag = takeVarint(message), type = tag & 7;
    uint64_t length = type == Fixed64 ? 8 : type == Fixed32 ? 4 : UINT64_MAX;
    if (type == Delimited) {
      length = takeVarint(message);
    } else if (Bytes rest = message; type == Varint) {
      takeVarint(rest);
      length = message.size() - rest.size();
    }
    if (length > message.size())
      refuseFile();
    fields.push_back({tag >> 3, message.first(length)});
    message = message.subspan(length);
  }
  return fields;
}

class Message {
public:
  explicit Message(Bytes bytes) : fields(fieldsOf(bytes)) {}

  std::vector<Bytes> all(uint64_t number) const {
    std::vector<Bytes> found;
    for (const Field &field : fields)
      if (field.number == number)
        found.push_back(field.bytes);
    return found;
  }
  Bytes last(uint64_t number) const {
    std::vector<Bytes> found = all(number);
    return found.empty() ? Bytes() : found.back();
  }
  std::string text(uint64_t number) const { return std::string(textOf(last(number))); }
  std::vector<int64_t> integers(uint64_t number) const {
    std::vector<int64_t> values;
    for (Bytes rest : all(number))
      while (!rest.empty())
        values.push_back(static_cast<int64_t>(takeVarint(rest)));
    return values;
  }
  int64_t integer(uint64_t number) const {
    std::vector<int64_t> values = integers(number);
    return values.empty() ? 0 : values.back();
  }
  /// Of StringStringEntryProtos.
  std::map<std::string, std::string> entries(uint64_t number) const {
    std::map<std::string, std::string> found;
    for (Bytes entry : all(number))
      found[Message(entry).text(1)] = Message(entry).text(2);
    return found;
  }

  std::vector<Field> fields;
};

// clang-format off
struct ModelField { enum : uint8_t { Graph = 7, Opsets = 8, Functions = 25 }; };
struct FunctionField { enum : uint8_t { Name = 1, Inputs = 4, Outputs = 5, Nodes = 7, Defaults = 11 }; };
struct GraphField { enum : uint8_t { Nodes = 1, Initializers = 5, Outputs = 12, Values }; };
struct ValueField { enum : uint8_t { Name = 1, Metadata = 4 }; };
struct NodeField { enum : uint8_t { Inputs = 1, Outputs, Name, Op, Attributes, Doc, Domain, Overload, Metadata }; };
struct AttributeField { enum : uint8_t { Tensor = 5, Graph = 6, Doc = 13 }; };
struct TensorField {
  enum : uint8_t { Dims = 1, Type, Floats = 4, Int32s, Int64s = 7, Name, Raw, Doubles, UInt64s, External = 13, Location };
};
// clang-format on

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

/// The module whose forward made the node, as PyTorch's two exporters record it.
std::string layerOf(const Message &node) {
  std::vector<std::string> parts;
  // "['', 'model', 'model.fc', 'linear']"
  std::string scopes = node.entries(NodeField::Metadata)["pkg.torch.onnx.name_scopes"];
  for (auto part : std::views::split(scopes, '\''))
    parts.emplace_back(part.begin(), part.end());
  if (parts.size() >= 5)
    return parts.end()[-4];

  // "/model/layers.0/fc/MatMul", in which a Sequential's child repeats its name: "/head/head.0".
  std::string name = node.text(NodeField::Name), layer, previous;
  if (!name.starts_with('/'))
    return {};
  name.erase(name.rfind('/'));
  for (auto range : std::views::split(name, '/')) {
    std::string part(range.begin(), range.end());
    layer += part.starts_with(previous + ".") ? part.substr(previous.size())
             : layer.empty()                  ? part
                                              : "." + part;
    previous = part;
  }
  return layer;
}

/// Two that are uniform are equal by chance.
bool isCopyTransposed(const Tensor &a, const Tensor &b) {
  size_t width = format::bytesOf(a.type), rows = a.shape[0], columns = a.shape[1];
  if (a.type != b.type || a.bytes.size() != rows * columns * width)
    return false;
  bool varies = false;
  for (size_t i = 0; i < rows * columns; ++i) {
    Bytes own = a.bytes.subspan(i * width, width);
    if (!std::ranges::equal(own,
                            b.bytes.subspan((i % columns * rows + i / columns) * width, width)))
      return false;
    varies = varies || !std::ranges::equal(own, a.bytes.first(width));
  }
  return varies;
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

  std::map<std::string, std::string> layers() const {
    std::map<std::string, int> counts;
    std::map<std::string, std::string> found;
    for (const auto &[weight, layer] : products)
      if (auto own = initializers.find(weight);
          own != initializers.end() && !computed.contains(weight) &&
          own->second[0].integers(TensorField::Dims).size() == 2 &&
          found.emplace(weight, layer).second)
        ++counts[layer];
    std::erase_if(found, [&](const auto &entry) { return counts[entry.second] > 1; });
    return found;
  }

  /// For each of those weights, another initializer that is its transpose.
  std::map<std::string, std::string> ties() {
    std::multimap<std::vector<int64_t>, const Message *> byShape;
    for (const auto &[name, protos] : initializers)
      if (name.find('.') != std::string::npos)
        byShape.emplace(protos.front().integers(TensorField::Dims), &protos.front());
    std::map<std::string, std::string> found;
    for (const auto &[name, layer] : layers()) {
      const Message &proto = initializers.at(name).front();
      std::vector<int64_t> shape = proto.integers(TensorField::Dims);
      for (auto [at, end] = byShape.equal_range({shape[1], shape[0]}); at != end; ++at)
        if (std::optional<Tensor> own = read(proto), other = read(*at->second);
            own && other && isCopyTransposed(*own, *other))
          found.emplace(name, other->name);
    }
    return found;
  }

  Digest digest;
  std::set<std::string> folded;
  bool hasNodes = false;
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

  void addNode(const Message &node, int depth, bool hasWeights) {
    hasNodes = true;
    for (uint64_t number : {NodeField::Inputs, NodeField::Outputs}) {
      digest.add(node.all(number).size());
      std::ranges::for_each(node.all(number), [&](Bytes name) { addText(name); });
    }
    for (uint64_t number : {NodeField::Op, NodeField::Domain, NodeField::Overload})
      addText(node.last(number));
    for (Bytes attribute : node.all(NodeField::Attributes))
      addAttribute(attribute, depth, hasWeights);

    // A parameter that kept its own name has the dots of its modules, and was not transposed.
    std::vector<Bytes> inputs = node.all(NodeField::Inputs);
    if (node.text(NodeField::Op) == "MatMul" && inputs.size() == 2 &&
        textOf(inputs[1]).find('.') == std::string_view::npos)
      products.emplace_back(textOf(inputs[1]), layerOf(node));
    if (inputs.size() > 1 &&
        node.entries(NodeField::Metadata)["pkg.onnxscript.rewriter.rule_name"].find("BatchNorm") !=
            std::string::npos)
      std::ranges::for_each(inputs | std::views::drop(1),
                            [&](Bytes name) { folded.emplace(textOf(name)); });
  }

  void addGraph(Bytes bytes, int depth, bool hasWeights) {
    constexpr int kMaxDepth = 100;
    if (depth > kMaxDepth)
      refuse("its subgraphs are nested more than {} deep", kMaxDepth);
    Message graph(bytes);
    for (Bytes node : graph.all(GraphField::Nodes))
      addNode(Message(node), depth, hasWeights);
    // "['fc.weight']" is only transposed, and "['fc.weight', 'mul', 'val_0']" is more.
    for (Bytes value : graph.all(GraphField::Values))
      if (Message(value).entries(ValueField::Metadata)["pkg.onnxscript.optimizer.folded_from"].find(
              ',') != std::string::npos)
        computed.insert(Message(value).text(ValueField::Name));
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
      addNode(Message(node), 0, /*hasWeights=*/false);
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
  /// The right operand of a MatMul, and its layer.
  std::vector<std::pair<std::string, std::string>> products;
  /// What the exporter worked out from several values.
  std::set<std::string> computed;
};

} // namespace

OnnxOutline outlineOnnx(Bytes bytes, const fs::path &path) {
  Scan scan(bytes, path);
  return {scan.digest.value(), scan.layers(), scan.ties(), scan.folded};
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
  if (scan.hasNodes)
    weights.graphDigest = scan.digest.value();
  return weights;
}

} // namespace onnxc::refit
