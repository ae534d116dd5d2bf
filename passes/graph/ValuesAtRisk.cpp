#include "passes/graph/ValuesAtRisk.h"

#include "passes/graph/Match.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

static bool isF32(Value value) { return typeOf(value).getElementType().isF32(); }

static bool applies(Operation *op, ArrayRef<ScalarFn> functions) {
  auto elementwise = dyn_cast_if_present<ElementwiseOp>(op);
  return elementwise && llvm::is_contained(functions, elementwise.getFn());
}

static bool isIndexMap(Operation *op) {
  return isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp>(op);
}

double largestFinite(Type element) {
  return llvm::APFloat::getLargest(cast<FloatType>(element).getFloatSemantics()).convertToDouble();
}

/// Weights are not scanned: reading them all would double the time to compile.
static bool isOutOfRange(Value value, Type narrow) {
  constexpr int64_t kMaxScanned = 4096;
  std::optional<Constant> constant = splatOf(value);
  if (!constant)
    constant = constantOf(beforeBroadcast(value));
  if (!constant || constant->size() > kMaxScanned)
    return false;
  double largest = largestFinite(narrow);
  return llvm::any_of(constant->floats(),
                      [&](double x) { return std::isfinite(x) && std::abs(x) > largest; });
}

static bool isSum(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && llvm::is_contained({Combiner::Add, Combiner::Mul}, reduce.getCombiner());
}

/// Whether the op's f32 result is at risk whatever its operands are.
static bool startsRisk(Operation *op, Type narrow) {
  if (applies(op, {ScalarFn::Cast})) {
    Type source = typeOf(op->getOperand(0)).getElementType();
    return source.isF64() || (isa<IntegerType>(source) && source.getIntOrFloatBitWidth() > 8);
  }
  // A square overflows f16 from 256 on.
  if (applies(op, {ScalarFn::Mul}) && op->getOperand(0) == op->getOperand(1) &&
      llvm::any_of(op->getUsers(), isSum))
    return true;
  if (isa<ElementwiseOp>(op))
    return llvm::any_of(op->getOperands(),
                        [&](Value v) { return isF32(v) && isOutOfRange(v, narrow); });
  return isSum(op);
}

/// Whether the op needs every digit of its operand, however large that is.
static bool needsAllDigits(Operation *op) {
  if (applies(op, {ScalarFn::Cast}))
    return isa<IntegerType>(typeOf(op->getResult(0)).getElementType());
  using enum ScalarFn;
  return applies(op, {Sin, Cos, Tan, Floor, Ceil, Round, Trunc, Mod, Rem});
}

llvm::DenseSet<Value> findValuesAtRisk(func::FuncOp function, Type narrow,
                                       const llvm::DenseSet<Value> &given) {
  llvm::DenseSet<Value> atRisk, afterContraction;
  SmallVector<Operation *> ops;
  function.getBody().walk([&](Operation *op) {
    if (op->getNumResults() == 1)
      ops.push_back(op);
  });

  for (Operation *op : ops)
    if (isContraction(op) ||
        llvm::any_of(op->getOperands(), [&](Value v) { return afterContraction.contains(v); }))
      afterContraction.insert(op->getResult(0));

  // What follows a contraction has lost its digits already, and is too large to keep in f32.
  for (Operation *op : llvm::reverse(ops))
    if (needsAllDigits(op) || atRisk.contains(op->getResult(0)))
      for (Value operand : op->getOperands())
        if (isF32(operand) && !afterContraction.contains(operand))
          atRisk.insert(operand);

  atRisk.insert_range(given);
  for (Operation *op : ops) {
    using enum ScalarFn;
    if (!isF32(op->getResult(0)) || isContraction(op) || applies(op, {Sin, Cos, Tanh, Sigmoid}))
      continue;
    auto varying = llvm::make_filter_range(op->getOperands(), [](Value v) {
      return isF32(v) && !splatOf(v) && !isConstant(beforeBroadcast(v));
    });
    bool inherits =
        !varying.empty() && llvm::all_of(varying, [&](Value v) { return atRisk.contains(v); });
    if (inherits || startsRisk(op, narrow))
      atRisk.insert(op->getResult(0));
  }
  return atRisk;
}

/// The scores, if `op` is the exp(scores - max(scores)) of a softmax.
static Value softmaxScores(Operation *op) {
  ElementwiseOp subtract =
      applies(op, {ScalarFn::Exp}) ? definedBy(op->getOperand(0), ScalarFn::Sub) : nullptr;
  auto max = subtract ? beforeBroadcast(subtract.getOperand(1)).getDefiningOp<ReduceOp>() : nullptr;
  return max && max.getCombiner() == Combiner::Max ? subtract.getOperand(0) : nullptr;
}

llvm::SetVector<Value> findMaskSources(func::FuncOp function) {
  llvm::SetVector<Value> reached;
  function.walk([&](Operation *op) {
    auto attention = dyn_cast<AttentionOp>(op);
    if (Value scores = attention ? attention.getBias() : softmaxScores(op))
      reached.insert(scores);
  });
  llvm::SetVector<Value> sources;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    Operation *op = value.getDefiningOp();
    using enum ScalarFn;
    if (!isF32(value))
      continue;
    if (!op || isa<ConstantOp>(op))
      sources.insert(value);
    else if (isIndexMap(op) || applies(op, {Add, Mul, Select, Min, Max}))
      reached.insert_range(op->getOperands());
  }
  return sources;
}

} // namespace onnxc
