#include "passes/graph/Estimates.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

bool Estimates::hasFewRows(Operation *op) const {
  if (auto matmul = dyn_cast<MatmulOp>(op)) {
    TensorType type = matmul.getType();
    return std::min(of(type.getDim(-2)), of(type.getDim(-1))) <= kMaxGemvRows;
  }
  if (auto conv = dyn_cast<ConvOp>(op)) {
    ArrayRef<sym::Expr> taps = typeOf(conv.getWeight()).getShape().drop_front(2);
    return conv.getGroups() == 1 && !conv.getTransposed() && sym::product(taps).is(1) &&
           elements(conv) <= kMaxGemvRows * of(conv.getType().getDim(1));
  }
  auto attention = dyn_cast<AttentionOp>(op);
  return attention && of(attention.getType().getDim(2)) <= kMaxGemvRows;
}

} // namespace onnxc
