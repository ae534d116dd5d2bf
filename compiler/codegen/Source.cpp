#include "compiler/codegen/Source.h"

#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/KernelPrinter.h"
#include "compiler/codegen/Spelling.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>

namespace onnxc::codegen {
namespace {

std::string launchBounds(loop::KernelOp kernel) {
  llvm::ArrayRef<int64_t> block = kernel.getBlock();
  int64_t threads = std::accumulate(block.begin(), block.end(), int64_t{1}, std::multiplies());
  if (std::optional<uint64_t> blocks = kernel.getMinBlocks())
    return fmt::format("__launch_bounds__({}, {})", threads, *blocks);
  return fmt::format("__launch_bounds__({})", threads);
}

std::string uniqueSymbol(llvm::StringRef name, llvm::StringSet<> &taken) {
  std::string symbol = spellKernelName(name);
  while (!taken.insert(symbol).second)
    symbol += fmt::format("_{}", taken.size());
  return symbol;
}

} // namespace

Functions printFunctions(llvm::ArrayRef<loop::KernelOp> kernels) {
  Functions functions;
  llvm::StringMap<unsigned> indexOfCode;
  llvm::StringSet<> symbols;
  for (loop::KernelOp kernel : kernels) {
    std::string bounds = launchBounds(kernel), body = printParametersAndBody(kernel);
    auto [entry, isNew] = indexOfCode.try_emplace(
        fmt::format("{}{}{}", kernel.getExactSm(), bounds, body), functions.distinct.size());
    functions.ofKernel.push_back(entry->second);
    if (!isNew)
      continue;
    Function function{kernel, uniqueSymbol(kernel.getSymName(), symbols)};
    function.definition = fmt::format("ONNXC_KERNEL void {}\n{}{}", bounds, function.symbol, body);
    kernel.walk([&](loop::IntrinsicOp op) { function.headers.insert(op.getHeader().str()); });
    functions.distinct.push_back(std::move(function));
  }
  return functions;
}

std::string translationUnit(llvm::ArrayRef<const Function *> functions) {
  std::set<std::string> headers = {"Prelude.cuh"};
  for (const Function *function : functions)
    headers.insert(function->headers.begin(), function->headers.end());
  std::string text;
  for (const std::string &header : headers)
    text += fmt::format("#include \"{}\"\n", header);
  text += "\nnamespace onnxc {\n\n";
  for (const Function *function : functions)
    text += function->definition + "\n";
  return text + "} // namespace onnxc\n";
}

std::string emitCuda(llvm::ArrayRef<loop::KernelOp> kernels) {
  Functions functions = printFunctions(kernels);
  // Only here: with the model's names in it, compiled source would rarely be found in the cache.
  for (size_t i = kernels.size(); i-- > 0;) {
    auto nodes = llvm::map_to_vector(graph::nodeNames(kernels[i]->getLoc()), spellComment);
    if (!nodes.empty())
      functions.distinct[functions.ofKernel[i]].definition.insert(
          0, "// " + llvm::join(nodes, ", ") + "\n");
  }
  return translationUnit(llvm::to_vector(llvm::make_pointer_range(functions.distinct)));
}

} // namespace onnxc::codegen
