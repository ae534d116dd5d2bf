#include "passes/graph/Match.h"

#include "ir/routine/RoutineOps.h"
#include "passes/graph/WeightOps.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

ElementwiseOp definedBy(Value value, ScalarFn fn) {
  auto op = value.getDefiningOp<ElementwiseOp>();
  return op && op.getFn() == fn ? op : nullptr;
}

Operation *soleUser(Value value) { return value.hasOneUse() ? *value.user_begin() : nullptr; }

Value otherOperand(Operation *op, Value one) { return op->getOperand(op->getOperand(0) == one); }

std::optional<double> splatValue(Value value) {
  std::optional<Constant> splat = splatOf(value);
  if (!splat)
    return std::nullopt;
  return splat->floatAt(0);
}

std::optional<double> scaleOf(ElementwiseOp op, Value x) {
  bool divides = op.getFn() == ScalarFn::Div && op.getOperand(0) == x;
  if (!divides && op.getFn() != ScalarFn::Mul)
    return std::nullopt;
  std::optional<double> number = splatValue(otherOperand(op, x));
  if (!number || !std::isnormal(*number) || *number < 0)
    return std::nullopt;
  return divides ? 1 / *number : *number;
}

static bool isConstantWithin(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ConstantOp>(op))
    return true;
  if (!op || depth == 0 || !typeOf(value).getStaticShape() ||
      !isa<ElementwiseOp, BroadcastOp, ReshapeOp, TransposeOp, PadOp, ConcatOp>(op))
    return false;
  return llvm::all_of(op->getOperands(), [&](Value v) { return isConstantWithin(v, depth - 1); });
}

bool isConstant(Value value) {
  // Enough for the ops that one pass stacks on a weight, and a bound on the search.
  constexpr int kMaxDepth = 12;
  return isConstantWithin(value, kMaxDepth);
}

bool changesFloatType(Operation *op) {
  auto change = dyn_cast_if_present<ElementwiseOp>(op);
  return change && llvm::is_contained({ScalarFn::Cast, ScalarFn::Convert}, change.getFn()) &&
         isa<FloatType>(typeOf(change).getElementType()) &&
         isa<FloatType>(typeOf(change.getOperand(0)).getElementType());
}

bool isContraction(Operation *op) { return isa_and_present<ConvOp, MatmulOp, AttentionOp>(op); }

bool suitsTensorCores(Operation *op) {
  Type element = typeOf(op->getOperand(0)).getElementType();
  return isNarrowFloat(element) || element.isF32();
}

bool applies(Operation *op, ArrayRef<ScalarFn> functions) {
  auto elementwise = dyn_cast_if_present<ElementwiseOp>(op);
  return elementwise && llvm::is_contained(functions, elementwise.getFn());
}

bool selectsElements(Operation *op) {
  auto isExtreme = [](Combiner how) { return how == Combiner::Max || how == Combiner::Min; };
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return isExtreme(reduce.getCombiner());
  if (auto pool = dyn_cast<PoolOp>(op))
    return isExtreme(pool.getCombiner());
  using enum ScalarFn;
  return isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp>(op) ||
         applies(op, {Select, Max, Min, Neg, Abs}) || changesFloatType(op);
}

bool isComparison(Operation *op) {
  using enum ScalarFn;
  if (!applies(op, {Eq, Lt, Le}))
    return isa_and_present<routine::SortOp, routine::SuppressOp>(op);
  bool testsSign = llvm::any_of(op->getOperands(), [](Value v) { return splatValue(v) == 0; });
  return !testsSign ||
         !llvm::all_of(op->getUsers(), [](Operation *user) { return applies(user, {Select}); });
}

bool roundsToInteger(Operation *op) {
  using enum ScalarFn;
  return applies(op, {Floor, Ceil, Round, Trunc, FloorDiv, Mod, Rem}) ||
         (applies(op, {Cast}) && isa<IntegerType>(typeOf(op->getResult(0)).getElementType()));
}

Value beforeBroadcast(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return broadcast ? broadcast.getInput() : value;
}

Value compactForm(Value value, const Rewriter &rewriter) {
  Value source = beforeBroadcast(value);
  for (auto [from, to] : llvm::zip(typeOf(source).getShape(), typeOf(value).getShape()))
    if (!from.is(1) && !rewriter.equal(from, to))
      return value;
  return source;
}

Value channelValues(Value value, int64_t axis, const Rewriter &rewriter) {
  Value source = compactForm(value, rewriter);
  for (auto [index, size] : llvm::enumerate(typeOf(source).getShape()))
    if (static_cast<int64_t>(index) != axis && !size.is(1))
      return nullptr;
  return source;
}

Tensor asVector(Tensor values, const sym::Expr &channels) {
  graph::Builder &b = values.builder();
  return b.broadcast(b.reshape(values, {values.type().getNumElements()}), {channels});
}

Tensor zeros(graph::Builder &builder, Type element, ArrayRef<int64_t> shape) {
  return builder.constant(Constant::ofFloats(element, shape, {0.0}));
}

int64_t channelAxis(Operation *contraction) {
  return isa<ConvOp>(contraction) ? 1 : typeOf(contraction->getResult(0)).getRank() - 1;
}

Biased withConstantBias(Operation *contraction, const Rewriter &rewriter) {
  Value product = contraction->getResult(0);
  auto add = dyn_cast_if_present<ElementwiseOp>(soleUser(product));
  if (!add || add.getFn() != ScalarFn::Add)
    return {contraction};
  Value bias = channelValues(otherOperand(add, product), channelAxis(contraction), rewriter);
  if (!bias || !isConstant(bias))
    return {contraction};
  return {contraction, add, bias};
}

Operation *biasedContraction(Operation *op) {
  if (applies(op, {ScalarFn::Add}))
    for (Value product : op->getOperands())
      if (isa_and_present<ConvOp, MatmulOp>(product.getDefiningOp()) &&
          isConstant(beforeBroadcast(otherOperand(op, product))))
        return product.getDefiningOp();
  return nullptr;
}

static bool isPositionsWithin(Operation *op, int sums) {
  auto isMultiple = [](Operation *op) {
    auto scaled = dyn_cast_if_present<ElementwiseOp>(op);
    return scaled && isa<IntegerType>(scaled.getType().getElementType()) &&
           (scaled.getFn() == ScalarFn::Cast ||
            (scaled.getFn() == ScalarFn::Mul && splatOf(op->getOperand(1))));
  };
  while (isa_and_present<BroadcastOp, ReshapeOp>(op) || isMultiple(op))
    op = op->getOperand(0).getDefiningOp();
  if (sums > 0 && applies(op, {ScalarFn::Add}))
    return llvm::all_of(op->getOperands(), [&](Value term) {
      return isPositionsWithin(term.getDefiningOp(), sums - 1);
    });
  return isa_and_present<IotaOp>(op);
}

bool isPositions(Operation *op) { return isPositionsWithin(op, /*sums=*/2); }

bool isSumOfCodes(Value value) {
  Operation *op = value.getDefiningOp();
  if (applies(op, {ScalarFn::Cast}) && typeOf(op->getOperand(0)).getElementType().isInteger(32))
    for (op = op->getOperand(0).getDefiningOp(); applies(op, {ScalarFn::Sub});)
      op = op->getOperand(0).getDefiningOp();
  return isa<FloatType>(typeOf(value).getElementType()) && codesOf(op);
}

bool quantizesConstant(Operation *op) {
  return applies(op, {ScalarFn::Cast, ScalarFn::Saturate, ScalarFn::ToE4M3}) &&
         typeOf(op->getResult(0)).getElementType().isInteger(8) &&
         isa<FloatType>(typeOf(op->getOperand(0)).getElementType()) && isConstant(op->getResult(0));
}

llvm::SetVector<Operation *> unpackingOps(Value value) {
  WeightOps found = WeightOps::of(value);
  return found.readsBytes && !typeOf(value).getElementType().isInteger(8)
             ? found.ops
             : llvm::SetVector<Operation *>();
}

} // namespace onnxc
