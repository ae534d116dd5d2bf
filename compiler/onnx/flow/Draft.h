// A flow as the importer records it: instructions over the values of one block, with a region for
// each side of a branch and for the body of a loop.
#pragma once

#include "compiler/onnx/flow/Flow.h"

namespace onnxc::importer {

struct Recorded;

/// Its steps end with a Call, or for a loop with what reads its condition.
struct Region {
  std::vector<Recorded> steps;
  llvm::SmallVector<mlir::Value> yields;
};

/// An instruction over values. A Call only marks where a segment may end.
///
/// An If `writes` what one of its two regions yields. A While `reads` the first values that it
/// carries, and `writes` the last ones and then what it stacks. The `variables` of both are those
/// dimensions of their results that vary.
struct Recorded : Flow::Instruction {
  llvm::SmallVector<mlir::Value> reads, writes;
  unsigned scope = 0;
  /// Of a Call: all that hold there, of which the first `checked` are checked already.
  std::vector<graph::Requirement> requirements;
  size_t checked = 0;
  /// Of a Read.
  bool mayBeNegative = false;

  std::vector<Region> regions;
  /// Of an If; or whether a While starts, and whether it goes on after a round.
  sym::Cond condition, goesOn;
  /// Of a While. The first two are variables.
  sym::Expr round, more;
  std::optional<sym::Expr> count;

  llvm::ArrayRef<graph::Requirement> unchecked() const {
    return llvm::ArrayRef(requirements).drop_front(checked);
  }
};

struct Draft {
  mlir::func::FuncOp function;
  std::vector<Recorded> steps;
  /// Each region has a number, and what is outside them all has 0.
  llvm::DenseMap<mlir::Operation *, unsigned> scopes;
  /// The most that a variable can be, in terms of other sizes.
  std::map<std::string, sym::Expr, std::less<>> bounds;
  /// Sequences, optionals and tensors of several ranks, whose types do not have their shapes.
  llvm::DenseSet<mlir::Value> irregular;
  /// The inputs' shapes do not decide those of the outputs.
  bool hasOpenShapes = false;
};

/// Whether an op costs too much to be computed again wherever it is needed.
bool isHeavy(mlir::Operation *op);

/// As a format string that gives this text, for the message of a check.
std::string escaped(llvm::StringRef text);

/// In its types and attributes.
sym::SymbolSet symbolsIn(mlir::Operation *op);
sym::SymbolSet symbolsIn(llvm::ArrayRef<sym::Expr> sizes);

/// Whether these symbols have one of the variables among them, or are defined from one.
bool dependOn(sym::SymbolSet symbols, llvm::ArrayRef<sym::Expr> variables,
              llvm::ArrayRef<graph::Definition> definitions);

/// States each size in terms of all that the function knows, and drops the ops that nothing uses.
/// Fails if its requirements contradict each other.
void tidy(mlir::func::FuncOp function, const sym::Analyzer &facts);

} // namespace onnxc::importer
