// Turns expressions and conditions into integer arithmetic.
#pragma once

#include "ir/symbolic/Analyzer.h"
#include "schedules/lowering/Magnitudes.h"
#include "schedules/lowering/Scalars.h"

namespace onnxc::schedules {

class Indices {
public:
  /// `type` is i32 or i64.
  Indices(Scalars &scalars, mlir::Type type, sym::Analyzer facts)
      : scalars(scalars), indexType(type), known(std::move(facts)) {}

  mlir::Type type() const { return indexType; }
  const sym::Analyzer &facts() const { return known; }

  void defineSize(const sym::Expr &symbol, mlir::Value value);
  /// An expression for an integer value. It is a multiple of `multiple`, and in [0, limit) wherever
  /// it matters; a guard that it is tested by must not rely on that.
  sym::Expr name(mlir::Value value, const sym::Expr &limit, int64_t multiple = 1);
  /// A symbol in [0, limit) that has no value, and must be substituted before anything is built.
  sym::Expr placeholder(const sym::Expr &limit);

  /// These remember their answers.
  sym::Expr simplify(const sym::Expr &expr);
  sym::Cond simplify(const sym::Cond &cond);
  bool canProve(const sym::Cond &cond);

  mlir::Value value(const sym::Expr &expr);
  /// For an offset that is used only where it is within the buffer. Elsewhere it may wrap.
  mlir::Value offset(const sym::Expr &expr, kernel::BufferType buffer);
  /// Null for a true condition.
  mlir::Value mask(const sym::Cond &cond);
  mlir::Value test(const sym::Cond &cond);

  /// The sizes for which all that was built is right in 32 bits.
  sym::Cond fitsIn32Bits() const { return magnitudes.allFit(); }

private:
  mlir::Value wrapping(const sym::Expr &expr);
  mlir::Value build(const sym::Expr &expr);
  mlir::Value fold(ScalarFn fn, llvm::SmallVector<mlir::Value> operands);
  mlir::Value divide(const sym::Expr &expr);
  mlir::Value compare(ScalarFn fn, const sym::Expr &difference);

  Scalars &scalars;
  mlir::Type indexType;
  sym::Analyzer known;
  Magnitudes magnitudes;
  unsigned numSymbols = 0;
  std::unordered_map<sym::Expr, mlir::Value> values;
  std::unordered_map<sym::Expr, sym::Expr> simpleExprs;
  std::unordered_map<sym::Cond, sym::Cond> simpleConds;
  std::unordered_map<sym::Cond, bool> proofs;
};

/// The constant term of a sum.
int64_t constantTerm(const sym::Expr &expr);

} // namespace onnxc::schedules
