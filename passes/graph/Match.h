// Questions that several passes ask about a value.
#pragma once

#include "passes/graph/Rewriter.h"
#include "schedules/LowBatch.h"

namespace onnxc {

/// Tensor cores need a multiple of this many narrow channels.
constexpr int64_t kChannelMultiple = 8;

/// The op that defines `value`, if it applies `fn`.
graph::ElementwiseOp definedBy(mlir::Value value, ScalarFn fn);

/// Null unless there is exactly one use.
mlir::Operation *soleUser(mlir::Value value);

/// Of a binary op.
mlir::Value otherOperand(mlir::Operation *op, mlir::Value one);

/// The one value of all elements.
std::optional<double> splatValue(mlir::Value value);

/// The factor, if `op` multiplies or divides its operand `x` by one positive, finite number.
std::optional<double> scaleOf(graph::ElementwiseOp op, mlir::Value x);

/// Constant, or will be once constants are folded.
bool isConstant(mlir::Value value);

/// A Cast or Convert from one float type to another.
bool changesFloatType(mlir::Operation *op);

bool isContraction(mlir::Operation *op);

/// Whether it is a product of floats, of at most 32 bits.
bool suitsTensorCores(mlir::Operation *op);

/// `op` may be null.
bool applies(mlir::Operation *op, llvm::ArrayRef<ScalarFn> functions);

/// Whether each element of the result is, but for its sign, an element of an operand.
bool selectsElements(mlir::Operation *op);

/// But for the test of a sign that only picks an activation's branch, which has no jump there.
bool isComparison(mlir::Operation *op);

bool roundsToInteger(mlir::Operation *op);

/// A broadcast's input; any other value itself.
mlir::Value beforeBroadcast(mlir::Value value);

/// The smallest tensor that gives `value` by broadcasting axes known to be 1: the input of such a
/// broadcast, or else `value`.
mlir::Value compactForm(mlir::Value value, const Rewriter &rewriter);

/// If `value` varies along `axis` alone, its compact form; otherwise null.
mlir::Value channelValues(mlir::Value value, int64_t axis, const Rewriter &rewriter);

/// The result of `channelValues` with rank 1 and `channels` elements.
graph::Tensor asVector(graph::Tensor values, const sym::Expr &channels);

graph::Tensor zeros(graph::Builder &builder, mlir::Type element, llvm::ArrayRef<int64_t> shape);

/// The nearest ops that lead to `value`, looking only behind those of the kinds `Through`. A null
/// stands for an input.
template <typename... Through>
llvm::SetVector<mlir::Operation *> opsBehind(mlir::Value value, size_t most) {
  llvm::SetVector<mlir::Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t next = 0; next < std::min(ops.size(), most); ++next)
    if (llvm::isa_and_present<Through...>(ops[next]))
      for (mlir::Value operand : ops[next]->getOperands())
        ops.insert(operand.getDefiningOp());
  return ops;
}

/// A convolution or matmul, and the bias added to it, if any.
struct Biased {
  mlir::Operation *contraction = nullptr;
  /// Both are null without a bias. `bias` is a result of `channelValues`.
  mlir::Operation *add = nullptr;
  mlir::Value bias;

  mlir::Value result() const { return (add ? add : contraction)->getResult(0); }
};

/// The axis of a convolution's or matmul's result that a bias runs along.
int64_t channelAxis(mlir::Operation *contraction);

/// Takes the contraction's sole user with it, if that adds a constant bias.
Biased withConstantBias(mlir::Operation *contraction, const Rewriter &rewriter);

/// The convolution or matmul to whose result `op` adds a constant, if it does. `op` may be null.
mlir::Operation *biasedContraction(mlir::Operation *op);

/// Whether `value` is a product of codes as a float, less its zero points' share and not yet
/// scaled.
bool isSumOfCodes(mlir::Value value);
/// Whether `op` makes codes of a float weight, as training with quantization exports them.
bool quantizesConstant(mlir::Operation *op);
/// The ops that widen a quantized weight to `value`, from constants alone. Empty if it is none.
llvm::SetVector<mlir::Operation *> unpackingOps(mlir::Value value);

/// An iota, its multiple or a sum of a few, however they are spread. A kernel has it for free.
bool isPositions(mlir::Operation *op);

} // namespace onnxc
