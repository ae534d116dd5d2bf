// Builds scalar arithmetic: each value once, and outside every loop that it does not depend on.
#pragma once

#include "ir/kernel/KernelOps.h"

namespace onnxc::schedules {

/// The builder must be at the end of `top` or of a block nested in it. So create an op before
/// filling its regions.
class Scalars {
public:
  Scalars(mlir::OpBuilder &builder, mlir::Location location, mlir::Block *top)
      : builder(builder), location(location), top(top) {}

  mlir::Value constant(mlir::TypedAttr value);
  /// Wraps to the type.
  mlir::Value integer(mlir::Type type, int64_t value);
  mlir::Value real(mlir::Type type, double value);
  mlir::Value zero(mlir::Type type);

  /// By default the result has the last input's type, or i1 for a comparison.
  mlir::Value apply(ScalarFn fn, mlir::ValueRange inputs, mlir::Type result = {});
  mlir::Value cast(mlir::Value value, mlir::Type type);
  /// A null condition is true.
  mlir::Value select(mlir::Value condition, mlir::Value ifTrue, mlir::Value ifFalse);

  mlir::Value identity(Combiner combiner, mlir::Type type);
  mlir::Value combine(Combiner combiner, mlir::Value a, mlir::Value b);
  /// sum + a * b, which for floats is one FMA.
  mlir::Value addProduct(mlir::Value sum, mlir::Value a, mlir::Value b);
  /// As a balanced tree. There is at least one value.
  mlir::Value combineAll(Combiner combiner, mlir::ValueRange values);

private:
  void moveOutOfLoops(mlir::ValueRange inputs);

  using Application = std::tuple<unsigned, mlir::Type, mlir::Value, mlir::Value, mlir::Value>;

  mlir::OpBuilder &builder;
  mlir::Location location;
  mlir::Block *top;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants;
  llvm::DenseMap<Application, mlir::Value> applications;
};

} // namespace onnxc::schedules
