#include "tools/onnxc/quantize/Document.h"

#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/model/ExternalData.h"
#include "compiler/onnx/model/Protos.h"
#include "compiler/onnx/model/Schema.h"
#include "tools/onnxc/quantize/Numbers.h"
#include "tools/onnxc/tensors/Tensor.h"

#include <fstream>
#include <onnx/inliner/inliner.h>
#include <onnx/version_converter/convert.h>

namespace onnxc::quantize {
using cli::Error;

/// ONNX's converter leaves the nodes of other domains alone.
static constexpr std::string_view kUnconverted = "onnxc.unconverted";
/// Smaller weights stay in the model, where shape inference can read them.
static constexpr size_t kMinExternalBytes = 1024;

static bool isDefault(const std::string &domain) { return domain.empty() || domain == "ai.onnx"; }

bool isOneOf(const Node &node, std::initializer_list<std::string_view> ops) {
  return isDefault(node.domain()) && llvm::is_contained(ops, node.op_type());
}

const onnx::AttributeProto *findAttribute(const Node &node, std::string_view name) {
  auto found = llvm::find_if(node.attribute(), [&](auto &each) { return each.name() == name; });
  return found == node.attribute().end() ? nullptr : &*found;
}

int64_t intAttribute(const Node &node, std::string_view name, int64_t ifAbsent) {
  const onnx::AttributeProto *attribute = findAttribute(node, name);
  return attribute ? attribute->i() : ifAbsent;
}

static onnx::AttributeProto &addAttribute(Node &node, const std::string &name,
                                          onnx::AttributeProto::AttributeType type) {
  onnx::AttributeProto &attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

void setAttribute(Node &node, const std::string &name, int64_t value) {
  addAttribute(node, name, onnx::AttributeProto::INT).set_i(value);
}

bool hasSubgraphs(const Node &node) {
  return llvm::any_of(node.attribute(), [](auto &attribute) { return attribute.has_g(); });
}

std::vector<std::string> readsOf(const Node &node) {
  std::vector<std::string> reads(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    for (const Node &inner : attribute.g().node())
      llvm::append_range(reads, readsOf(inner));
    for (const onnx::ValueInfoProto &output : attribute.g().output())
      reads.push_back(output.name());
  }
  std::erase(reads, "");
  return reads;
}

TensorDef makeTensor(DataType type, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {"", type, std::move(shape), *owner, owner};
}

template <typename T, typename Predicate>
static void eraseIf(google::protobuf::RepeatedPtrField<T> &field, Predicate unwanted) {
  field.erase(std::remove_if(field.begin(), field.end(), unwanted), field.end());
}

/// Also those of subgraphs.
static void forEachNode(google::protobuf::RepeatedPtrField<Node> &nodes,
                        llvm::function_ref<void(Node &)> visit) {
  for (Node &node : nodes) {
    visit(node);
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        forEachNode(*attribute.mutable_g()->mutable_node(), visit);
  }
}

/// The model will be saved in another folder, away from the files that its attributes point to.
static void loadExternalAttributes(Node &node, importer::ExternalData &files) {
  auto load = [&](onnx::TensorProto &proto) {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL)
      return;
    TensorDef tensor{proto.name(),
                     static_cast<DataType>(proto.data_type()),
                     {proto.dims().begin(), proto.dims().end()}};
    std::map<std::string, std::string> fields;
    for (const onnx::StringStringEntryProto &field : proto.external_data())
      fields[field.key()] = field.value();
    files.attach(tensor, fields);
    proto.clear_external_data();
    proto.clear_data_location();
    proto.set_raw_data(tensor.bytes.data(), tensor.bytes.size());
  };
  for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
    if (attribute.has_t())
      load(*attribute.mutable_t());
    if (attribute.has_g())
      llvm::for_each(*attribute.mutable_g()->mutable_initializer(), load);
  }
}

static TensorDef convert(onnx::TensorProto tensor) {
  onnx::AttributeProto attribute;
  attribute.set_type(onnx::AttributeProto::TENSOR);
  *attribute.mutable_t() = std::move(tensor);
  return std::get<TensorDef>(importer::convertAttribute(std::move(attribute)));
}

static void declare(onnx::ValueInfoProto &value, const std::string &name, DataType type,
                    std::span<const int64_t> shape) {
  value.set_name(name);
  onnx::TypeProto::Tensor &tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(type));
  onnx::TensorShapeProto &dimensions = *tensor.mutable_shape();
  for (int64_t size : shape)
    if (onnx::TensorShapeProto::Dimension *dimension = dimensions.add_dim(); size >= 0)
      dimension->set_dim_value(size);
}

Document::Document(const ModelSource &source) try {
  // The importer's reader knows what to say about a file that is no model.
  importer::ModelDef model = importer::readModel(source.path, source.bytes);
  std::ifstream file(source.path, std::ios::binary);
  if (source.bytes ? !proto.ParseFromArray(source.bytes->data(), std::ssize(*source.bytes))
                   : !proto.ParseFromIstream(&file))
    importer::fail("the file changed while it was read");
  onnx::GraphProto &graph = *proto.mutable_graph();
  graph.mutable_initializer()->DeleteSubrange(0, graph.initializer_size());
  graph.clear_value_info();
  for (const TensorDef &tensor : model.graph.initializers)
    initializers.try_emplace(tensor.name, tensor);
  externalFiles = model.externalFiles;
  // Up to version 3 of the format, every weight had to be listed as an input.
  if (proto.ir_version() < 4)
    eraseIf(*graph.mutable_input(),
            [&](auto &input) { return initializers.contains(input.name()); });

  std::vector<Node> unordered = takeNodes();
  for (const importer::NodeDef *node : importer::orderNodes(model.graph))
    append(std::move(unordered[node - model.graph.nodes.data()]));
  importer::ExternalData files(source.path);
  auto load = [&](Node &node) { loadExternalAttributes(node, files); };
  forEachNode(*graph.mutable_node(), load);
  for (onnx::FunctionProto &function : *proto.mutable_functions())
    forEachNode(*function.mutable_node(), load);
  tidy();
} catch (const importer::ImportError &error) {
  throw Error("{}: {}", source.path.empty() ? "the model" : source.path.string(), error.what());
}

void Document::tidy() {
  for (Node &node : takeNodes()) {
    if (node.name().empty())
      node.set_name(node.op_type() + ":" + (node.output().empty() ? "" : node.output(0)));
    if (isOneOf(node, {"Constant"}) && node.attribute_size() == 1 && node.attribute(0).has_t() &&
        importer::bitWidth(static_cast<DataType>(node.attribute(0).t().data_type())) != 0)
      initializers[node.output(0)] = convert(std::move(*node.mutable_attribute(0)->mutable_t()));
    else
      append(std::move(node));
  }
  auto noteNames = [&](const onnx::GraphProto &graph) {
    for (const onnx::ValueInfoProto &input : graph.input())
      names.insert(input.name());
    for (const onnx::TensorProto &tensor : graph.initializer())
      names.insert(tensor.name());
  };
  noteNames(proto.graph());
  names.insert_range(llvm::make_first_range(initializers));
  forEachNode(*proto.mutable_graph()->mutable_node(), [&](Node &node) {
    names.insert(node.name());
    names.insert_range(node.output());
    for (const onnx::AttributeProto &attribute : node.attribute())
      noteNames(attribute.g());
  });
}

int Document::opset() const {
  for (const onnx::OperatorSetIdProto &opset : proto.opset_import())
    if (isDefault(opset.domain()))
      return static_cast<int>(opset.version());
  return 0;
}

std::vector<std::string> Document::outputs() const {
  std::vector<std::string> all;
  for (const onnx::ValueInfoProto &output : proto.graph().output())
    all.push_back(output.name());
  return all;
}

llvm::StringSet<> Document::findConstants() const {
  llvm::StringSet<> constants;
  constants.insert_range(llvm::make_first_range(initializers));
  for (const Node &node : nodes())
    if (!llvm::StringRef(node.op_type()).starts_with("Random") && !hasSubgraphs(node) &&
        node.op_type() != "DequantizeLinear" &&
        llvm::all_of(readsOf(node), [&](auto &input) { return constants.contains(input); }))
      constants.insert_range(node.output());
  return constants;
}

std::vector<Node> Document::takeNodes() {
  google::protobuf::RepeatedPtrField<Node> &field = *proto.mutable_graph()->mutable_node();
  std::vector<Node> taken(std::move_iterator(field.begin()), std::move_iterator(field.end()));
  field.Clear();
  return taken;
}

std::string Document::freshName(const std::string &wanted) {
  std::string name = wanted;
  for (int number = 2; !names.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

Node &Document::add(const std::string &op, const std::string &name,
                    std::vector<std::string> inputs) {
  Node &node = *proto.mutable_graph()->add_node();
  node.set_op_type(op);
  node.set_domain(kUnconverted);
  node.set_name(freshName(name));
  node.add_output(node.name());
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  return node;
}

std::string Document::addConstant(const std::string &name, TensorDef tensor) {
  return initializers.emplace(freshName(name), std::move(tensor)).first->first;
}

std::string Document::addInput(const std::string &name, DataType type, int64_t length) {
  onnx::ValueInfoProto &input = *proto.mutable_graph()->add_input();
  declare(input, freshName(name), type, std::array{length});
  return input.name();
}

void Document::addOutput(const std::string &name) {
  if (llvm::none_of(proto.graph().output(), [&](auto &output) { return output.name() == name; }))
    proto.mutable_graph()->add_output()->set_name(name);
}

void Document::inlineFunctions() {
  if (proto.functions().empty())
    return;
  // The inliner avoids only the names that it sees.
  for (const auto &[name, tensor] : initializers)
    proto.mutable_graph()->add_initializer()->set_name(name);
  onnx::inliner::InlineLocalFunctions(proto);
  proto.mutable_graph()->clear_initializer();
  proto.mutable_graph()->clear_value_info();
  tidy();
}

void Document::prune() {
  llvm::StringSet<> needed;
  needed.insert_range(outputs());
  std::vector<Node> all = takeNodes(), kept;
  for (Node &node : llvm::reverse(all)) {
    if (llvm::none_of(node.output(), [&](auto &output) { return needed.contains(output); }))
      continue;
    needed.insert_range(readsOf(node));
    kept.push_back(std::move(node));
  }
  for (Node &node : llvm::reverse(kept))
    append(std::move(node));
  eraseIf(*proto.mutable_graph()->mutable_input(), [&](auto &input) {
    return initializers.contains(input.name()) && !needed.contains(input.name());
  });
  std::erase_if(initializers, [&](auto &entry) { return !needed.contains(entry.first); });
}

/// Resize had no such attributes up to opset 10, and their later defaults mean something else.
static void spellOutOldResize(Node &node, const std::map<std::string, TensorDef> &initializers) {
  if (!isOneOf(node, {"Resize"}))
    return;
  std::vector<float> scales;
  if (auto found = initializers.find(node.input(2)); found != initializers.end())
    appendFloats(scales, DataType::Float32, found->second.bytes);
  bool shrinks = llvm::any_of(scales, [](float scale) { return scale < 1; });
  eraseIf(*node.mutable_attribute(), [](auto &attribute) { return attribute.name() != "mode"; });
  addAttribute(node, "coordinate_transformation_mode", onnx::AttributeProto::STRING)
      .set_s("asymmetric");
  addAttribute(node, "nearest_mode", onnx::AttributeProto::STRING)
      .set_s(shrinks ? "ceil" : "floor");
}

void Document::upgrade(int wanted, const ValueTypes &types) {
  onnx::GraphProto &graph = *proto.mutable_graph();
  if (int old = opset(); old < wanted) {
    forEachNode(*graph.mutable_node(), [&](Node &node) {
      if (isDefault(node.domain()))
        node.set_domain(importer::Schema::find("", node.op_type(), old) ? "" : kUnconverted);
    });
    // The converter needs ranks, and no weights.
    onnx::ModelProto skeleton = proto;
    onnx::GraphProto &described = *skeleton.mutable_graph();
    eraseIf(*described.mutable_input(), [&](auto &x) { return initializers.contains(x.name()); });
    for (const auto &[name, tensor] : initializers)
      declare(*described.add_input(), name, tensor.type, tensor.shape);
    for (const auto &[name, value] : types)
      if (value.type != DataType::Undefined)
        declare(*described.add_value_info(), name, value.type,
                std::vector(value.rank, int64_t{-1}));
    try {
      skeleton = onnx::version_conversion::ConvertVersion(skeleton, wanted);
    } catch (const std::exception &error) {
      throw Error("this needs opset {}, and ONNX cannot convert the model from opset {}: {}\n"
                  "  note: export the model with opset {} or later",
                  wanted, old, error.what(), wanted);
    }
    graph.mutable_node()->Swap(skeleton.mutable_graph()->mutable_node());
    for (const onnx::TensorProto &added : skeleton.graph().initializer())
      initializers[added.name()] = convert(added);
    if (old < 11 && wanted >= 11)
      forEachNode(*graph.mutable_node(),
                  [&](Node &node) { spellOutOldResize(node, initializers); });
    for (onnx::OperatorSetIdProto &opset : *proto.mutable_opset_import())
      if (isDefault(opset.domain()))
        opset.set_version(wanted);
  }
  forEachNode(*graph.mutable_node(), [](Node &node) {
    if (node.domain() == kUnconverted)
      node.clear_domain();
  });
  // The versions of the format that came with those opsets.
  proto.set_ir_version(std::max<int64_t>(proto.ir_version(), wanted >= 21   ? 10
                                                             : wanted >= 19 ? 9
                                                                            : 7));
  tidy();
}

uint64_t Document::weightBytes() const {
  uint64_t bytes = 0;
  for (const auto &[name, tensor] : initializers)
    bytes += tensor.bytes.size();
  return bytes;
}

std::string Document::serialize(llvm::function_ref<Location(const TensorDef &)> store) const {
  onnx::ModelProto whole = proto;
  for (const auto &[name, tensor] : initializers) {
    onnx::TensorProto &saved = *whole.mutable_graph()->add_initializer();
    saved.set_name(name);
    saved.set_data_type(static_cast<int32_t>(tensor.type));
    saved.mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
    if (!store || tensor.bytes.size() < kMinExternalBytes) {
      saved.set_raw_data(tensor.bytes.data(), tensor.bytes.size());
      continue;
    }
    Location location = store(tensor);
    saved.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto &[key, value] : {std::pair("location", location.file),
                                     {"offset", std::to_string(location.offset)},
                                     {"length", std::to_string(tensor.bytes.size())}}) {
      onnx::StringStringEntryProto &field = *saved.add_external_data();
      field.set_key(key);
      field.set_value(value);
    }
  }
  if (whole.ByteSizeLong() > INT_MAX)
    throw Error("the model's subgraphs and functions hold more than the 2 GiB of an ONNX file");
  return whole.SerializeAsString();
}

} // namespace onnxc::quantize
