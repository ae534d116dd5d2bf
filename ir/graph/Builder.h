// Builds graph ops and infers their types. The importer and the passes both write with it.
#pragma once

#include "ir/graph/GraphOps.h"
#include "ir/graph/Sizes.h"

#include <stdexcept>
#include <variant>

namespace onnxc::graph {

class Builder;
class Operand;

/// Thrown for operands that fit together at no size. From a pass, it is a bug.
struct InvalidOperands : std::runtime_error {
  using std::runtime_error::runtime_error;
};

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
  bool isFloat() const { return mlir::isa<mlir::FloatType>(elementType()); }

  // Each is `Builder::apply` of its ScalarFn.
  Tensor operator-() const;
  Tensor operator~() const;
  Tensor operator+(const Operand &other) const;
  Tensor operator-(const Operand &other) const;
  Tensor operator*(const Operand &other) const;
  Tensor operator/(const Operand &other) const;
  Tensor operator&(const Operand &other) const;
  Tensor operator|(const Operand &other) const;
  Tensor operator<(const Operand &other) const;
  Tensor operator<=(const Operand &other) const;
  Tensor operator>(const Operand &other) const;
  Tensor operator>=(const Operand &other) const;
  friend Tensor operator-(double number, Tensor x);
  friend Tensor operator/(double number, Tensor x);

private:
  Builder *owner = nullptr;
  mlir::Value value;
};

/// A tensor, or else a number or size that takes the element type of the tensor it meets.
class Operand {
public:
  Operand(Tensor tensor) : value(tensor) {}
  Operand(const sym::Expr &size) : value(size) {}
  template <std::integral T>
  Operand(T number) : value(sym::Expr(number)) {}
  template <std::floating_point T>
  Operand(T number) : value(double{number}) {}

private:
  friend class Builder;
  std::variant<Tensor, sym::Expr, double> value;
};

struct ConvGeometry {
  llvm::SmallVector<int64_t> strides, dilations;
  Shape low, high;
  int64_t groups = 1;
  bool transposed = false;

  Shape resultShape(llvm::ArrayRef<sym::Expr> input, llvm::ArrayRef<sym::Expr> weight) const;
};
ConvGeometry geometryOf(ConvOp conv);

/// Every list has an entry for each axis.
struct PoolGeometry {
  llvm::SmallVector<int64_t> window, strides, dilations;
  Shape low;
};

/// How attention makes scores of its products; see graph.attention. `bias`, `mask` and `sink` may
/// be null, and are broadcast.
struct Scoring {
  float scale = 1;
  mlir::Value bias, mask;
  bool nanIsZero = false;
  ExprAttr earliest, latest;
  mlir::Value lengths;
  /// 0 for none.
  float cap = 0;
  mlir::Value sink;

  /// Whether a key that is this far after the query is within the band.
  sym::Cond sees(const sym::Expr &distance) const;
};
Scoring scoringOf(AttentionOp attention);

/// Ops are inserted through `builder`, which may be a rewriter, at its insertion point. An op that
/// would change nothing, such as a reshape to the same shape, is not made. Sizes are simplified.
/// Axes are never negative. Sizes that must agree and are not proved to become a requirement.
class Builder {
public:
  using Axes = llvm::ArrayRef<int64_t>;
  using Exprs = llvm::ArrayRef<sym::Expr>;

  /// `facts` must outlive the builder, and learns each new requirement and definition.
  Builder(mlir::OpBuilder &builder, mlir::Location location, sym::Analyzer &facts);

  Tensor tensor(mlir::Value value) { return {*this, value}; }
  mlir::Location getLocation() const { return location; }
  void setLocation(mlir::Location where) { location = where; }
  mlir::OpBuilder &ops() const { return builder; }
  /// The one that ops are inserted into.
  mlir::func::FuncOp function() const;

  //===- Sizes -===//

  const sym::Analyzer &facts() const { return analyzer; }
  /// Has `condition` checked when sizes are bound, unless it is proved. `what` says in a clause
  /// what must hold, and is the message of the InvalidOperands thrown if it never can.
  void require(const sym::Cond &condition, llvm::function_ref<std::string()> what);
  /// A symbol that stands for `value`, which must not be negative.
  sym::Expr define(const sym::Expr &value);
  /// The same value, over new symbols if it needs a name.
  sym::Expr shorten(const sym::Expr &value);
  /// Defines a symbol for each size that needs a name, and puts that in the type of `x`.
  void nameSizes(Tensor x);
  /// As NumPy does.
  Shape broadcastShapes(Exprs a, Exprs b);

  //===- Sources -===//

  Tensor constant(const Constant &value);
  /// Of rank 0. An f16 or bf16 one that would be inexact is an f32 constant and a convert.
  Tensor scalar(double value, mlir::Type element);
  /// A number or size becomes a tensor of rank 0.
  Tensor materialize(const Operand &operand, mlir::Type element);
  /// An integer tensor of these elements; a constant if they all are.
  Tensor sizes(Exprs values, Axes shape, mlir::Type element);
  Tensor iota(const sym::Expr &size);
  /// An iota along `axis` of a tensor of `rank` axes, whose other sizes are 1.
  Tensor positions(const sym::Expr &size, int64_t axis, int64_t rank);

  //===- Elementwise -===//

  /// Broadcasts its operands as NumPy does. Not for Cast and Convert.
  Tensor apply(ScalarFn fn, llvm::ArrayRef<Tensor> operands);
  /// One of the two must be a tensor.
  Tensor binary(ScalarFn fn, const Operand &a, const Operand &b);
  Tensor cast(Tensor x, mlir::Type element);
  Tensor convert(Tensor x, mlir::Type element);
  /// Saturate, ToE4M3 or FromE4M3.
  Tensor recode(ScalarFn fn, Tensor x, mlir::Type element);
  /// Converts f16 and bf16 to f32.
  Tensor atLeastF32(Tensor x);

  Tensor select(Tensor condition, const Operand &ifTrue, const Operand &ifFalse);
  Tensor equal(const Operand &a, const Operand &b) { return binary(ScalarFn::Eq, a, b); }
  Tensor min(const Operand &a, const Operand &b) { return binary(ScalarFn::Min, a, b); }
  Tensor max(const Operand &a, const Operand &b) { return binary(ScalarFn::Max, a, b); }
  Tensor clamp(Tensor x, const Operand &low, const Operand &high) { return min(max(x, low), high); }
  Tensor abs(Tensor x) { return apply(ScalarFn::Abs, x); }
  Tensor floor(Tensor x) { return apply(ScalarFn::Floor, x); }
  Tensor sqrt(Tensor x) { return apply(ScalarFn::Sqrt, x); }
  Tensor rsqrt(Tensor x) { return apply(ScalarFn::Rsqrt, x); }
  Tensor exp(Tensor x) { return apply(ScalarFn::Exp, x); }
  Tensor log(Tensor x) { return apply(ScalarFn::Log, x); }
  Tensor tanh(Tensor x) { return apply(ScalarFn::Tanh, x); }
  Tensor sigmoid(Tensor x) { return apply(ScalarFn::Sigmoid, x); }
  /// As graph.check, with `value` broadcast and given a type that it takes.
  Tensor check(Tensor holds, Tensor value, const sym::Expr &size, llvm::StringRef message);

  //===- Index maps -===//

  /// Adds leading axes where `shape` has more.
  Tensor broadcast(Tensor x, Exprs shape);
  Tensor reshape(Tensor x, Exprs shape);
  /// `axes` are the result's.
  Tensor unsqueeze(Tensor x, Axes axes);
  Tensor squeeze(Tensor x, Axes axes);
  /// Replaces the axes from `first` up to but not including `end` with `sizes`.
  Tensor regroup(Tensor x, int64_t first, int64_t end, Exprs sizes);
  Tensor transpose(Tensor x, Axes perm);
  Tensor swapAxes(Tensor x, int64_t a, int64_t b);
  /// `size` consecutive positions of one axis.
  Tensor slice(Tensor x, int64_t axis, const sym::Expr &start, const sym::Expr &size);
  Tensor stridedSlice(Tensor x, Exprs starts, Axes steps, Exprs shape);
  Tensor pad(Tensor x, PadMode mode, Tensor fill, Exprs low, Exprs high);
  Tensor padWithZeros(Tensor x, Exprs low, Exprs high);
  /// Very many parts are joined in a tree of concats.
  Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);
  /// As graph.gather, with `indices` broadcast to `shape`, the result's.
  Tensor gather(Tensor x, llvm::ArrayRef<Tensor> indices, Axes axes, Exprs shape);
  /// ONNX's Gather: `axis` is replaced by the axes of `indices`.
  Tensor take(Tensor x, Tensor indices, int64_t axis);

  //===- Reductions -===//

  /// The axes stay, with size 1.
  Tensor reduce(Combiner combiner, Tensor x, Axes axes);
  Tensor sum(Tensor x, Axes axes) { return reduce(Combiner::Add, x, axes); }
  /// The sum, divided by the count.
  Tensor mean(Tensor x, Axes axes);
  /// exp(x - max) / sum, in f32 if `x` is narrower.
  Tensor softmax(Tensor x, Axes axes);
  /// `offsets` and `updates` are broadcast together.
  Tensor scatter(Combiner combiner, Tensor x, Tensor offsets, Tensor updates);
  /// Likewise, but each update replaces its element.
  Tensor scatter(Tensor x, Tensor offsets, Tensor updates);
  Tensor pool(Combiner combiner, Tensor x, const PoolGeometry &geometry, Exprs shape);
  /// Operands have rank 2 or more, and their batch axes are broadcast.
  Tensor matmul(Tensor lhs, Tensor rhs, std::optional<Factors> codes = {});
  Tensor conv(Tensor input, Tensor weight, const ConvGeometry &geometry,
              std::optional<Factors> codes = {});
  Tensor attention(Tensor query, Tensor key, Tensor value, const Scoring &scoring);

private:
  TensorType makeType(Exprs shape, mlir::Type element) const;
  Tensor join(llvm::ArrayRef<Tensor> parts, int64_t axis);
  bool provablyEqual(Exprs a, Exprs b) const;
  sym::Expr broadcastSizes(const sym::Expr &a, const sym::Expr &b, Exprs shapeA, Exprs shapeB);

  template <typename Op, typename... Arguments>
  Tensor create(Exprs shape, mlir::Type element, Arguments &&...arguments) {
    return tensor(builder.create<Op>(location, makeType(shape, element),
                                     std::forward<Arguments>(arguments)...));
  }

  mlir::OpBuilder &builder;
  mlir::Location location;
  sym::Analyzer &analyzer;
};

/// Such as "[n, 3]", for messages.
std::string toString(llvm::ArrayRef<sym::Expr> shape);
/// Such as "float32", for messages.
std::string toString(mlir::Type element);

} // namespace onnxc::graph
