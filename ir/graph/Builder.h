// Builds graph ops and infers their types. The importer and the passes both write with it.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

namespace onnxc::graph {

class Builder;

/// A value together with its builder, so that operators can be written on it.
class Tensor {
public:
  Tensor() = default;
  Tensor(Builder &builder, mlir::Value value) : owner(&builder), value(value) {}

  operator mlir::Value() const { return value; }
  explicit operator bool() const { return static_cast<bool>(value); }
  Builder &builder() const { return *owner; }

  TensorType type() const { return typeOf(value); }
  mlir::Type elementType() const { return type().getElementType(); }
  llvm::ArrayRef<sym::Expr> shape() const { return type().getShape(); }
  int64_t rank() const { return type().getRank(); }
  const sym::Expr &dim(int64_t axis) const { return type().getDim(axis); }

private:
  Builder *owner = nullptr;
  mlir::Value value;
};

struct ConvGeometry {
  llvm::SmallVector<int64_t> strides, dilations;
  Shape low, high;
  int64_t groups = 1;
  bool transposed = false;
};
ConvGeometry geometryOf(ConvOp conv);

/// Ops are inserted through `builder`, which may be a rewriter, at its insertion point. An op that
/// would change nothing, such as a reshape to the same shape, is not made. Sizes are simplified.
class Builder {
public:
  using Axes = llvm::ArrayRef<int64_t>;
  using Exprs = llvm::ArrayRef<sym::Expr>;

  /// `facts` must outlive the builder, and learns each new requirement and definition.
  Builder(mlir::OpBuilder &builder, mlir::Location location, sym::Analyzer &facts);

  Tensor tensor(mlir::Value value) { return {*this, value}; }
  void setLocation(mlir::Location location);

  Tensor constant(const Constant &value);
  /// Of rank 0. An f16 or bf16 one that would be inexact is an f32 constant and a convert.
  Tensor scalar(double value, mlir::Type element);
  /// Broadcasts its operands as NumPy does. Not for Cast and Convert.
  Tensor apply(ScalarFn fn, llvm::ArrayRef<Tensor> operands);
  Tensor cast(Tensor x, mlir::Type element);
  Tensor convert(Tensor x, mlir::Type element);

  /// Adds leading axes where `shape` has more.
  Tensor broadcast(Tensor x, Exprs shape);
  Tensor reshape(Tensor x, Exprs shape);
  Tensor transpose(Tensor x, Axes perm);
  /// `size` consecutive positions of one axis.
  Tensor slice(Tensor x, int64_t axis, const sym::Expr &start, const sym::Expr &size);
  Tensor padWithZeros(Tensor x, Exprs low, Exprs high);
  Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);

  Tensor reduce(Combiner combiner, Tensor x, Axes axes);
  /// Operands have rank 2 or more, and their batch axes are broadcast.
  Tensor matmul(Tensor lhs, Tensor rhs);
  Tensor conv(Tensor input, Tensor weight, const ConvGeometry &geometry);
  /// `bias` may be null, and is broadcast.
  Tensor attention(Tensor query, Tensor key, Tensor value, Tensor bias, float scale, bool nanIsZero);

private:
  mlir::OpBuilder &builder;
  mlir::Location location;
  sym::Analyzer &facts;
};

Tensor operator+(Tensor a, Tensor b);
Tensor operator-(Tensor a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator/(Tensor a, Tensor b);

} // namespace onnxc::graph
