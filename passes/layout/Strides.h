// Where a tensor's elements lie in memory, and which index maps only change that description.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc::layout {

using Exprs = llvm::ArrayRef<sym::Expr>;

/// A tensor's axes, from the outermost in memory to the innermost.
using Order = llvm::SmallVector<int64_t, 4>;

/// The order in which an op's result is stored, if it is. Absent for row-major.
constexpr llvm::StringLiteral kOrderAttr = "layout.order";
/// The result must be stored: a library or a contraction reads it, or it is an output.
constexpr llvm::StringLiteral kStoredAttr = "layout.stored";
/// The position of the model's output whose buffer holds the result.
constexpr llvm::StringLiteral kOutputAttr = "layout.output";
/// On a stored concat: its operands are written straight into it.
constexpr llvm::StringLiteral kInPlaceAttr = "layout.in_place";
/// The contraction that uses the result computes it while loading.
constexpr llvm::StringLiteral kPrologueAttr = "layout.prologue";
/// On an op or an argument: the sizes of its buffer, which it shares with another value.
constexpr llvm::StringLiteral kRoomAttr = "layout.room";
/// On an output in such a buffer: the index from which on it is not there already.
constexpr llvm::StringLiteral kNewFromAttr = "layout.new_from";
/// On a cast that copies a stored value over the input whose buffer its output shares.
constexpr llvm::StringLiteral kWritesBackAttr = "layout.writes_back";

Order rowMajor(int64_t rank);
/// N, the spatial axes, C.
Order channelsLast(int64_t rank);
Order orderOf(mlir::Value value);
/// These two are for an op's result.
void setOrder(mlir::Value value, const Order &order);
void markStored(mlir::Value value, const Order &order);
/// The sizes of the buffer that it is stored in.
Exprs roomOf(mlir::Value value);
/// Whether storing the element would change its buffer.
sym::Cond isNew(mlir::Value value, Exprs index);

/// In elements.
struct Strided {
  sym::Expr offset;
  graph::Shape strides;

  sym::Expr at(Exprs index) const;
};

Strided dense(Exprs shape, llvm::ArrayRef<int64_t> order);

/// Axes of size 1 may have any stride.
bool isDense(const Strided &view, Exprs shape, llvm::ArrayRef<int64_t> order,
             const sym::Analyzer &facts);

/// The same elements under another shape, if strides can say so.
std::optional<Strided> reshape(const Strided &view, Exprs from, Exprs to,
                               const sym::Analyzer &facts);

/// A value as reshapes, transposes, slices and broadcasts of one that can be stored.
struct ViewChain {
  explicit ViewChain(mlir::Value value);

  /// Where the value lies if `base` lies at `view`.
  std::optional<Strided> follow(Strided view, const sym::Analyzer &facts) const;

  mlir::Value base;
  /// From the base on.
  llvm::SmallVector<mlir::Operation *> views;
};

bool isView(mlir::Operation *op);

/// The concat that the value is written into, or null.
graph::ConcatOp concatHolding(mlir::Value part);

/// [batch, rows, columns], as cuBLASLt takes a matmul's operands.
graph::Shape asBatchOfMatrices(Exprs shape);

} // namespace onnxc::layout
