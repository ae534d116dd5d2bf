#include "compiler/onnx/NamedWeights.h"

#include "compiler/onnx/Types.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/ranges.h>

namespace onnxc::importer {

static void collect(const GraphDef &graph, std::vector<const TensorDef *> &initializers) {
  llvm::append_range(initializers, llvm::make_pointer_range(graph.initializers));
  for (const NodeDef &node : graph.nodes)
    for (const auto &[name, value] : node.attributes)
      if (const auto *inner = std::get_if<std::shared_ptr<const GraphDef>>(&value))
        collect(**inner, initializers);
}

static bool isFloat(const TensorDef &tensor) {
  using enum DataType;
  return llvm::is_contained({Float16, BFloat16, Float32, Float64}, tensor.type);
}

NamedWeights::NamedWeights(const GraphDef &graph, llvm::ArrayRef<TensorDef> bound, bool refittable,
                           mlir::MLIRContext *context, std::shared_ptr<graph::WeightLedger> earlier)
    : ledger(earlier ? earlier : std::make_shared<graph::WeightLedger>()), context(context) {
  llvm::StringSet<> inputs, boundNames;
  for (const InputDef &input : graph.inputs)
    inputs.insert(input.name);
  // Old files had to list every initializer as an input, down to the exponent of a square. That
  // says nothing of which will change.
  bool listsAll =
      llvm::all_of(graph.initializers, [&](auto &each) { return inputs.contains(each.name); }) &&
      llvm::any_of(graph.initializers, [](auto &each) { return each.shape.size() > 1; });
  auto isLearned = [&](const TensorDef &tensor) {
    return refittable && isFloat(tensor) && !tensor.shape.empty();
  };
  for (const TensorDef &tensor : bound)
    if (boundNames.insert(tensor.name).second)
      add(tensor, /*isBound=*/true, isLearned(tensor));

  std::vector<const TensorDef *> initializers;
  collect(graph, initializers);
  llvm::StringMap<int> counts;
  for (const TensorDef *tensor : initializers)
    ++counts[tensor->name];
  std::vector<std::string> defaults;
  for (const TensorDef *tensor : initializers) {
    if (counts[tensor->name] > 1 || boundNames.contains(tensor->name))
      continue;
    bool isDefault = inputs.contains(tensor->name) && (!listsAll || refittable);
    add(*tensor, /*isBound=*/false, isLearned(*tensor) || (isDefault && isFloat(*tensor)));
    if (isDefault && !listsAll)
      defaults.push_back(tensor->name);
  }
  if (!defaults.empty() && !earlier)
    mlir::emitWarning(mlir::UnknownLoc::get(context)) << fmt::format(
        "the input {:?}{} has an initializer, so it is a weight and no input of the "
        "compiled model; `onnxc refit` gives it another value",
        defaults.front(),
        defaults.size() > 1 ? fmt::format(", like {} more,", defaults.size() - 1) : "");
}

void NamedWeights::add(const TensorDef &tensor, bool isBound, bool isOpaque) {
  if (bitWidth(tensor.type) == 0)
    return;
  size_t number = entries.size();
  entries[&tensor] = {number, isOpaque};
  if (number == ledger->weights.size())
    ledger->weights.push_back(
        {tensor.name, static_cast<int32_t>(tensor.type), tensor.shape, isBound});
}

std::optional<graph::Constant> NamedWeights::constantOf(const TensorDef &tensor) const {
  auto found = entries.find(&tensor);
  if (found == entries.end())
    return std::nullopt;
  return ledger->trace(toConstant(tensor, context), found->second.number, found->second.isOpaque);
}

} // namespace onnxc::importer
