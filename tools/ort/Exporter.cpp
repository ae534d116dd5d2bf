#include "tools/ort/Exporter.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <set>

namespace onnxc::ort {

std::string uniqueName(Ort::ConstNode node) {
  return fmt::format("{}#{}", node.GetName(), node.GetId());
}

static void describe(onnx::TensorProto &proto, Ort::ConstValue value) {
  Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  proto.set_data_type(type.GetElementType());
  for (int64_t size : type.GetShape())
    proto.add_dims(size);
}

static std::string_view bytesOf(Ort::ConstValue value) {
  return {static_cast<const char *>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

template <typename T>
static T one(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T, typename Field>
static void copyAll(Ort::ConstOpAttr attribute, Field *field) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field->Add(values.begin(), values.end());
}

/// One of another kind is left without a value, for which the compiler refuses the node.
static void convert(onnx::AttributeProto &proto, Ort::ConstOpAttr attribute) {
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
  case ORT_OP_ATTR_INT:
    proto.set_type(onnx::AttributeProto::INT);
    return proto.set_i(one<int64_t>(attribute));
  case ORT_OP_ATTR_FLOAT:
    proto.set_type(onnx::AttributeProto::FLOAT);
    return proto.set_f(one<float>(attribute));
  case ORT_OP_ATTR_STRING:
    proto.set_type(onnx::AttributeProto::STRING);
    return proto.set_s(one<std::string>(attribute));
  case ORT_OP_ATTR_INTS:
    proto.set_type(onnx::AttributeProto::INTS);
    return copyAll<int64_t>(attribute, proto.mutable_ints());
  case ORT_OP_ATTR_FLOATS:
    proto.set_type(onnx::AttributeProto::FLOATS);
    return copyAll<float>(attribute, proto.mutable_floats());
  case ORT_OP_ATTR_STRINGS:
    proto.set_type(onnx::AttributeProto::STRINGS);
    return copyAll<std::string>(attribute, proto.mutable_strings());
  case ORT_OP_ATTR_TENSOR: {
    Ort::Value tensor;
    Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
    proto.set_type(onnx::AttributeProto::TENSOR);
    describe(*proto.mutable_t(), tensor.GetConst());
    return proto.mutable_t()->set_raw_data(bytesOf(tensor.GetConst()));
  }
  default:
    return;
  }
}

static void convert(onnx::NodeProto &proto, Ort::ConstNode node) {
  proto.set_name(uniqueName(node));
  proto.set_domain(node.GetDomain());
  proto.set_op_type(node.GetOperatorType());
  for (Ort::ConstValueInfo input : node.GetInputs())
    proto.add_input(input ? input.GetName() : "");
  for (Ort::ConstValueInfo output : node.GetOutputs())
    proto.add_output(output ? output.GetName() : "");
  for (Ort::ConstOpAttr attribute : node.GetAttributes())
    convert(*proto.add_attribute(), attribute);
}

static void declare(onnx::ValueInfoProto &proto, Ort::ConstValueInfo input, bool isInner) {
  proto.set_name(input.GetName());
  Ort::ConstTensorTypeAndShapeInfo given = input.TypeInfo().GetTensorTypeAndShapeInfo();
  onnx::TypeProto::Tensor &type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(given.GetElementType());
  onnx::TensorShapeProto &shape = *type.mutable_shape();
  std::vector<const char *> names = given.GetSymbolicDimensions();
  for (int64_t size : given.GetShape()) {
    const char *name = names[shape.dim_size()];
    onnx::TensorShapeProto::Dimension &dimension = *shape.add_dim();
    // The shape of an inner value may be stale. Its sizes are a useful guess, and its names none.
    if (size >= 0)
      dimension.set_dim_value(size);
    else if (!isInner && !llvm::is_contained<llvm::StringRef>({"", "?", "-1"}, name))
      dimension.set_dim_param(name);
  }
}

Exporter::Exporter(Ort::ConstGraph graph) : graph(graph), weights(file.path, std::ios::binary) {}

uint64_t Exporter::offsetOf(const std::string &name, Ort::ConstValue weight) {
  if (!offsets.contains(name))
    offsets[name] = appendWeight(weights, bytesOf(weight));
  return offsets.at(name);
}

Source Exporter::write(const Nodes &nodes, const Values &inputs, const Values &outputs) {
  Source source{.weights = file};
  onnx::ModelProto &model = source.model;
  for (const Ort::OperatorSet &opset : graph.GetOperatorSets()) {
    onnx::OperatorSetIdProto &entry = *model.add_opset_import();
    entry.set_domain(opset.domain);
    entry.set_version(opset.version);
  }
  onnx::GraphProto &body = *model.mutable_graph();
  std::set<std::string> declared;
  for (Ort::ConstValueInfo input : inputs) {
    bool isInner =
        graph.GetParentNode() || !(input.IsRequiredGraphInput() || input.IsOptionalGraphInput());
    source.readsInnerValues |= isInner;
    declare(*body.add_input(), input, isInner);
    declared.insert(input.GetName());
  }
  for (Ort::ConstValueInfo output : outputs)
    body.add_output()->set_name(output.GetName());
  for (Ort::ConstNode node : nodes) {
    convert(*body.add_node(), node);
    for (Ort::ConstValueInfo input : node.GetInputs()) {
      if (!input || !input.IsConstantInitializer() || !declared.insert(input.GetName()).second)
        continue;
      Ort::ConstValue weight;
      Ort::ThrowOnError(input.GetInitializer(weight));
      onnx::TensorProto &tensor = *body.add_initializer();
      tensor.set_name(input.GetName());
      describe(tensor, weight);
      locate(tensor, file, offsetOf(tensor.name(), weight), bytesOf(weight).size());
    }
  }
  return source;
}

} // namespace onnxc::ort
