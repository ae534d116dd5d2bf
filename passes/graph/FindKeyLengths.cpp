// attention over a cache that is updated in place  ->  attention with lengths
//
// Such a cache is as long as it will ever be, and its bias hides most of it. One reduction over the
// bias finds each entry's last open key, however the mask was spelled, and all layers share it.
#include "passes/graph/Caches.h"
#include "passes/graph/MaskValues.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static bool findLengths(AttentionOp op, Rewriter &r) {
  if (!op.getBias() || op.getLengths() || op.getEarliest() || op.getLatest() ||
      !isUpdatedCache(op.getKey()))
    return false;
  Value compact = beforeBroadcast(op.getBias());
  sym::Expr batch = op.getType().getDim(0), keys = typeOf(op.getKey()).getDim(2);
  // A bias for each head is as much work to search as to use.
  if (!typeOf(compact).getDim(1).is(1) || !r.equal(typeOf(compact).getDim(3), keys))
    return false;
  graph::Builder &b = r.at(op);
  Tensor bias = b.convert(b.tensor(compact), b.ops().getF32Type());
  // A finite fill hides a key only while its row has another.
  Tensor isHidden = bias < b.reduce(Combiner::Max, bias, {3}) + kHidingFill;
  Tensor ends = b.reduce(Combiner::Max, b.select(isHidden, 0, b.positions(keys, 3, 4) + 1), {3});
  op.getLengthsMutable().assign(
      b.broadcast(b.max(b.reduce(Combiner::Max, ends, {2}), 0), {batch, 1, 1, 1}));
  return true;
}

std::unique_ptr<Pass> createFindKeyLengthsPass() {
  return createRulesPass<findLengths>("find-key-lengths",
                                      "Let attention stop at the last open key of a cache");
}

} // namespace onnxc
