#include "compiler/onnx/model/Schema.h"

#include "compiler/onnx/model/Error.h"
#include "compiler/onnx/model/Protos.h"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/schema.h>

namespace onnxc::importer {

std::optional<Schema> Schema::find(const std::string &domain, const std::string &op, int opset) {
  const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(op, opset, domain);
  return schema ? std::optional(Schema(*schema)) : std::nullopt;
}

std::vector<Schema> Schema::all() {
  std::set<std::string> names;
  for (const onnx::OpSchema &schema : onnx::OpSchemaRegistry::get_all_schemas())
    names.insert(schema.Name());
  std::vector<Schema> schemas;
  for (const std::string &name : names)
    if (std::optional<Schema> schema = find("", name, kNewestOpset))
      schemas.push_back(*schema);
  return schemas;
}

const std::string &Schema::name() const { return schema->Name(); }

int Schema::version() const { return schema->SinceVersion(); }

bool Schema::hasBody() const {
  return schema->HasFunction() || schema->HasContextDependentFunction();
}

static onnx::TypeProto toProto(const InputDef &input) {
  onnx::TypeProto type;
  if (input.type == DataType::Undefined)
    return type;
  type.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(input.type));
  if (!input.shape)
    return type;
  onnx::TensorShapeProto *shape = type.mutable_tensor_type()->mutable_shape();
  for (const InputDef::Dimension &dimension : *input.shape) {
    onnx::TensorShapeProto::Dimension *added = shape->add_dim();
    if (const auto *size = std::get_if<int64_t>(&dimension))
      added->set_dim_value(*size);
  }
  return type;
}

void Schema::check(std::span<const DataType> inputs, size_t outputs) const {
  if (std::ssize(inputs) < schema->min_input())
    fail("it has {} inputs, and needs at least {}", inputs.size(), schema->min_input());
  if (std::ssize(inputs) > schema->max_input())
    fail("it has {} inputs, and takes at most {}", inputs.size(), schema->max_input());
  if (std::cmp_greater(outputs, schema->max_output()))
    fail("it has {} outputs, and gives at most {}", outputs, schema->max_output());

  std::map<std::string, DataType> chosen;
  for (auto [index, type] : llvm::enumerate(inputs)) {
    const auto &formal = schema->inputs()[std::min(index, schema->inputs().size() - 1)];
    if (type == DataType::Undefined) {
      if (formal.GetOption() == onnx::OpSchema::Single)
        fail("its input {} is missing", formal.GetName());
      continue;
    }
    std::string spelled = fmt::format("tensor({})", type == DataType::Float32   ? "float"
                                                    : type == DataType::Float64 ? "double"
                                                                                : nameOf(type));
    if (std::ranges::none_of(formal.GetTypes(),
                             [&](const std::string *allowed) { return *allowed == spelled; }))
      fail("its input {} cannot be of type {}", formal.GetName(), nameOf(type));
    DataType first = chosen.try_emplace(formal.GetTypeStr(), type).first->second;
    if (formal.GetIsHomogeneous() && first != type)
      fail("its input {} is {}, but must be {} like an earlier one", formal.GetName(), nameOf(type),
           nameOf(first));
  }
}

bool Schema::keepsType(size_t output) const {
  const auto &formal = schema->outputs()[std::min(output, schema->outputs().size() - 1)];
  return !schema->inputs().empty() && formal.GetIsHomogeneous() &&
         formal.GetTypeStr() == schema->inputs().front().GetTypeStr();
}

bool Schema::isDefault(const std::string &attribute, const AttributeDef &value) const {
  auto found = schema->attributes().find(attribute);
  return found != schema->attributes().end() &&
         std::visit(
             []<typename A, typename B>(const A &given, const B &usual) {
               if constexpr (std::same_as<A, B> && std::equality_comparable<A> &&
                             !std::same_as<A, std::monostate>)
                 return given == usual;
               else
                 return false;
             },
             value, convertAttribute(found->second.default_value));
}

/// The attributes that choose among bodies are all numbers, strings or lists of them.
static onnx::NodeProto toProto(const NodeDef &node) {
  onnx::NodeProto proto;
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  for (const auto &[name, attribute] : node.attributes)
    std::visit(
        [&](const auto &value) {
          if constexpr (requires { onnx::MakeAttribute(name, value); })
            *proto.add_attribute() = onnx::MakeAttribute(name, value);
        },
        attribute);
  return proto;
}

FunctionDef Schema::expand(const NodeDef &node, std::span<const InputDef> inputs) const {
  for (const auto &[name, value] : node.attributes)
    // A graph would not reach the code that builds the body.
    if (!schema->attributes().contains(name) ||
        std::holds_alternative<std::shared_ptr<const GraphDef>>(value))
      fail("its attribute {:?} is not supported", name);

  // A body may exist only for opsets after the operator's own.
  onnx::FunctionProto body;
  if (schema->HasContextDependentFunction()) {
    std::vector<onnx::TypeProto> types;
    for (const InputDef &input : inputs)
      types.push_back(toProto(input));
    onnx::NodeProto proto = toProto(node);
    int opset = schema->context_dependent_function_opset_versions().front();
    try {
      if (!schema->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types),
                                                 body, opset))
        fail("it refuses these inputs and attributes");
    } catch (const std::exception &error) {
      fail("ONNX's definition of the operator failed: {}", error.what());
    }
  } else {
    body = *schema->GetFunction(schema->function_opset_versions().front());
  }

  FunctionDef function = convertFunction(std::move(body));
  for (const auto &[name, attribute] : schema->attributes())
    if (attribute.default_value.type() != onnx::AttributeProto::UNDEFINED)
      function.defaults.try_emplace(name, convertAttribute(attribute.default_value));
  return function;
}

} // namespace onnxc::importer
