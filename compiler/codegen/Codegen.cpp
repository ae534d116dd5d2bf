#include "compiler/codegen/Codegen.h"

#include "compiler/codegen/HostCompiler.h"
#include "compiler/codegen/Nvrtc.h"
#include "compiler/codegen/Source.h"
#include "ir/plugin/PluginOps.h"

#include "llvm/Support/ThreadPool.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc::codegen {
namespace {

// Compile time is estimated in bytes of source. Starting a compiler costs about 5000 of them.
constexpr size_t kBatchCost = 48'000;
constexpr size_t kIntrinsicCost = 24'000;
/// Fewer scalar operations than this take less time unoptimized than optimizing them would.
constexpr double kMinWorkToOptimize = 2e6;
/// Stand-ins for what the loop IR does not show.
constexpr double kUnknownCount = 64, kIntrinsicWork = 1e4;

/// The functions of one code object.
struct Batch {
  /// On a GPU, they need this very SM version; on the CPU, they are worth optimizing.
  bool special = false;
  size_t cost = 0;
  SmallVector<const Function *> functions;
};

double workOfThread(Region &region) {
  double work = 0;
  for (Operation &op : region.getOps()) {
    double repeats = 1;
    if (auto loop = dyn_cast<loop::ForOp>(op)) {
      auto count = loop.getCount().getDefiningOp<kernel::ConstantOp>();
      repeats =
          count ? cast<IntegerAttr>(count.getValue()).getValue().roundToDouble() : kUnknownCount;
    }
    work += isa<loop::IntrinsicOp>(op) ? kIntrinsicWork : 1;
    for (Region &nested : op.getRegions())
      work += repeats * workOfThread(nested);
  }
  return work;
}

bool isWorthOptimizing(loop::KernelOp kernel) {
  if (kernel->hasAttr(plugin::kSourceAttr))
    return true;
  double work = workOfThread(kernel.getBodyRegion());
  for (int64_t threads : kernel.getBlock())
    work *= double(threads);
  for (const sym::Expr &blocks : kernel.getGrid())
    work *= double(blocks.constant().value_or(kUnknownCount));
  return work >= kMinWorkToOptimize;
}

/// Fills `objectOfFunction` with each function's batch.
std::vector<Batch> formBatches(ArrayRef<Function> functions, CodeKind kind,
                               std::vector<unsigned> &objectOfFunction) {
  std::vector<Batch> batches;
  for (const Function &function : functions) {
    loop::KernelOp kernel = function.kernel;
    bool special = kind == CodeKind::HostLibrary ? isWorthOptimizing(kernel) : kernel.getExactSm();
    auto batch = llvm::find_if(batches, [&](const Batch &open) {
      // A plugin shares a translation unit with nothing but its own launches.
      return open.special == special && open.cost < kBatchCost &&
             open.functions.front()->pluginSource == function.pluginSource;
    });
    if (batch == batches.end())
      batch = batches.insert(batches.end(), Batch{special});
    batch->functions.push_back(&function);
    batch->cost += function.definition.size() + (function.headers.empty() ? 0 : kIntrinsicCost);
    objectOfFunction.push_back(batch - batches.begin());
  }
  return batches;
}

unsigned numParameters(loop::KernelOp kernel) {
  return kernel.getBody()->getNumArguments() + (kernel.getPrefetches() ? 3 : 0) +
         loop::tensorMapsOf(kernel).size();
}

llvm::Expected<std::string> compile(const Batch &batch, const Target &target, CodeKind kind) {
  if (kind == CodeKind::HostLibrary) {
    std::string entries;
    for (const Function *function : batch.functions)
      entries += hostEntry(function->symbol, numParameters(function->kernel));
    return compileForHost(translationUnit(batch.functions, entries), /*optimize=*/batch.special);
  }
  std::string source = translationUnit(batch.functions);
  if (kind == CodeKind::Cubin)
    return compileWithNvrtc(source, fmt::format("sm_{}{}", target.sm, batch.special ? "a" : ""));
  if (batch.special)
    return llvm::createStringError(
        fmt::format("kernel {} runs only on sm_{}, so it has no PTX for later GPUs",
                    batch.functions.front()->symbol, target.sm));
  return compileWithNvrtc(source, fmt::format("compute_{}", target.sm));
}

} // namespace

llvm::Expected<BuiltCode> buildKernels(ArrayRef<loop::KernelOp> kernels, const Target &target,
                                       CodeKind kind, unsigned threads) {
  Functions functions = printFunctions(kernels);
  std::vector<unsigned> objectOfFunction;
  std::vector<Batch> batches = formBatches(functions.distinct, kind, objectOfFunction);

  BuiltCode built;
  built.objects.resize(batches.size());
  std::vector<std::string> failures(batches.size());
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(threads));
  for (size_t i = 0; i < batches.size(); ++i)
    pool.async([&, i] {
      failures[i] = toString(compile(batches[i], target, kind).moveInto(built.objects[i]));
    });
  pool.wait();
  for (auto [batch, failure] : llvm::zip_equal(batches, failures)) {
    if (failure.empty())
      continue;
    // The first line says which compiler failed, and the rest is what it printed.
    if (auto name = batch.functions.front()->kernel->getAttrOfType<StringAttr>(plugin::kLabelAttr);
        name && !StringRef(failure).contains("ONNXC_HOST_CXX"))
      failure = fmt::format("the plugin for {:?} does not compile for {}:\n{}", name.str(),
                            target.name, StringRef(failure).split('\n').second.rtrim().str());
    return llvm::createStringError(failure);
  }

  for (unsigned function : functions.ofKernel)
    built.kernels.push_back({objectOfFunction[function], functions.distinct[function].symbol});
  return built;
}

} // namespace onnxc::codegen
