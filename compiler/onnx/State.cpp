#include "compiler/onnx/State.h"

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

bool isState(graph::Tensor x) {
  auto transpose = Value(x).getDefiningOp<graph::TransposeOp>();
  auto argument = dyn_cast<BlockArgument>(transpose ? Value(transpose.getInput()) : Value(x));
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  // A flow adds arguments to the block for what its regions give.
  return function && argument.getArgNumber() < function.getArgumentTypes().size() &&
         function.getArgAttr(argument.getArgNumber(), kStateAttr);
}

} // namespace onnxc::importer
