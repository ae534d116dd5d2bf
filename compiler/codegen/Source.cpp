#include "compiler/codegen/Source.h"

#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/KernelPrinter.h"
#include "compiler/codegen/Spelling.h"
#include "ir/plugin/PluginOps.h"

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

/// Of the function in a plugin's source that the kernel calls. `long` is the plugin's int64_t.
std::string declareCallee(loop::KernelOp kernel) {
  auto call = *kernel.getOps<loop::IntrinsicOp>().begin();
  auto types = llvm::map_to_vector(call.getOperandTypes(), [](mlir::Type type) -> llvm::StringRef {
    auto buffer = mlir::dyn_cast<kernel::BufferType>(type);
    return !buffer ? "long" : buffer.getAccess() == Access::Write ? "void *" : "const void *";
  });
  return fmt::format("ONNXC_DEVICE void {}({});\n", call.getCallee().str(),
                     llvm::join(types, ", "));
}

} // namespace

Functions printFunctions(llvm::ArrayRef<loop::KernelOp> kernels) {
  Functions functions;
  llvm::StringMap<unsigned> indexOfCode;
  llvm::StringSet<> symbols;
  for (loop::KernelOp kernel : kernels) {
    std::string bounds = launchBounds(kernel), body = printParametersAndBody(kernel);
    auto source = kernel->getAttrOfType<mlir::StringAttr>(plugin::kSourceAttr);
    auto [entry, isNew] = indexOfCode.try_emplace(
        fmt::format("{}{}{}{}", kernel.getExactSm(), bounds, body, source.getAsOpaquePointer()),
        functions.distinct.size());
    functions.ofKernel.push_back(entry->second);
    if (!isNew)
      continue;
    Function function{kernel, uniqueSymbol(kernel.getSymName(), symbols)};
    function.definition = fmt::format("ONNXC_KERNEL void {}\n{}{}", bounds, function.symbol, body);
    if (source)
      function.pluginSource = source;
    else
      kernel.walk([&](loop::IntrinsicOp op) { function.headers.insert(op.getHeader().str()); });
    functions.distinct.push_back(std::move(function));
  }
  return functions;
}

std::string translationUnit(llvm::ArrayRef<const Function *> functions, llvm::StringRef entries) {
  std::set<std::string> headers = {"Prelude.cuh"};
  for (const Function *function : functions)
    headers.insert(function->headers.begin(), function->headers.end());
  std::string text;
  for (const std::string &header : headers)
    text += fmt::format("#include \"{}\"\n", header);
  // A plugin comes last, so that its macros and those of its header change nothing of ours.
  llvm::SetVector<llvm::StringRef> plugins;
  std::string declarations, definitions;
  for (const Function *function : functions) {
    definitions += function->definition + "\n";
    if (function->pluginSource.empty())
      continue;
    plugins.insert(function->pluginSource);
    declarations += declareCallee(function->kernel);
  }
  text += fmt::format("{}\nnamespace onnxc {{\n\n{}}} // namespace onnxc\n{}", declarations,
                      definitions, entries.str());
  for (llvm::StringRef source : plugins)
    text += fmt::format("\n#include \"PlainCuda.cuh\"\n{}", source.str());
  return text;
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
