#include "compiler/onnx/Node.h"

#include "compiler/onnx/Codes.h"
#include "compiler/onnx/State.h"
#include "compiler/onnx/Types.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace onnxc::importer {

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints normalizeAxes(ArrayRef<int64_t> axes, int64_t rank) {
  Ints normal;
  for (int64_t axis : axes) {
    if (llvm::is_contained(normal, normalizeAxis(axis, rank)))
      fail("the axes {} name one axis twice", axes);
    normal.push_back(normalizeAxis(axis, rank));
  }
  return normal;
}

void checkLength(StringRef name, size_t length, size_t expected) {
  if (length != expected)
    fail("{} has {} values, and needs {}", name.str(), length, expected);
}

//===- Inputs
//----------------------------------------------------------------------------------===//

Tensor Node::input(size_t index) const {
  if (!hasInput(index))
    fail("its input {} is missing", index);
  return operands[index];
}

Tensor Node::inputOfRank(size_t index, int64_t least, int64_t most) const {
  Tensor x = input(index);
  if (x.rank() < least || x.rank() > most)
    fail("its input {:?} has the shape {}, and needs rank {}{}", def.inputs[index],
         graph::toString(x.shape()), least,
         most == least      ? ""
         : most == kMaxRank ? " or more"
                            : fmt::format(" to {}", most));
  return x;
}

Tensors Node::inputs() const {
  Tensors all;
  for (size_t index : llvm::seq(operands.size()))
    all.push_back(input(index));
  return all;
}

Tensors Node::optionalInputs(ArrayRef<size_t> indices) const {
  return llvm::map_to_vector<4>(indices, [&](size_t index) { return optionalInput(index); });
}

void Node::refuseInputsFrom(size_t first) const {
  for (size_t index = first; index < numInputs(); ++index)
    if (hasInput(index))
      fail("its input {}, {:?}, is not supported", index, def.inputs[index]);
}

/// The names of the function's arguments whose elements `value` is computed from.
static std::vector<std::string> sourcesOf(mlir::Value value) {
  std::vector<std::string> names;
  llvm::SetVector<mlir::Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size(); ++i) {
    if (mlir::Operation *op = reached[i].getDefiningOp()) {
      reached.insert(op->operand_begin(), op->operand_end());
      continue;
    }
    auto argument = mlir::cast<mlir::BlockArgument>(reached[i]);
    if (mlir::func::FuncOp function = functionOfInput(argument))
      names.push_back(
          function.getArgAttrOfType<mlir::StringAttr>(argument.getArgNumber(), graph::kNameAttr)
              .str());
  }
  return names;
}

void Node::refuseUnknownInput(size_t index) const {
  std::vector<std::string> sources = sourcesOf(input(index));
  if (sources.empty())
    fail("its input {:?} must be a constant, but is computed from sizes or from large tensors\n"
         "  note: fixing the model's dimensions with --dim or --shape may make it one",
         def.inputs[index]);
  fail("the values of its input {:?} must be known when compiling\n"
       "  note: they depend on the values of the graph inputs {}\n"
       "  note: make an input a constant with --bind NAME=FILE",
       def.inputs[index], sources);
}

std::optional<Shape> Node::knownSizes(size_t index) const { return folder.sizesOf(input(index)); }

std::optional<graph::Constant> Node::knownConstant(size_t index) const {
  return folder.constantOf(input(index));
}

Shape Node::sizesInput(size_t index, Sign sign) const {
  Shape sizes = flow.sizesOf(input(index), sign);
  // The result's rank is checked too, but proofs about so many sizes would come first, and be slow.
  if (std::ssize(sizes) > kMaxRank)
    fail("its input {:?} has sizes for {} axes, and the limit is {}", def.inputs[index],
         sizes.size(), kMaxRank);
  return sizes;
}

Expr Node::sizeInput(size_t index, Sign sign) const {
  Tensor given = input(index);
  Shape sizes = given.type().getStaticShape() ? sizesInput(index, sign)
                                              : flow.sizesOf(builder.reshape(given, {}), sign);
  checkLength(fmt::format("its input {:?}", def.inputs[index]), sizes.size(), 1);
  return sizes.front();
}

Ints Node::intsInput(size_t index) const {
  std::optional<Shape> sizes = knownSizes(index);
  if (!sizes)
    refuseUnknownInput(index);
  Ints values;
  for (const Expr &size : *sizes) {
    std::optional<int64_t> value = size.constant();
    if (!value)
      refuseUnknownInput(index);
    values.push_back(*value);
  }
  return values;
}

std::vector<double> Node::floatsInput(size_t index) const {
  std::optional<graph::Constant> constant = knownConstant(index);
  if (!constant || constant->size() > Folder::kMaxListLength)
    refuseUnknownInput(index);
  return constant->floats();
}

std::optional<Shape> Node::sizesAttrOrInput(StringRef name, int since, size_t index) {
  if (version() >= since)
    return hasInput(index) ? std::optional(flow.sizesOf(input(index), Sign::NotNegative))
                           : std::nullopt;
  return hasAttr(name) ? std::optional(Shape(ArrayRef(intsAttr(name)))) : std::nullopt;
}

std::optional<Ints> Node::intsAttrOrInput(StringRef name, int since, size_t index) {
  if (version() >= since)
    return hasInput(index) ? std::optional(intsInput(index)) : std::nullopt;
  return hasAttr(name) ? std::optional(intsAttr(name)) : std::nullopt;
}

//===- Attributes
//------------------------------------------------------------------------------===//

template <typename T>
T Node::attr(StringRef name, std::optional<T> ifAbsent, StringRef kind) {
  auto found = def.attributes.find(name);
  if (found == def.attributes.end()) {
    if (!ifAbsent)
      fail("its attribute {} is missing", name.str());
    return *ifAbsent;
  }
  read.emplace(name);
  if (!std::holds_alternative<T>(found->second))
    fail("its attribute {} must be {}", name.str(), kind.str());
  return std::get<T>(found->second);
}

int64_t Node::intAttr(StringRef name, std::optional<int64_t> ifAbsent) {
  return attr(name, ifAbsent, "an integer");
}

int64_t Node::positiveAttr(StringRef name, std::optional<int64_t> ifAbsent) {
  int64_t value = intAttr(name, ifAbsent);
  if (value < 1)
    fail("its attribute {} must be positive, but is {}", name.str(), value);
  return value;
}

float Node::floatAttr(StringRef name, std::optional<float> ifAbsent) {
  return attr(name, ifAbsent, "a float");
}

std::string Node::stringAttr(StringRef name, std::optional<std::string> ifAbsent) {
  return attr(name, std::move(ifAbsent), "a string");
}

std::string Node::choiceAttr(StringRef name, ArrayRef<StringRef> choices) {
  std::string value = stringAttr(name, choices.front().str());
  if (!llvm::is_contained(choices, value))
    fail("its attribute {} is {:?}, and must be one of {}", name.str(), value,
         llvm::join(choices, ", "));
  return value;
}

Ints Node::intsAttr(StringRef name, std::optional<Ints> ifAbsent) {
  if (ifAbsent && !hasAttr(name))
    return *ifAbsent;
  return Ints(ArrayRef(attr<std::vector<int64_t>>(name, {}, "a list of integers")));
}

std::vector<float> Node::floatsAttr(StringRef name, std::optional<std::vector<float>> ifAbsent) {
  return attr(name, std::move(ifAbsent), "a list of floats");
}

std::vector<std::string> Node::stringsAttr(StringRef name, std::vector<std::string> ifAbsent) {
  return attr(name, std::optional(std::move(ifAbsent)), "a list of strings");
}

Tensor Node::tensorAttr(StringRef name) {
  return constantOf(attr<TensorDef>(name, {}, "a tensor"), builder, flow);
}

Form Node::formAttr(StringRef name) {
  Form form = Form::of(attr<InputDef>(name, {}, "a type"));
  if (bitWidth(form.type) == 0)
    fail("its attribute {} names a type that is not supported", name.str());
  return form;
}

DataType Node::dataTypeAttr(StringRef name, DataType ifAbsent) {
  int64_t number =
      intAttr(name, ifAbsent != DataType::Undefined ? std::optional<int64_t>(0) : std::nullopt);
  auto type =
      number == 0 ? ifAbsent : static_cast<DataType>(std::clamp<int64_t>(number, -1, INT32_MAX));
  if (bitWidth(type) == 0)
    fail("its attribute {} names {}, which is not supported", name.str(), nameOf(type));
  return type;
}

mlir::Type Node::typeAttr(StringRef name, mlir::Type ifAbsent) {
  DataType type = dataTypeAttr(name, ifAbsent ? toDataType(ifAbsent) : DataType::Undefined);
  if (isCoded(type))
    fail("its attribute {} cannot name {}", name.str(), nameOf(type));
  return toElementType(type, builder.ops().getContext());
}

int64_t Node::axisAttr(StringRef name, int64_t rank, std::optional<int64_t> ifAbsent) {
  return normalizeAxis(intAttr(name, ifAbsent), rank);
}

Tensors Node::inlineGraph(StringRef name, ArrayRef<Tensor> arguments) {
  auto graph = attr<std::shared_ptr<const GraphDef>>(name, {}, "a graph");
  if (graph->inputs.size() != arguments.size())
    fail("its {} has {} inputs, and needs {}", name.str(), graph->inputs.size(), arguments.size());
  return inliner(*graph, arguments);
}

void Node::ignoreAttrs(ArrayRef<StringRef> names) {
  for (StringRef name : names)
    read.emplace(name);
}

void Node::requireAttr(StringRef name, int64_t value) {
  if (int64_t given = intAttr(name, value); given != value)
    fail("its attribute {} is {}, and only {} is supported", name.str(), given, value);
}

Attributes Node::otherAttrs() {
  Attributes others;
  for (const auto &entry : def.attributes)
    if (read.insert(entry.first).second)
      others.insert(entry);
  return others;
}

//===- Other operators
//-------------------------------------------------------------------------===//

Tensors Node::call(StringRef op, ArrayRef<Tensor> inputs, Attributes attributes, int opset,
                   ArrayRef<std::string> outputs) {
  auto [domain, name] = op.contains('.') ? op.rsplit('.') : std::pair(StringRef(), op);
  NodeDef inner{.name = def.name, .domain = domain.str(), .op = name.str()};
  inner.attributes = std::move(attributes);
  FunctionDef function{.opsets = {{inner.domain, !domain.empty() ? 1
                                                 : opset > 0     ? opset
                                                                 : kNewestOpset}}};
  Tensors given;
  for (auto [index, input] : llvm::enumerate(inputs)) {
    // Messages name the model's own tensors where they can.
    const Tensor *own = llvm::find_if(
        operands, [&](Tensor operand) { return mlir::Value(operand) == mlir::Value(input); });
    inner.inputs.push_back(!input                  ? ""
                           : own != operands.end() ? def.inputs[own - operands.begin()]
                                                   : fmt::format("{} ({})", def.name, index));
    if (input) {
      function.body.inputs.push_back({inner.inputs.back()});
      given.push_back(input);
    }
  }
  inner.outputs = function.body.outputs = outputs;
  function.body.nodes.push_back(std::move(inner));
  return caller(function, given);
}

Tensor Node::apply(StringRef op, ArrayRef<Tensor> inputs, Attributes attributes, int opset) {
  return call(op, inputs, std::move(attributes), opset, def.name + " (result)").front();
}

Tensor Node::become(StringRef op, ArrayRef<Tensor> inputs, int opset) {
  return setOutputs(call(op, inputs, otherAttrs(), opset, def.outputs));
}

//===- Outputs
//---------------------------------------------------------------------------------===//

void Node::setOutput(size_t index, Tensor value) {
  if (index < numOutputs())
    results[index] = value;
}

Tensor Node::setOutputs(ArrayRef<Tensor> values) {
  for (auto [index, value] : llvm::enumerate(values))
    setOutput(index, value);
  return values.empty() ? Tensor() : values.front();
}

Tensors Node::finish(const std::optional<Schema> &schema) const {
  for (const auto &[name, value] : def.attributes)
    if (!read.contains(name) && !(schema && schema->isDefault(name, value)))
      fail("its attribute {:?} is not supported", name);
  for (auto [index, result] : llvm::enumerate(results))
    if (wantsOutput(index) && !result)
      fail("its output {}, {:?}, is not supported", index, def.outputs[index]);
  return results;
}

} // namespace onnxc::importer
