#include "passes/Passes.h"
#include "passes/graph/Passes.h"
#include "passes/layout/Passes.h"
#include "passes/library/Passes.h"
#include "passes/plan/Passes.h"
#include "passes/quantization/Passes.h"

using namespace mlir;

namespace onnxc {

/// Brings the graph to the one spelling that the other passes look for.
static void addCleanup(OpPassManager &functions) {
  functions.addPass(createSimplifyIndexMapsPass());
  functions.addPass(createSimplifyArithmeticPass());
  functions.addPass(createFoldConstantsPass());
  functions.addPass(createMergeDuplicatesPass());
}

void buildGraphPipeline(OpPassManager &functions, const GraphOptions &options) {
  // Folded constants and merged duplicates let the second round simplify more.
  addCleanup(functions);
  addCleanup(functions);

  functions.addPass(createStoreCodesPass());
  functions.addPass(createMatchAttentionPass(options.precision != Narrowing::None));
  functions.addPass(createFoldPadsPass());
  functions.addPass(createNormalizeMatmulsPass());
  addCleanup(functions);

  functions.addPass(createPackWeightsPass());
  // A scale between two transposes hides repeated heads until it is gone, and they have cancelled.
  functions.addPass(createSimplifyAttentionPass());
  functions.addPass(createSimplifyIndexMapsPass());
  functions.addPass(createSimplifyAttentionPass());
  functions.addPass(createFindKeyBandsPass());
  // Weights are scaled before they are narrowed, so that they are rounded once.
  functions.addPass(createFoldScalesPass(options));
  functions.addPass(createSplitStatisticsPass());
  addCleanup(functions);

  functions.addPass(createMergeSiblingsPass());
  functions.addPass(createMultiplyCodesPass());
  functions.addPass(createFoldConstantsPass());
  functions.addPass(createFoldNormWeightsPass(options));
  functions.addPass(createRaiseScalesPass(options));
  functions.addPass(createNarrowPrecisionPass(options));
  functions.addPass(createFindKeyLengthsPass());
  functions.addPass(createFoldUpsamplingPass());
  functions.addPass(createOrderSubpixelsPass());
  functions.addPass(createFoldStridesPass());
  functions.addPass(createPadChannelsPass());
  addCleanup(functions);
}

void buildVariantPipeline(OpPassManager &functions) {
  addCleanup(functions);
  addCleanup(functions);
  functions.addPass(createSimplifyAttentionPass());
  addCleanup(functions);
}

void buildLibraryPipeline(OpPassManager &functions, const LibraryOptions &options) {
  functions.addPass(createSelectLibrariesPass(options));
  addCleanup(functions);
  functions.addPass(createVerifyLibraryCallsPass(options));
}

void buildPlanPipeline(OpPassManager &module, const FusionOptions &options) {
  module.addNestedPass<func::FuncOp>(createMoveNormsPass());
  module.addNestedPass<func::FuncOp>(createAlignBiasesPass());
  module.addNestedPass<func::FuncOp>(createAlignWeightsPass());
  module.addNestedPass<func::FuncOp>(createSplitPoolsPass());
  module.addNestedPass<func::FuncOp>(createNestLayersPass());
  module.addNestedPass<func::FuncOp>(createAssignLayoutsPass());
  module.addPass(createFusePass(options));
  module.addNestedPass<func::FuncOp>(createAssignStreamsPass());
  module.addNestedPass<func::FuncOp>(createPlanMemoryPass());
}

} // namespace onnxc
