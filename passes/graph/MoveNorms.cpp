// (x * scale) @ w  ->  (x @ w) * scale, for the scale of an RMSNorm
//
// The product's kernel then sums the squares from its own tiles, and the norm needs no kernel.
#include "passes/graph/Estimates.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"
#include "passes/graph/RmsNorms.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

void move(RmsNorm norm, ArrayRef<MatmulOp> layers, Rewriter &r) {
  TensorType flat = typeOf(MatmulOp(layers.front()).getLhs()), each = norm.squares.getType();
  graph::Builder &b = r.at(norm.squares);
  Tensor rows = b.reshape(b.tensor(norm.x), flat.getShape()), wide = b.atLeastF32(rows);
  Tensor squares = b.sum(wide * wide, {1});
  Value scale = norm.scale == norm.squares ? Value(squares) : norm.scale;
  r.replace(norm.squares, b.convert(b.reshape(squares, each.getShape()), each.getElementType()));

  r.at(norm.op);
  Tensor factor = b.reshape(b.atLeastF32(b.tensor(scale)), squares.shape());
  if (norm.op.getFn() == ScalarFn::Div)
    factor = 1.0 / factor;
  for (MatmulOp layer : layers) {
    r.at(layer, {norm.op});
    Tensor product = b.matmul(rows, b.tensor(layer.getRhs()));
    Operation *made = Value(product).getDefiningOp();
    made->setDiscardableAttrs(layer->getDiscardableAttrDictionary());
    made->setAttr(kSumsSquaresAttr, UnitAttr::get(made->getContext()));
    r.replace(layer, b.convert(b.atLeastF32(product) * factor, product.elementType()));
  }
}

void moveNorms(Rewriter &r) {
  Estimates estimates(r.function());
  for (Operation *op : r.ops()) {
    std::optional<RmsNorm> norm = RmsNorm::match(op);
    if (!norm)
      continue;
    SmallVector<MatmulOp> layers = layersAfter(*norm, norm->op);
    Type element = typeOf(norm->x).getElementType();
    auto isAlike = [&](MatmulOp layer) { return layer.getType().getElementType() == element; };
    if (!layers.empty() && isNarrowFloat(element) && llvm::all_of(layers, isAlike) &&
        isWorthMovingPast(layers, estimates))
      move(*norm, layers, r);
  }
}

} // namespace

std::unique_ptr<Pass> createMoveNormsPass() {
  return createRewritePass("move-norms", "Apply an RMSNorm's scale after the product", moveNorms);
}

} // namespace onnxc
