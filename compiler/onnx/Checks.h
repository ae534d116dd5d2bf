// Makes an error of each value that an operator cannot take, as early as the value is known: when
// compiling, when sizes are bound, or in the kernel that uses it. What is proved costs nothing.
#pragma once

#include "compiler/onnx/flow/FlowBuilder.h"

namespace onnxc::importer {

/// The functions that give a tensor give a bool one that is false where the values are at fault,
/// or null if no kernel need look. A kernel looks only if that tensor is used, as by `orPoison`.
/// A message is a format string, in which `{value}` is the value at fault and `{size}` is `size`.
class Checks {
public:
  Checks(graph::Builder &builder, Folder &folder, FlowBuilder &flow)
      : b(builder), folder(folder), flow(flow) {}

  /// Like `Builder::require`, but what never holds fails only the runs that come to this node.
  /// Returns false for that, and the caller goes on with any harmless value.
  bool expect(const sym::Cond &condition, llvm::function_ref<std::string()> what);

  /// Of integers, from `least` to `greatest`.
  Tensor inRange(Tensor values, const Expr &least, const Expr &greatest, const Expr &size,
                 llvm::StringRef message);
  /// Into an axis. A negative one counts from the end.
  Tensor indices(Tensor values, const Expr &size, int64_t axis);
  /// From 0 to `longest`.
  Tensor lengths(Tensor values, const Expr &longest);
  /// Into tables of this many rows.
  Tensor rotaryPositions(Tensor values, const Expr &rows);
  /// Of the integers that a result of this shape is divided by.
  Tensor divisors(Tensor values, llvm::ArrayRef<Expr> shape);
  Tensor that(Tensor holds, Tensor values, llvm::StringRef message, const Expr &size = 0);

  bool mayBeNegative(Tensor values);
  /// Such values are finite, and a check would hide them from the sizes that they lead to.
  bool followFromSizes(Tensor values) { return folder.follows(values); }

  /// The node of a subgraph or of the model's own function that is being imported, if any.
  std::string innerNode;
  /// The nodes are those of an operator's definition in ONNX, and not the model's.
  bool isInDefinition = false;

private:
  std::string located(const std::string &message) const;
  Tensor castsBehind(mlir::Value integers, llvm::DenseMap<mlir::Value, Tensor> &seen);

  graph::Builder &b;
  Folder &folder;
  FlowBuilder &flow;
};

/// Either may be null.
Tensor both(Tensor valid, Tensor alsoValid);
/// `x` where `valid`, which may be null, and `other` elsewhere.
Tensor orElse(Tensor valid, Tensor x, const graph::Operand &other);
/// Elsewhere NaN, or 0 for integers. The axes of `valid` are those of `x` from `firstAxis` on.
Tensor orPoison(Tensor valid, Tensor x, int64_t firstAxis = 0);

} // namespace onnxc::importer
