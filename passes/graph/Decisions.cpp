#include "passes/graph/Decisions.h"

#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static bool decides(Operation *op) {
  // Nothing tells what a plugin does with its inputs.
  if (isa<plugin::CallOp>(op))
    return true;
  // Narrower integers are a quantizer's codes, whose last step is far coarser than f16's.
  constexpr unsigned kIndexBits = 32;
  if (applies(op, {ScalarFn::Cast}))
    return roundsToInteger(op) &&
           typeOf(op->getResult(0)).getElementType().getIntOrFloatBitWidth() >= kIndexBits;
  return isComparison(op) || (roundsToInteger(op) && !applies(op, {ScalarFn::Round}));
}

/// A product of fewer terms transforms coordinates, and gains nothing from tensor cores.
static bool isLayer(Operation *op) {
  constexpr int64_t kLeastTerms = 16;
  if (!isContraction(op))
    return isa_and_present<library::LibraryCall, routine::RecurrentOp>(op);
  graph::TensorType weight = typeOf(op->getOperand(1));
  sym::Expr terms = kLeastTerms;
  if (isa<MatmulOp>(op))
    terms = weight.getDim(-2);
  else if (auto conv = dyn_cast<ConvOp>(op); conv && conv.getGroups() == 1 && !conv.getTransposed())
    terms = sym::product(weight.getShape().drop_front());
  return terms.constant().value_or(kLeastTerms) >= kLeastTerms;
}

static bool isLayerResult(Value value) {
  Operation *bias = biasedContraction(value.getDefiningOp());
  return isLayer(bias ? bias : value.getDefiningOp());
}

llvm::DenseSet<Value> findDecidingValues(func::FuncOp function) {
  llvm::DenseSet<Value> deciding;
  auto add = [&](Value value) {
    if (isa<FloatType>(typeOf(value).getElementType()) && !isLayerResult(value))
      deciding.insert(value);
  };
  Block &body = function.front();
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    if (function.getResultAttr(result.getOperandNumber(), kDecidesAttr))
      add(result.get());
  for (Operation &op : llvm::reverse(body.without_terminator()))
    if (decides(&op) ||
        llvm::any_of(op.getResults(), [&](Value v) { return deciding.contains(v); }))
      llvm::for_each(op.getOperands(), add);
  return deciding;
}

} // namespace onnxc
