// What a function knows about the symbols in its sizes. It is kept in the function's attributes:
//
//   graph.definitions = [["k", #graph.expr<"max(m, n)">]]
//   graph.requirements = [[#graph.cond<"n <= 32">, "--dim n=1..32"]]
//   graph.typical = {n = 8}
//   graph.aliases = [[output, input, axis, #graph.expr<capacity>]]
//
// A symbol is either some argument's dimension or capacity, or defined from other symbols. Its name
// is the model's own, and never starts with `$`, which kernels use. No symbol is negative.
#pragma once

#include "ir/symbolic/Analyzer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace onnxc::graph {

/// Checked when sizes are bound, and so a fact for the analyzer.
struct Requirement {
  sym::Cond condition;
  /// For the user whose sizes break it. It names the node or the flag that asked.
  std::string message;
};

struct Definition {
  std::string symbol;
  sym::Expr value;

  void teach(sym::Analyzer &facts) const;
};

/// Adds the symbols that these are defined from.
void addSources(sym::SymbolSet &symbols, llvm::ArrayRef<Definition> definitions);

/// Whether a size has grown so large that it should go by a name. Sizes that are computed from it
/// would otherwise repeat it, and a chain of them would double with each link.
bool needsName(const sym::Expr &size);

/// An output that lies in an input's buffer. It starts with all of the input along `axis`, or else
/// has its type and replaces it.
struct Alias {
  static constexpr int64_t kReplaces = -1;

  int64_t output, input, axis = kReplaces;
  /// A symbol for that buffer's size along the axis; or 0, if no axis before it has a size.
  sym::Expr capacity;

  bool appends() const { return axis != kReplaces; }
};

struct Sizes {
  /// In order: each uses only earlier ones and the arguments' dimensions.
  std::vector<Definition> definitions;
  std::vector<Requirement> requirements;
  /// What the user expects. Only for choosing among right answers.
  sym::Valuation typical;
  std::vector<Alias> aliases;

  static Sizes of(mlir::func::FuncOp function);
  void store(mlir::func::FuncOp function) const;

  // These change the function without reading all of its sizes.

  /// False if it has that condition already.
  static bool add(mlir::func::FuncOp function, const Requirement &requirement);
  /// Under the symbol that has this value already, or else a new one.
  static Definition define(mlir::func::FuncOp function, const sym::Expr &value);
};

/// Knows that the function's symbols are not negative, their definitions and the requirements.
sym::Analyzer analyzerFor(mlir::func::FuncOp function);

/// A guess at each of `count` unknown sizes of one tensor, whose product must not overflow.
int64_t typicalLength(size_t count);

/// A typical value of every symbol of the function: the user's where given, else a guess.
/// `instead` has other values for some of the arguments' symbols.
sym::Valuation typicalSizes(mlir::func::FuncOp function, sym::Valuation instead = {});

} // namespace onnxc::graph
