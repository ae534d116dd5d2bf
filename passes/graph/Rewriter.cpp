#include "passes/graph/Rewriter.h"

#include "ir/library/LibraryOps.h"

using namespace mlir;

namespace onnxc {

static bool isDead(Operation *op) {
  return op->use_empty() && op->getNumResults() > 0 && isMemoryEffectFree(op);
}

void Rewriter::discard(Operation *unused) {
  SmallVector<Operation *> pending{unused};
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (!op || !isDead(op))
      continue;
    for (Value operand : op->getOperands())
      pending.push_back(operand ? operand.getDefiningOp() : nullptr);
    op->dropAllReferences();
  }
}

void addNodes(Operation *op, Location more) {
  op->setLoc(FusedLoc::get(op->getContext(), {op->getLoc(), more}));
}

Rewriter::Rewriter(func::FuncOp function)
    : owner(function), analyzer(graph::analyzerFor(function)), inserter(function.getBody()),
      location(function.getLoc()), builder(inserter, location, analyzer) {}

bool Rewriter::equal(ArrayRef<sym::Expr> a, ArrayRef<sym::Expr> b) const {
  return std::ranges::equal(a, b, [&](const auto &x, const auto &y) { return equal(x, y); });
}

graph::Builder &Rewriter::at(Operation *op, ArrayRef<Operation *> folded) {
  SmallVector<Location> locations;
  for (Operation *source : folded)
    if (source)
      locations.push_back(source->getLoc());
  locations.push_back(op->getLoc());
  location = inserter.getFusedLoc(locations);
  inserter.setInsertionPoint(op);
  builder.setLocation(location);
  return builder;
}

bool Rewriter::replace(Operation *op, Value value) {
  bool builtHere = inserter.getInsertionPoint() == op->getIterator();
  Location names = builtHere ? location : op->getLoc();
  if (Operation *definition = value.getDefiningOp()) {
    addNodes(definition, names);
  } else {
    for (Operation *user : op->getUsers())
      addNodes(user, names);
  }
  op->getResult(0).replaceAllUsesWith(value);
  discard(op);
  return true;
}

void Rewriter::applyUntilStable(Rule rule) {
  for (bool changed = true; changed;) {
    changed = false;
    removeDeadOps();
    for (Operation *op : ops())
      if (!isDead(op))
        changed |= rule(op, *this);
  }
}

SmallVector<Operation *> Rewriter::ops() const {
  SmallVector<Operation *> all;
  function().getBody().walk([&](Operation *op) { all.push_back(op); });
  return all;
}

void Rewriter::removeDeadOps() {
  inserter.clearInsertionPoint();
  SmallVector<Operation *> all = ops();
  for (Operation *op : llvm::reverse(all))
    if (isDead(op))
      op->erase();
}

namespace {

class RewritePass : public PassWrapper<RewritePass, OperationPass<func::FuncOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RewritePass)

  RewritePass(StringRef flag, StringRef summary, std::function<void(Rewriter &)> run)
      : flag(flag), summary(summary), rewrite(std::move(run)) {}

  StringRef getName() const override { return flag; }
  StringRef getArgument() const override { return flag; }
  StringRef getDescription() const override { return summary; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<graph::GraphDialect, library::LibraryDialect>();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    Rewriter rewriter(function);
    rewrite(rewriter);
    rewriter.removeDeadOps();
    // A result's sizes may now be written differently.
    Block &body = function.front();
    function.setType(FunctionType::get(&getContext(), body.getArgumentTypes(),
                                       body.getTerminator()->getOperandTypes()));
  }

private:
  StringRef flag, summary;
  std::function<void(Rewriter &)> rewrite;
};

} // namespace

std::unique_ptr<Pass> createRewritePass(StringRef flag, StringRef summary,
                                        std::function<void(Rewriter &)> run) {
  return std::make_unique<RewritePass>(flag, summary, std::move(run));
}

} // namespace onnxc
