#include "compiler/onnx/flow/DraftPasses.h"

#include "ir/plugin/PluginOps.h"

using namespace mlir;

namespace onnxc::importer {

// A light op stays, since it is cheaper to compute again than to pass between segments.
void mergeEqualWork(Draft &draft, EqualValues &equal) {
  DenseMap<std::tuple<Value, Type, unsigned>, Operation *> firsts;
  for (Operation &op : draft.function.front()) {
    if (!isHeavy(&op) || isa<plugin::CallOp>(op))
      continue;
    Value result = op.getResult(0);
    auto [found, isNew] =
        firsts.try_emplace({equal.leaderOf(result), result.getType(), draft.scopes.at(&op)}, &op);
    if (isNew)
      continue;
    Operation *first = found->second;
    first->setLoc(FusedLoc::get(op.getContext(), {first->getLoc(), op.getLoc()}));
    op.replaceAllUsesWith(first);
  }
}

} // namespace onnxc::importer
