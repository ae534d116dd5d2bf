#include "compiler/onnx/State.h"

#include "passes/graph/Caches.h"

using namespace mlir;

namespace onnxc::importer {

static constexpr StringLiteral kStateAttr = "graph.state";

std::optional<std::string> aliasedInput(StringRef output, StringRef flag) {
  auto [outputs, inputs] = flag.split('=');
  if (!outputs.contains('*') || !inputs.contains('*'))
    return output == outputs ? std::optional(inputs.str()) : std::nullopt;
  if (!output.consume_front(outputs.split('*').first) ||
      !output.consume_back(outputs.split('*').second))
    return std::nullopt;
  return (inputs.split('*').first + output + inputs.split('*').second).str();
}

void markState(func::FuncOp function, ArrayRef<std::string> outputs, ArrayRef<std::string> flags) {
  std::set<std::string> named;
  for (StringRef flag : flags)
    for (StringRef output : outputs)
      if (std::optional<std::string> input = aliasedInput(output, flag))
        named.insert(*input);
  for (unsigned number : llvm::seq(function.getNumArguments()))
    if (llvm::is_contained(flags, kAutoAlias) ||
        named.contains(function.getArgAttrOfType<StringAttr>(number, graph::kNameAttr).str()))
      function.setArgAttr(number, kStateAttr, UnitAttr::get(function.getContext()));
}

const InputDef *findCondition(const GraphDef &graph, ArrayRef<const InputDef *> inputs) {
  auto isOne = [](const InputDef::Dimension &size) {
    return size == InputDef::Dimension(int64_t{1});
  };
  llvm::StringMap<const InputDef *> sources;
  for (const InputDef *input : inputs)
    if (input->type == DataType::Bool && !input->isSequence && !input->isOptional && input->shape &&
        llvm::all_of(*input->shape, isOne))
      sources[input->name] = input;
  for (const NodeDef *node : orderNodes(graph)) {
    const InputDef *source = node->inputs.empty() ? nullptr : sources.lookup(node->inputs.front());
    if (source && node->op == "If")
      return source;
    if (source && !node->outputs.empty() &&
        llvm::is_contained<StringRef>({"Identity", "Not", "Cast", "Squeeze", "Reshape"}, node->op))
      sources[node->outputs.front()] = source;
  }
  return nullptr;
}

func::FuncOp functionOfInput(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return function && argument.getArgNumber() < function.getArgumentTypes().size() ? function
                                                                                  : nullptr;
}

bool isState(graph::Tensor x) {
  auto transpose = Value(x).getDefiningOp<graph::TransposeOp>();
  Value input = transpose ? Value(transpose.getInput()) : Value(x);
  func::FuncOp function = functionOfInput(input);
  return function && function.getArgAttr(cast<BlockArgument>(input).getArgNumber(), kStateAttr);
}

graph::Tensor markRowUpdates(graph::Tensor scatter, ArrayRef<int64_t> indexed) {
  if (auto op = Value(scatter).getDefiningOp<graph::ScatterOp>())
    op->setAttr(kRowUpdatesAttr, DenseI64ArrayAttr::get(op.getContext(), indexed));
  return scatter;
}

} // namespace onnxc::importer
