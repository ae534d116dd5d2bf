#include "passes/graph/RowNorms.h"

#include "passes/graph/Estimates.h"
#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static Value beforeConverts(Value value) {
  while (changesFloatType(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static ReduceOp sumOfRows(Value value) {
  auto op = beforeConverts(value).getDefiningOp<ReduceOp>();
  return op && op.getCombiner() == Combiner::Add &&
                 op.getAxes() == ArrayRef(op.getType().getRank() - 1)
             ? op
             : nullptr;
}

/// What `value` is the square of, or null.
static Value rootOf(Value value) {
  ElementwiseOp square = definedBy(beforeConverts(value), ScalarFn::Mul);
  Value root = square ? beforeConverts(square.getOperand(0)) : Value();
  return root && root == beforeConverts(square.getOperand(1)) ? root : Value();
}

/// The value from which `value` follows by arithmetic with numbers.
static Value beforeArithmetic(Value value) {
  while (auto op = value.getDefiningOp<ElementwiseOp>()) {
    auto varying = llvm::filter_to_vector(op.getInputs(), [](Value v) { return !splatOf(v); });
    if (varying.size() != 1)
      break;
    value = varying.front();
  }
  return value;
}

/// The sum, if `centred` is some x less the mean of each of its rows.
static ReduceOp sumBehindCentring(ElementwiseOp centred) {
  Value mean = beforeConverts(beforeBroadcast(beforeConverts(centred.getOperand(1))));
  auto op = mean.getDefiningOp<ElementwiseOp>();
  ReduceOp sum = op ? sumOfRows(op.getOperand(0)) : nullptr;
  if (!sum || beforeConverts(sum.getInput()) != beforeConverts(centred.getOperand(0)))
    return nullptr;
  std::optional<int64_t> length = centred.getType().getDim(-1).constant();
  std::optional<double> factor = scaleOf(op, op.getOperand(0));
  return length && factor && std::abs(*factor * static_cast<double>(*length) - 1) < 1e-7 ? sum
                                                                                         : nullptr;
}

std::optional<RowNorm> RowNorm::match(Operation *op) {
  if (!applies(op, {ScalarFn::Mul, ScalarFn::Div}))
    return std::nullopt;
  for (unsigned side = 0; side < (applies(op, {ScalarFn::Mul}) ? 2 : 1); ++side) {
    Value values = beforeConverts(op->getOperand(side));
    Value scale = beforeConverts(beforeBroadcast(beforeConverts(op->getOperand(1 - side))));
    ReduceOp squares = sumOfRows(beforeArithmetic(scale));
    if (!squares || rootOf(squares.getInput()) != values)
      continue;
    ElementwiseOp centred = definedBy(values, ScalarFn::Sub);
    ReduceOp sum = centred ? sumBehindCentring(centred) : nullptr;
    return RowNorm{cast<ElementwiseOp>(op), sum ? beforeConverts(sum.getInput()) : values, scale,
                   sum, squares};
  }
  return std::nullopt;
}

SmallVector<MatmulOp> layersOf(Value value) {
  SmallVector<MatmulOp> layers;
  for (Operation *user : value.getUsers()) {
    if (auto layer = dyn_cast<MatmulOp>(user)) {
      if (layer.getType().getRank() == 2 && layer.getLhs() == value && constantOf(layer.getRhs()))
        layers.push_back(layer);
    } else if (changesFloatType(user) ||
               (isa<ReshapeOp>(user) && typeOf(user->getResult(0)).getRank() > 0 &&
                typeOf(user->getResult(0)).getDim(-1) == typeOf(value).getDim(-1))) {
      layers.append(layersOf(user->getResult(0)));
    }
  }
  llvm::sort(layers, [](MatmulOp a, MatmulOp b) { return a->isBeforeInBlock(b); });
  return layers;
}

/// Whether the kernel of a product can store it.
static bool followsProduct(Value value) {
  constexpr size_t kMaxOps = 32;
  llvm::SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t next = 0; next < std::min(ops.size(), kMaxOps); ++next)
    if (isa_and_present<ElementwiseOp, ReshapeOp, TransposeOp>(ops[next]))
      for (Value operand : ops[next]->getOperands())
        ops.insert(operand.getDefiningOp());
  return llvm::any_of(ops, llvm::IsaAndPresentPred<MatmulOp, ConvOp>);
}

/// Whether nothing but these layers needs the value in memory. A residual, for one, does not.
static bool needsNoStore(Value value, ArrayRef<MatmulOp> layers) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    if (!isa<ElementwiseOp, ReshapeOp>(user))
      return llvm::is_contained(layers, dyn_cast<MatmulOp>(user));
    auto others = llvm::filter_to_vector(user->getOperands(), [&](Value other) {
      return other != value && !isConstant(beforeBroadcast(other));
    });
    return others.empty() ? needsNoStore(user->getResult(0), layers)
                          : llvm::any_of(others, followsProduct);
  });
}

bool canMovePast(const RowNorm &norm, ArrayRef<MatmulOp> layers) {
  constexpr int64_t kLeastExtent = 32;
  auto suitsTiles = [](MatmulOp layer) {
    SmallVector<int64_t> shape(constantOf(layer.getRhs())->shape());
    return std::min(shape[0], shape[1]) >= kLeastExtent && shape[0] % kChannelMultiple == 0;
  };
  return !layers.empty() && llvm::all_of(layers, suitsTiles) && followsProduct(norm.x) &&
         needsNoStore(ElementwiseOp(norm.op), layers);
}

bool isWorthMovingPast(ArrayRef<MatmulOp> layers, const Estimates &estimates) {
  // Each tile sums its own rows again. That takes less time than the norm's call only for a few
  // rows, or for a few more while the product waits for large weights.
  constexpr int64_t kMostRows = 32, kLargeWeights = 4 << 20;
  int64_t weights = 0;
  for (MatmulOp layer : layers)
    weights += estimates.elements(layer.getRhs());
  MatmulOp first = layers.front();
  return !estimates.hasFewRows(first) &&
         estimates.of(first.getType().getDim(0)) <= kMostRows * (weights >= kLargeWeights ? 2 : 1);
}

Value factorSummedBy(ReduceOp op) {
  if (op.getType().getRank() != 2 || !op.getType().getElementType().isF32() || !sumOfRows(op))
    return nullptr;
  Value root = rootOf(op.getInput()), terms = root ? root : beforeConverts(op.getInput());
  bool isFactor = llvm::any_of(terms.getUses(), [](OpOperand &use) {
    return isa<MatmulOp>(use.getOwner()) && use.getOperandNumber() == 0 &&
           use.getOwner()->hasAttr(kTakesMomentsAttr);
  });
  return isFactor ? terms : nullptr;
}

} // namespace onnxc
