// ((x - mean) * scale) @ w  ->  (x @ w - mean * sum(w)) * scale
//
// The product's kernel then takes the statistics from its own tiles, and the norm needs no kernel.
// It takes them in one pass, as the sums of x and of its squares. That, and the subtraction after
// the product, lose digits where the mean is large. But x is a result that was rounded to a narrow
// type, which has lost more. A row whose spread is only that rounding counts as constant.
#include "ir/graph/Weights.h"
#include "passes/graph/Estimates.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/RowNorms.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// Of the variance over the mean square. f16's steps are 2^-11 to 2^-10 of a value.
constexpr double kFlat = 0x1p-20;

void move(RowNorm norm, ArrayRef<MatmulOp> layers, Rewriter &r) {
  Type element = typeOf(norm.x).getElementType();
  TensorType flat = typeOf(MatmulOp(layers.front()).getLhs());
  Shape perRow(norm.squares.getType().getShape()), column = {flat.getDim(0), 1};
  auto replaceSum = [&](ReduceOp op, Tensor sums) {
    graph::Builder &b = r.at(op);
    r.replace(op, b.convert(b.reshape(sums, perRow), op.getType().getElementType()));
  };

  graph::Builder &b = r.at(norm.sum ? norm.sum : norm.squares);
  Tensor rows = b.reshape(b.tensor(norm.x), flat.getShape()), wide = b.atLeastF32(rows);
  Tensor squares = b.sum(wide * wide, {1}), spread = squares, mean, isFlat;
  if (norm.sum) {
    Tensor sum = b.sum(wide, {1});
    mean = sum / flat.getDim(1);
    spread = b.max(squares - sum * mean, 0);
    isFlat = spread < squares * kFlat;
    replaceSum(norm.sum, sum);
  }
  bool isBare = norm.scale == norm.squares;
  replaceSum(norm.squares, spread);

  r.at(norm.op);
  Tensor scale = isBare ? spread : b.reshape(b.atLeastF32(b.tensor(norm.scale)), column);
  if (norm.op.getFn() == ScalarFn::Div)
    scale = 1.0 / scale;
  if (isFlat)
    scale = b.select(isFlat, 0, scale);
  // For the norm's other users, such as a residual.
  Tensor values = b.reshape((mean ? wide - mean : wide) * scale, norm.op.getType().getShape());
  values = b.convert(values, norm.op.getType().getElementType());

  for (MatmulOp layer : layers) {
    r.at(layer, {norm.op});
    Tensor product = b.matmul(rows, b.tensor(layer.getRhs()));
    Operation *made = Value(product).getDefiningOp();
    made->setDiscardableAttrs(layer->getDiscardableAttrDictionary());
    made->setAttr(kTakesMomentsAttr, UnitAttr::get(made->getContext()));
    product = b.atLeastF32(product);
    if (mean)
      product =
          product - mean * b.constant(summed(*constantOf(layer.getRhs()), 0, wide.elementType()));
    r.replace(layer, b.convert(product * scale, element));
  }
  if (!norm.op->use_empty())
    r.replace(norm.op, values);
}

void moveNorms(Rewriter &r) {
  Estimates estimates(r.function());
  for (Operation *op : r.ops()) {
    std::optional<RowNorm> norm = op->use_empty() ? std::nullopt : RowNorm::match(op);
    SmallVector<MatmulOp> layers = norm ? layersOf(norm->op) : SmallVector<MatmulOp>();
    if (!norm || !canMovePast(*norm, layers) || !isWorthMovingPast(layers, estimates))
      continue;
    Type element = typeOf(norm->x).getElementType();
    auto isAlike = [&](MatmulOp layer) { return layer.getType().getElementType() == element; };
    if (isNarrowFloat(element) && llvm::all_of(layers, isAlike))
      move(*norm, layers, r);
  }
}

} // namespace

std::unique_ptr<Pass> createMoveNormsPass() {
  return createRewritePass("move-norms", "Apply a norm's statistics after the product", moveNorms);
}

} // namespace onnxc
