// Gives a layer's matmul one form however it was exported: [m, k] by a weight of rank 2, with its
// constant scales and biases next, and any reshape after those.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static Tensor asMatrix(Tensor x) {
  return x.builder().reshape(x, {sym::product(x.shape().drop_back()), x.dim(-1)});
}

// Without a sum, a matmul is a multiplication, which fuses with anything.
static bool multiplyOuterProduct(MatmulOp op, Rewriter &r) {
  if (!typeOf(op.getLhs()).getDim(-1).is(1))
    return false;
  graph::Builder &b = r.at(op);
  return r.replace(op, b.tensor(op.getLhs()) * b.tensor(op.getRhs()));
}

// [batch..., m, k] by one matrix for all batches -> [batch * m, k] by that matrix.
static bool foldBatchIntoRows(MatmulOp op, Rewriter &r) {
  Value matrix = compactForm(op.getRhs(), r);
  ArrayRef<sym::Expr> shape = typeOf(matrix).getShape();
  if (shape.size() == 2 || !sym::product(shape.drop_back(2)).is(1))
    return false;
  graph::Builder &b = r.at(op);
  Tensor rhs = b.broadcast(b.reshape(b.tensor(matrix), shape.take_back(2)),
                           typeOf(op.getRhs()).getShape().take_back(2));
  Tensor product = b.matmul(asMatrix(b.tensor(op.getLhs())), rhs);
  return r.replace(op, b.reshape(product, typeOf(op).getShape()));
}

static bool isAffine(ElementwiseOp op) {
  return op && llvm::is_contained({ScalarFn::Add, ScalarFn::Sub, ScalarFn::Mul, ScalarFn::Div},
                                  op.getFn());
}

/// A matmul, or one after constant scales and biases, that nothing else uses on the way.
static bool isLayerResult(Value value) {
  while (value.hasOneUse()) {
    if (value.getDefiningOp<MatmulOp>())
      return true;
    auto op = value.getDefiningOp<ElementwiseOp>();
    if (!isAffine(op))
      return false;
    auto constant = llvm::find_if(op.getInputs(),
                                  [](Value input) { return isConstant(beforeBroadcast(input)); });
    if (constant == op.getInputs().end())
      return false;
    value = otherOperand(op, *constant);
  }
  return false;
}

// reshape(matmul) + bias -> reshape(matmul + bias)
static bool applyBeforeReshape(ElementwiseOp op, Rewriter &r) {
  if (!isAffine(op))
    return false;
  for (unsigned side : {0, 1}) {
    auto reshape = op.getOperand(side).getDefiningOp<ReshapeOp>();
    if (!reshape || !reshape->hasOneUse() || !isLayerResult(reshape.getInput()))
      continue;
    Value values = channelValues(op.getOperand(1 - side), typeOf(op).getRank() - 1, r);
    if (!values || !isConstant(values))
      continue;
    sym::Expr columns = typeOf(reshape.getInput()).getDim(-1);
    sym::Expr count = typeOf(values).getNumElements();
    if (!count.is(1) && !r.equal(count, columns))
      continue;
    graph::Builder &b = r.at(op);
    SmallVector<Tensor, 2> operands(2, b.tensor(reshape.getInput()));
    operands[1 - side] = b.reshape(b.tensor(values), {count});
    Tensor result = b.apply(op.getFn(), operands);
    r.at(op, {reshape});
    return r.replace(op, b.reshape(result, typeOf(op).getShape()));
  }
  return false;
}

std::unique_ptr<Pass> createNormalizeMatmulsPass() {
  return createRulesPass<multiplyOuterProduct, foldBatchIntoRows, applyBeforeReshape>(
      "normalize-matmuls", "Make each layer a matmul of rank 2, followed by its bias");
}

} // namespace onnxc
