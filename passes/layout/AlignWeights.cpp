// Starts each row of a matmul's weights on a cache line. A tile's row would otherwise lie in two
// lines, and take twice the requests to the L2 cache.
#include "passes/graph/Estimates.h"
#include "passes/graph/Match.h"
#include "passes/layout/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// With shorter rows, the padding would be too large a part of the weights.
static constexpr int64_t kLineBytes = 128, kLeastRowBytes = 4 * kLineBytes;

static void alignWeights(MatmulOp op, Rewriter &r) {
  Value weights = beforeBroadcast(op.getRhs());
  std::optional<Constant> given = constantOf(weights);
  if (!given || !weights.hasOneUse() || given->shape().size() < 2)
    return;
  int64_t axis = std::ssize(given->shape()) - 2, terms = given->shape()[axis];
  int64_t bytes = byteWidth(given->elementType());
  if (terms * bytes < kLeastRowBytes || terms * bytes % kLineBytes == 0)
    return;
  SmallVector<int64_t> rest(given->shape());
  rest[axis] = -terms & (kLineBytes / bytes - 1);
  Constant padded =
      Constant::concat({*given, Constant::ofInts(given->elementType(), rest, {0})}, axis);
  graph::Builder &b = r.at(weights.getDefiningOp());
  r.replace(weights.getDefiningOp(), b.slice(b.constant(padded), axis, 0, terms));
}

std::unique_ptr<Pass> createAlignWeightsPass() {
  return createRewritePass(
      "align-weights", "Start the rows of weights on cache lines", [](Rewriter &r) {
        Estimates estimates(r.function());
        for (Operation *op : r.ops())
          if (auto matmul = dyn_cast<MatmulOp>(op); matmul && !estimates.hasFewRows(op))
            alignWeights(matmul, r);
      });
}

} // namespace onnxc
