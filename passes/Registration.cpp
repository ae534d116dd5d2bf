// The passes' flags in onnxc-opt.
#include "ir/loop/LoopOps.h"
#include "ir/plan/PlanOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "ir/tile/TileOps.h"
#include "passes/Passes.h"
#include "passes/graph/Passes.h"
#include "passes/layout/Passes.h"
#include "passes/library/Passes.h"
#include "passes/plan/Passes.h"
#include "passes/quantization/Passes.h"
#include "schedules/Passes.h"

#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace onnxc {

void registerDialects(DialectRegistry &registry) {
  registry.insert<func::FuncDialect, graph::GraphDialect, library::LibraryDialect,
                  routine::RoutineDialect, kernel::KernelDialect, tile::TileDialect,
                  loop::LoopDialect, plan::PlanDialect, plugin::PluginDialect>();
}

namespace {

using ErrorHandler = function_ref<LogicalResult(const Twine &)>;

struct GraphFlags : PassPipelineOptions<GraphFlags> {
  static llvm::cl::ValuesClass types() {
    return llvm::cl::values(clEnumValN(Narrowing::F16, "f16", "float16"),
                            clEnumValN(Narrowing::BF16, "bf16", "bfloat16"));
  }
  Option<Narrowing> precision{*this, "precision", llvm::cl::init(Narrowing::None), types()};
  Option<Narrowing> io{*this, "io", llvm::cl::init(Narrowing::None), types()};
  ListOption<std::string> keepF32{*this, "keep-f32"};

  FailureOr<GraphOptions> read(ErrorHandler) const {
    return GraphOptions{precision, io, {keepF32.begin(), keepF32.end()}};
  }
};

struct LibraryFlags : PassPipelineOptions<LibraryFlags> {
  Option<std::string> target{*this, "target", llvm::cl::init("sm_90")};
  Option<std::string> disable{*this, "disable", llvm::cl::desc("As onnxc's --disable")};
  Option<bool> approximateGelu{*this, "approximate-gelu"};
  Option<bool> preferLibraries{*this, "prefer-libraries"};

  FailureOr<LibraryOptions> read(ErrorHandler fail) const {
    std::optional<Target> found = Target::find(target.getValue());
    if (!found)
      return fail("there is no target " + target.getValue());
    LibraryOptions options{
        .target = *found, .approximateGelu = approximateGelu, .preferLibraries = preferLibraries};
    if (!disable.empty())
      if (llvm::Error error = options.rules.disable(disable))
        return fail(llvm::toString(std::move(error)));
    return options;
  }
};

} // namespace

/// `build` takes a pass manager on func.func, and what `Flags::read` gives.
template <typename Flags, typename Build>
static void registerWithFlags(StringRef flag, StringRef summary, Build build) {
  registerPassPipeline(
      flag, summary,
      [build](OpPassManager &passes, StringRef text, ErrorHandler fail) {
        Flags flags;
        if (failed(flags.parseFromString(text)))
          return failure();
        auto options = flags.read(fail);
        if (failed(options))
          return failure();
        bool onFunctions = passes.getOpName() == func::FuncOp::getOperationName();
        build(onFunctions ? passes : passes.nest<func::FuncOp>(), *options);
        return success();
      },
      [](function_ref<void(const detail::PassOptions &)> describe) { describe(Flags()); });
}

template <typename Create>
static auto onePass(Create create) {
  return [create](OpPassManager &functions, const auto &options) {
    functions.addPass(create(options));
  };
}

void registerPasses() {
  for (auto *create :
       {createFoldConstantsPass,   createSimplifyIndexMapsPass, createSimplifyArithmeticPass,
        createMergeDuplicatesPass, createFoldPadsPass,          createFoldStridesPass,
        createFoldUpsamplingPass,  createFindKeyBandsPass,      createFindKeyLengthsPass,
        createSplitStatisticsPass, createSimplifyAttentionPass, createNormalizeMatmulsPass,
        createMergeSiblingsPass,   createPadChannelsPass,       createStoreCodesPass,
        createPackWeightsPass,     createMultiplyCodesPass,     createAssignLayoutsPass,
        createAlignWeightsPass,    createAssignStreamsPass,     createPlanMemoryPass,
        createOrderSubpixelsPass,  createAlignBiasesPass,       createSplitPoolsPass,
        createNestLayersPass,      createMoveNormsPass})
    registerPass(create);
  registerPass([] { return createFusePass({}); });
  PassPipelineRegistration<>("plan-pipeline", "Lay out, fuse, and plan streams and memory",
                             [](OpPassManager &module) { buildPlanPipeline(module, {}); });
  schedules::registerSchedulePasses();
  registerWithFlags<GraphFlags>(
      "match-attention", "Make spelled-out attention one op", onePass([](GraphOptions options) {
        return createMatchAttentionPass(options.precision != Narrowing::None);
      }));
  registerWithFlags<GraphFlags>("fold-scales", "Fold constant scales and shifts into weights",
                                onePass(createFoldScalesPass));
  registerWithFlags<GraphFlags>("fold-norm-weights", "Fold an RMSNorm's gain into products",
                                onePass(createFoldNormWeightsPass));
  registerWithFlags<GraphFlags>("raise-scales",
                                "Take tiny factors out of quantized weights' columns",
                                onePass(createRaiseScalesPass));
  registerWithFlags<GraphFlags>("narrow-precision", "Store f32 tensors as f16 or bf16",
                                onePass(createNarrowPrecisionPass));
  registerWithFlags<GraphFlags>("graph-pipeline", "The passes that run once for all targets",
                                buildGraphPipeline);
  registerWithFlags<LibraryFlags>("select-libraries", "Call libraries where they are valid",
                                  onePass(createSelectLibrariesPass));
  registerWithFlags<LibraryFlags>("verify-library-calls", "Check each library call again",
                                  onePass(createVerifyLibraryCallsPass));
  registerWithFlags<LibraryFlags>("library-pipeline", "The graph passes that run for each target",
                                  buildLibraryPipeline);
}

} // namespace onnxc
