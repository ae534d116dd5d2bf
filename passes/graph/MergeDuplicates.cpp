// Common subexpressions. MLIR's own pass would drop the duplicate's location, and so its nodes.
#include "passes/graph/Passes.h"
#include "passes/graph/Rewriter.h"

using namespace mlir;

namespace onnxc {
namespace {

struct SameComputation : llvm::DenseMapInfo<Operation *> {
  static unsigned getHashValue(Operation *op) {
    return OperationEquivalence::computeHash(op, OperationEquivalence::directHashValue,
                                             OperationEquivalence::ignoreHashValue,
                                             OperationEquivalence::IgnoreLocations);
  }
  static bool isEqual(Operation *a, Operation *b) {
    auto isOp = [](Operation *op) { return op != getEmptyKey() && op != getTombstoneKey(); };
    return a == b ||
           (isOp(a) && isOp(b) && a->getBlock() == b->getBlock() &&
            OperationEquivalence::isEquivalentTo(a, b, OperationEquivalence::IgnoreLocations));
  }
};

} // namespace

static void mergeDuplicates(Rewriter &rewriter) {
  rewriter.removeDeadOps();
  llvm::DenseSet<Operation *, SameComputation> seen;
  // Joined once at the end: a scalar may have thousands of duplicates.
  llvm::MapVector<Operation *, SmallVector<Location>> merged;
  for (Operation *op : rewriter.ops()) {
    if (op->getNumResults() != 1 || op->getNumRegions() != 0 || !isMemoryEffectFree(op))
      continue;
    auto [first, isNew] = seen.insert(op);
    if (isNew)
      continue;
    merged[*first].push_back(op->getLoc());
    op->replaceAllUsesWith(*first);
    op->dropAllReferences();
  }
  for (const auto &[op, locations] : merged)
    addNodes(op, FusedLoc::get(op->getContext(), locations));
}

std::unique_ptr<Pass> createMergeDuplicatesPass() {
  return createRewritePass("merge-duplicates", "Remove common subexpressions and dead code",
                           mergeDuplicates);
}

} // namespace onnxc
