// A dimension's name is a hint and no fact, so each dimension starts as a symbol of its own. A
// first import finds those of one name that are to be equal after all, and a second one takes them
// so:
//
// - the ones that the operators need to be equal;
// - the ones that meet in a broadcast or a reshape between two products or convolutions, or that
//   broadcast straight into one. Doubt would cost library calls, epilogues and fused attention
//   there;
// - the ones of a decoder's caches, so that its layers share their masks and kernels.
#pragma once

#include "compiler/onnx/Signature.h"
#include "ir/graph/Builder.h"

namespace onnxc::importer {

struct EqualDimensions {
  /// Gives each symbol an earlier one.
  sym::Substitution always;
  /// These hold only in the runs that come to the subgraph.
  std::map<const GraphDef *, sym::Substitution> within;

  bool operator==(const EqualDimensions &) const = default;
  /// As if the names were facts.
  static EqualDimensions byName(llvm::ArrayRef<Namesakes> names);
};

class NameHints {
public:
  /// Starts from what `equal` has, and adds to it.
  NameHints(llvm::ArrayRef<Namesakes> names, mlir::func::FuncOp function, graph::Builder &builder,
            EqualDimensions &equal);

  void enter(const GraphDef &subgraph);
  void leave();
  /// Looks at the ops that were made since the last call.
  void observe();
  /// After the main graph's last node.
  void finish();

private:
  struct Level {
    /// Null for the main graph.
    const GraphDef *graph = nullptr;
    /// Broadcasts and reshapes that no product has followed yet.
    llvm::SmallVector<mlir::Operation *> pending;
    llvm::DenseMap<mlir::Type, mlir::Value> firstCaches;
  };

  void relyOn(const sym::Expr &a, const sym::Expr &other);
  void relyOnNamesOfCache(mlir::Value cache);
  void relyOnNamesIn(mlir::Operation *move);
  void relyOnNames(const sym::Expr &from, const sym::Expr &to);
  void unite(const sym::Expr &a, const sym::Expr &other);
  void require(const sym::Expr &a, const sym::Expr &other);

  llvm::ArrayRef<Namesakes> names;
  mlir::func::FuncOp function;
  graph::Builder &b;
  EqualDimensions &equal;
  /// For a symbol: which of `names` has it, and where.
  std::map<std::string, std::pair<size_t, size_t>> places;
  /// Inputs that look like a decoder's caches, with their types if the names held.
  llvm::DenseMap<mlir::Value, mlir::Type> caches;
  std::vector<Level> levels = std::vector<Level>(1);
  mlir::Operation *last = nullptr;
  bool followsProduct = false;
};

} // namespace onnxc::importer
