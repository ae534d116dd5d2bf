#include "compiler/program/Aliases.h"

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

using namespace mlir;

namespace onnxc {

template <typename... Arguments>
[[noreturn]] static void refuse(StringRef flag, fmt::format_string<Arguments...> format,
                                Arguments &&...arguments) {
  throw std::runtime_error(fmt::format("--alias {}: {}", flag.str(),
                                       fmt::format(format, std::forward<Arguments>(arguments)...)));
}

static std::optional<std::string> inputFor(StringRef output, StringRef flag) {
  auto [outputs, inputs] = flag.split('=');
  if (!outputs.contains('*') || !inputs.contains('*'))
    return output == outputs ? std::optional(inputs.str()) : std::nullopt;
  if (!output.consume_front(outputs.split('*').first) ||
      !output.consume_back(outputs.split('*').second))
    return std::nullopt;
  return (inputs.split('*').first + output + inputs.split('*').second).str();
}

static graph::Alias aliasOf(func::FuncOp function, unsigned output, const std::string &name,
                            StringRef flag) {
  auto *input = llvm::find_if(function.getArguments(), [&](BlockArgument argument) {
    return function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), graph::kNameAttr) == name;
  });
  if (input == function.getArguments().end())
    refuse(flag, "the model has no input {:?}", name);
  auto concat =
      function.front().getTerminator()->getOperand(output).getDefiningOp<graph::ConcatOp>();
  if (!concat || concat.getInputs().front() != *input)
    refuse(flag,
           "the output is not a Concat that starts with {:?}, so it would overwrite what the model "
           "reads",
           name);

  graph::Alias alias = {output, input->getArgNumber(), static_cast<int64_t>(concat.getAxis())};
  ArrayRef<sym::Expr> shape = graph::typeOf(*input).getShape();
  if (!sym::product(shape.take_front(alias.axis)).is(1))
    alias.capacity =
        sym::Expr::symbol(fmt::format("capacity for {}", concat.getType().getDim(alias.axis)));
  return alias;
}

void declareAliases(func::FuncOp function, ArrayRef<std::string> flags) {
  graph::Sizes sizes = graph::Sizes::of(function);
  for (StringRef flag : flags) {
    size_t before = sizes.aliases.size();
    for (unsigned output : llvm::seq(function.getNumResults())) {
      std::optional<std::string> input =
          inputFor(function.getResultAttrOfType<StringAttr>(output, graph::kNameAttr), flag);
      if (!input)
        continue;
      graph::Alias alias = aliasOf(function, output, *input, flag);
      if (llvm::any_of(sizes.aliases,
                       [&](const graph::Alias &old) { return old.input == alias.input; }))
        refuse(flag, "the input {:?} already shares its buffer", *input);
      sizes.aliases.push_back(alias);
    }
    if (sizes.aliases.size() == before)
      refuse(flag, "the model has no such output; the flag takes OUTPUT=INPUT");
  }
  sizes.store(function);
}

} // namespace onnxc
