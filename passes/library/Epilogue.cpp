#include "passes/library/Epilogue.h"

#include "passes/graph/Match.h"
#include "passes/library/Gelu.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Whether `value` is in memory whatever we do. Otherwise it is better computed in the kernel that
/// adds it than stored for the library.
static bool isStoredAnyway(Value value) {
  while (value.hasOneUse() && value.getDefiningOp<ReshapeOp>())
    value = value.getDefiningOp()->getOperand(0);
  Operation *op = value.getDefiningOp();
  if (isa_and_present<BroadcastOp>(op))
    return false;
  if (!op || !value.hasOneUse() || isa<ConstantOp, library::LibraryCall>(op) || isContraction(op))
    return true;
  // The other branch's convolution and bias, which will be one call too.
  ElementwiseOp add = definedBy(value, ScalarFn::Add);
  return add && llvm::any_of(add.getInputs(),
                             [](Value input) { return isContraction(input.getDefiningOp()); });
}

/// The bias, if `addend` is one for the contraction's result after any reshapes.
static Value asBias(Value addend, Operation *contraction, const Rewriter &r) {
  graph::TensorType own = typeOf(contraction->getResult(0));
  graph::TensorType type = typeOf(addend);
  if (isa<ConvOp>(contraction))
    return r.equal(own.getShape(), type.getShape()) ? channelValues(addend, 1, r) : nullptr;
  bool sameColumns = type.getRank() > 0 && r.equal(type.getDim(-1), own.getDim(-1));
  return sameColumns ? channelValues(addend, type.getRank() - 1, r) : nullptr;
}

static bool takeAddend(Epilogue &epilogue, Value addend, const Rewriter &r) {
  if (Value bias = epilogue.bias ? nullptr : asBias(addend, epilogue.ops.front(), r)) {
    epilogue.bias = bias;
    return true;
  }
  if (epilogue.residual || !isStoredAnyway(addend))
    return false;
  epilogue.residual = addend;
  return true;
}

static bool extend(Epilogue &epilogue, const LibraryOptions &options, const Rewriter &r) {
  Value value = epilogue.ops.back()->getResult(0);
  if (std::optional<Gelu> gelu = matchGelu(value)) {
    if (gelu->usesErf &&
        !(options.approximateGelu && isNarrowFloat(typeOf(value).getElementType())))
      return false;
    llvm::append_range(epilogue.ops, gelu->ops);
    epilogue.activation = Activation::GeluTanh;
    epilogue.approximatesErf = gelu->usesErf;
    return true;
  }
  while (auto reshape = dyn_cast_if_present<ReshapeOp>(soleUser(value))) {
    epilogue.ops.push_back(reshape);
    value = reshape;
  }
  auto op = dyn_cast_if_present<ElementwiseOp>(soleUser(value));
  if (!op || op->getBlock() != epilogue.ops.front()->getBlock())
    return false;
  epilogue.ops.push_back(op);
  if (op.getFn() == ScalarFn::Add)
    return takeAddend(epilogue, otherOperand(op, value), r);
  epilogue.activation = Activation::Relu;
  return op.getFn() == ScalarFn::Max && splatValue(otherOperand(op, value)) == 0;
}

SmallVector<Epilogue> findEpilogues(Operation *contraction, const LibraryOptions &options,
                                    const Rewriter &rewriter) {
  Epilogue epilogue{.ops = {contraction}};
  SmallVector<Epilogue> all{epilogue};
  if (isa<AttentionOp>(contraction))
    return all;
  while (epilogue.activation == Activation::None && extend(epilogue, options, rewriter))
    all.push_back(epilogue);
  return all;
}

} // namespace onnxc
