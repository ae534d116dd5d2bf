#include "passes/graph/RmsNorms.h"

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

/// As a LayerNorm's values are.
static bool isCentred(Value value) {
  ElementwiseOp difference = definedBy(value, ScalarFn::Sub);
  return difference && beforeConverts(difference.getOperand(1)).getDefiningOp<BroadcastOp>();
}

std::optional<RmsNorm> RmsNorm::match(Operation *op) {
  if (op->use_empty() || !applies(op, {ScalarFn::Mul, ScalarFn::Div}))
    return std::nullopt;
  for (unsigned side = 0; side < (applies(op, {ScalarFn::Mul}) ? 2 : 1); ++side) {
    Value x = beforeConverts(op->getOperand(side));
    Value scale = beforeConverts(beforeBroadcast(beforeConverts(op->getOperand(1 - side))));
    ReduceOp squares = sumOfRows(beforeArithmetic(scale));
    if (squares && rootOf(squares.getInput()) == x && !isCentred(x))
      return RmsNorm{cast<ElementwiseOp>(op), x, scale, squares};
  }
  return std::nullopt;
}

/// Whether all uses of the value are such layers.
static bool findLayers(Value value, SmallVector<MatmulOp> &layers) {
  constexpr int64_t kLeastExtent = 32;
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    if (auto layer = dyn_cast<MatmulOp>(user)) {
      std::optional<Constant> weight = constantOf(layer.getRhs());
      layers.push_back(layer);
      return weight && weight->shape().size() == 2 && layer.getType().getRank() == 2 &&
             *llvm::min_element(weight->shape()) >= kLeastExtent &&
             weight->shape()[0] % kChannelMultiple == 0;
    }
    auto reshape = dyn_cast<ReshapeOp>(user);
    bool keepsRows = reshape && reshape.getType().getRank() > 0 &&
                     reshape.getType().getDim(-1) == typeOf(value).getDim(-1);
    return (keepsRows || changesFloatType(user)) && findLayers(user->getResult(0), layers);
  });
}

/// Whether the kernel of a product can store it.
static bool followsProduct(Value value) {
  constexpr size_t kMaxOps = 32;
  auto ops = opsBehind<ElementwiseOp, ReshapeOp, TransposeOp>(value, kMaxOps);
  return llvm::any_of(ops, llvm::IsaAndPresentPred<MatmulOp, ConvOp>);
}

SmallVector<MatmulOp> layersAfter(const RmsNorm &norm, Value normed) {
  SmallVector<MatmulOp> layers;
  return findLayers(normed, layers) && followsProduct(norm.x) ? layers : SmallVector<MatmulOp>();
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

bool isSummedBy(ReduceOp reduce, Operation *matmul) {
  return matmul && matmul->hasAttr(kSumsSquaresAttr) && sumOfRows(reduce) &&
         rootOf(reduce.getInput()) == matmul->getOperand(0);
}

} // namespace onnxc
