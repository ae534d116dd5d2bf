// What a graph pass is written with.
#pragma once

#include "ir/graph/Builder.h"

#include "mlir/Pass/Pass.h"

namespace onnxc {

/// Rewrites one function, and sees to it that no ONNX node's name is lost on the way.
class Rewriter {
public:
  /// Returns whether it changed anything.
  using Rule = llvm::function_ref<bool(mlir::Operation *, Rewriter &)>;

  explicit Rewriter(mlir::func::FuncOp function);

  mlir::func::FuncOp function() const { return owner; }
  const sym::Analyzer &facts() const { return analyzer; }
  bool equal(const sym::Expr &a, const sym::Expr &b) const { return analyzer.canProveEqual(a, b); }
  bool equal(llvm::ArrayRef<sym::Expr> a, llvm::ArrayRef<sym::Expr> b) const;

  /// From now on ops are built before `op`, and name its nodes and those of `folded`.
  graph::Builder &at(mlir::Operation *op, llvm::ArrayRef<mlir::Operation *> folded = {});

  /// For ops that `graph::Builder` has no method for.
  template <typename Op, typename... Arguments>
  Op create(Arguments &&...arguments) {
    return inserter.create<Op>(location, std::forward<Arguments>(arguments)...);
  }

  /// Gives the uses of `op` to `value`, and the names of `op` to whatever takes its place. Ops that
  /// this leaves unused stop counting as users at once, and are erased by `removeDeadOps`.
  /// Always true, so that a rule can end with it.
  bool replace(mlir::Operation *op, mlir::Value value);

  /// Makes an unused op, and those that only it uses, stop counting as users.
  void discard(mlir::Operation *unused);

  /// Offers each op to the rule, in order, until it changes none.
  void applyUntilStable(Rule rule);

  /// A snapshot, in order.
  llvm::SmallVector<mlir::Operation *> ops() const;
  void removeDeadOps();

private:
  mlir::func::FuncOp owner;
  sym::Analyzer analyzer;
  mlir::OpBuilder inserter;
  mlir::Location location;
  graph::Builder builder;
};

/// Makes `op` name the nodes of `more` too.
void addNodes(mlir::Operation *op, mlir::Location more);

/// Calls `rule` if `op` is of the class that it takes.
template <typename Op>
bool tryRule(bool (&rule)(Op, Rewriter &), mlir::Operation *op, Rewriter &rewriter) {
  auto typed = mlir::dyn_cast<Op>(op);
  return typed && rule(typed, rewriter);
}

inline bool tryRule(bool (&rule)(mlir::Operation *, Rewriter &), mlir::Operation *op,
                    Rewriter &rewriter) {
  return rule(op, rewriter);
}

/// A pass on func.func. After `run` it removes dead ops and brings the signature up to date.
std::unique_ptr<mlir::Pass> createRewritePass(llvm::StringRef flag, llvm::StringRef summary,
                                              std::function<void(Rewriter &)> run);

/// A pass that applies rules, each a `bool(SomeOp, Rewriter &)`, until none changes anything.
/// Earlier rules are tried first.
template <auto &...Rules>
std::unique_ptr<mlir::Pass> createRulesPass(llvm::StringRef flag, llvm::StringRef summary) {
  return createRewritePass(flag, summary, [](Rewriter &rewriter) {
    rewriter.applyUntilStable(
        [](mlir::Operation *op, Rewriter &r) { return (tryRule(Rules, op, r) || ...); });
  });
}

} // namespace onnxc
