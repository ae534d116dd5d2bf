// Follows the arithmetic that a model does on shapes, so that none of it reaches the GPU.
//
// It first computes as if int32 never wrapped and float32 never rounded, and marks each element
// for which that is not proved. As data, such an element is left to the GPU. As a size, it is
// *settled*: computed again, with the wrapping and rounding.
#pragma once

#include "ir/graph/Builder.h"
#include "ir/interpreter/KnownValues.h"

namespace onnxc::importer {

class Folder {
public:
  /// Longer tensors are data, not shapes.
  static constexpr int64_t kMaxListLength = 256;

  explicit Folder(graph::Builder &builder) : b(builder) {}

  std::optional<graph::Constant> constantOf(mlir::Value value) { return constants.wholeOf(value); }
  /// The elements of an integer or bool tensor, if they follow from sizes and constants.
  std::optional<graph::Shape> sizesOf(mlir::Value value);
  /// For sizes that must agree with a tensor's: requires that no wrapping or rounding changes them,
  /// which keeps them simple.
  void requireUnchanged(mlir::Value value);
  /// The same value, as one op if its elements are known to be exact.
  graph::Tensor simplify(graph::Tensor value);

  /// Whether it knows the elements, which may also be floats.
  bool follows(mlir::Value value) { return elementsOf(value).has_value(); }
  void learn(mlir::Value value, llvm::ArrayRef<sym::Expr> elements);

  /// Exporters divide sizes as floats. Integers and bools have a denominator of 1.
  struct Fraction {
    sym::Expr numerator;
    int64_t denominator = 1;
    bool isExact = true;
  };
  using Elements = std::optional<llvm::SmallVector<Fraction, 4>>;
  using Known = llvm::DenseMap<mlir::Value, Elements>;
  Known known;

private:
  enum class Mode : uint8_t { Marking, Settling, SettlingWithoutWraps };

  Elements elementsOf(mlir::Value value);
  void settle(mlir::Value value, Mode how);
  Elements reduce(graph::ReduceOp op);
  /// What a value of type `element` holds of a result.
  Fraction hold(Fraction ideal, mlir::Type element);
  Fraction holdInInt32(const Fraction &ideal);
  Fraction makeWhole(ScalarFn how, Fraction x, mlir::Type element);
  Elements derive(mlir::Operation *op);
  static Elements read(const graph::Constant &constant);
  Elements move(mlir::Operation *op);
  Elements apply(graph::ElementwiseOp op);
  std::optional<Fraction> applyToIntegers(graph::ElementwiseOp op, llvm::ArrayRef<Fraction> x);
  std::optional<Fraction> applyToFloats(graph::ElementwiseOp op, llvm::ArrayRef<Fraction> x);
  sym::Expr divideTowardZero(const sym::Expr &a, const sym::Expr &divisor) const;

  graph::Builder &b;
  graph::KnownValues constants;
  Mode mode = Mode::Marking;
};

} // namespace onnxc::importer
