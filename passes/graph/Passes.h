// The passes of the graph pipeline. Each one's source says what it changes and what it leaves.
#pragma once

#include "mlir/Pass/Pass.h"

namespace onnxc {

struct GraphOptions;

std::unique_ptr<mlir::Pass> createFoldConstantsPass();
std::unique_ptr<mlir::Pass> createSimplifyIndexMapsPass();
std::unique_ptr<mlir::Pass> createSimplifyArithmeticPass();
std::unique_ptr<mlir::Pass> createMergeDuplicatesPass();
std::unique_ptr<mlir::Pass> createFoldPadsPass();
std::unique_ptr<mlir::Pass> createFoldScalesPass(const GraphOptions &options);
std::unique_ptr<mlir::Pass> createFoldNormWeightsPass(const GraphOptions &options);
std::unique_ptr<mlir::Pass> createMoveNormsPass();
/// With `narrowsF32`, attention in f32 is matched too, as a later pass will narrow it.
std::unique_ptr<mlir::Pass> createMatchAttentionPass(bool narrowsF32);
std::unique_ptr<mlir::Pass> createSimplifyAttentionPass();
std::unique_ptr<mlir::Pass> createFindKeyBandsPass();
std::unique_ptr<mlir::Pass> createFindKeyLengthsPass();
std::unique_ptr<mlir::Pass> createSplitStatisticsPass();
std::unique_ptr<mlir::Pass> createNormalizeMatmulsPass();
std::unique_ptr<mlir::Pass> createMergeSiblingsPass();
std::unique_ptr<mlir::Pass> createNarrowPrecisionPass(const GraphOptions &options);
std::unique_ptr<mlir::Pass> createFoldStridesPass();
std::unique_ptr<mlir::Pass> createFoldUpsamplingPass();
std::unique_ptr<mlir::Pass> createOrderSubpixelsPass();
std::unique_ptr<mlir::Pass> createPadChannelsPass();

} // namespace onnxc
