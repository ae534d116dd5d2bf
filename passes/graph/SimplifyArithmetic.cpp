// Elementwise algebra that holds for every input: NaN, infinities, signed zeros and integers that
// wrap. So x * 0, x - x, x + 0.0 and pow(x, 0.5) stay, and nothing is reassociated.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

static Type elementOf(Value value) { return typeOf(value).getElementType(); }

/// Whether `fn` leaves its other operand as it is when `constant` is on the given side.
static bool isNeutral(ScalarFn fn, Value constant, bool onRight) {
  std::optional<double> value = splatValue(constant);
  if (!value)
    return false;
  Type element = elementOf(constant);
  bool isFloat = isa<FloatType>(element);
  switch (fn) {
  case ScalarFn::Add:
    return *value == 0 && (!isFloat || std::signbit(*value));
  case ScalarFn::Sub:
    return onRight && *value == 0 && !std::signbit(*value);
  case ScalarFn::Mul:
    return *value == 1;
  case ScalarFn::Div:
  case ScalarFn::Pow:
    return onRight && *value == 1;
  case ScalarFn::And:
    return element.isInteger(1) && *value != 0;
  case ScalarFn::Or:
  case ScalarFn::Xor:
    return *value == 0;
  case ScalarFn::Max:
    return *value == -INFINITY;
  case ScalarFn::Min:
    return *value == INFINITY;
  default:
    return false;
  }
}

static bool dropNeutralOperand(ElementwiseOp op, Rewriter &r) {
  if (op.getNumOperands() != 2)
    return false;
  for (bool onRight : {true, false})
    if (isNeutral(op.getFn(), op.getOperand(onRight), onRight))
      return r.replace(op, op.getOperand(!onRight));
  return false;
}

static bool cancelNegations(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Neg && op.getFn() != ScalarFn::Not)
    return false;
  ElementwiseOp inner = definedBy(op.getOperand(0), op.getFn());
  if (!inner)
    return false;
  r.at(op, {inner});
  return r.replace(op, inner.getOperand(0));
}

static bool decideSelect(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Select)
    return false;
  if (op.getOperand(1) == op.getOperand(2))
    return r.replace(op, op.getOperand(1));
  std::optional<double> condition = splatValue(op.getOperand(0));
  return condition && r.replace(op, op.getOperand(*condition != 0 ? 1 : 2));
}

static bool decideDisjunction(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() == ScalarFn::Or && elementOf(op).isInteger(1))
    for (Value operand : op.getInputs())
      if (splatValue(operand).value_or(0) != 0)
        return r.replace(op, operand);
  return false;
}

/// The least and greatest elements, if they are positions, a size or one number.
static std::optional<std::pair<sym::Expr, sym::Expr>> boundsOf(Value value) {
  if (!elementOf(value).isSignlessInteger(64))
    return std::nullopt;
  if (std::optional<Constant> splat = splatOf(value))
    return {{splat->intAt(0), splat->intAt(0)}};
  Operation *op = value.getDefiningOp();
  while (isa_and_present<BroadcastOp, ReshapeOp, TransposeOp, SliceOp>(op))
    op = op->getOperand(0).getDefiningOp();
  if (auto iota = dyn_cast_if_present<IotaOp>(op))
    return {{0, iota.getType().getShape()[0] - 1}};
  if (auto sizes = dyn_cast_if_present<SizesOp>(op); sizes && sizes.getValues().size() == 1)
    return {{sizes.getValues()[0], sizes.getValues()[0]}};
  return std::nullopt;
}

// Exporters build masks from positions. Left undecided, `arange(n) >= 0` gives a padding mask a row
// for each query.
static bool decideComparison(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Lt && op.getFn() != ScalarFn::Le)
    return false;
  auto left = boundsOf(op.getOperand(0)), right = boundsOf(op.getOperand(1));
  if (!left || !right)
    return false;
  auto holds = [&](const sym::Expr &x, const sym::Expr &y) {
    return op.getFn() == ScalarFn::Lt ? x < y : x <= y;
  };
  bool always = r.facts().canProve(holds(left->second, right->first));
  if (!always && !r.facts().canProve(!holds(left->first, right->second)))
    return false;
  graph::Builder &b = r.at(op);
  return r.replace(op, b.broadcast(b.scalar(always, elementOf(op)), typeOf(op).getShape()));
}

static bool expandPower(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Pow)
    return false;
  std::optional<double> exponent = splatValue(op.getOperand(1));
  graph::Builder &b = r.at(op);
  Tensor x = b.tensor(op.getOperand(0));
  if (exponent == 2)
    return r.replace(op, x * x);
  if (exponent == 3)
    return r.replace(op, x * x * x);
  if (exponent == 4) {
    Tensor square = x * x;
    return r.replace(op, square * square);
  }
  if (exponent == -1 && isa<FloatType>(x.elementType()))
    return r.replace(op, b.scalar(1, x.elementType()) / x);
  return false;
}

static bool formRsqrt(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Div || splatValue(op.getOperand(0)) != 1)
    return false;
  ElementwiseOp root = definedBy(op.getOperand(1), ScalarFn::Sqrt);
  if (!root)
    return false;
  graph::Builder &b = r.at(op, {root});
  return r.replace(op, b.apply(ScalarFn::Rsqrt, {b.tensor(root.getOperand(0))}));
}

/// Every value of `from` is one of `to`.
static bool holdsAllOf(Type to, Type from) {
  if (from.isInteger(1))
    return true;
  bool wider = to.getIntOrFloatBitWidth() > from.getIntOrFloatBitWidth();
  if (isa<FloatType>(from))
    return wider && isa<FloatType>(to);
  return wider && isa<IntegerType>(to) && (from.isUnsignedInteger() || !to.isUnsignedInteger());
}

// The first of two type changes goes if it loses nothing, or is a Convert, which need not round.
static bool composeTypeChanges(ElementwiseOp op, Rewriter &r) {
  if (op.getFn() != ScalarFn::Cast && op.getFn() != ScalarFn::Convert)
    return false;
  Type element = elementOf(op);
  if (elementOf(op.getOperand(0)) == element)
    return r.replace(op, op.getOperand(0));
  ElementwiseOp inner = definedBy(op.getOperand(0), op.getFn());
  if (!inner)
    return false;
  graph::Builder &b = r.at(op, {inner});
  Tensor source = b.tensor(inner.getOperand(0));
  if (op.getFn() == ScalarFn::Convert) {
    // Its other users may see it rounded, and all must see the same.
    bool isSeenRounded = !holdsAllOf(elementOf(inner), source.elementType()) && !splatOf(source) &&
                         !llvm::all_of(inner->getUsers(), changesFloatType);
    return !isSeenRounded && r.replace(op, b.convert(source, element));
  }
  // An integer that is out of range wraps, which a float does not.
  bool viaFloat = isa<FloatType>(elementOf(inner)) && !isa<FloatType>(source.elementType());
  if (!holdsAllOf(elementOf(inner), source.elementType()) ||
      (viaFloat && !isa<FloatType>(element) && !source.elementType().isInteger(1)))
    return false;
  return r.replace(op, b.cast(source, element));
}

// f(broadcast(a), broadcast(b)) -> broadcast(f(a, b)), so that constants fold at their own size,
// and masks and statistics are computed once.
static bool computeBeforeBroadcast(ElementwiseOp op, Rewriter &r) {
  ArrayRef<sym::Expr> full = typeOf(op).getShape();
  Shape joint(full.size(), 1);
  SmallVector<Value> sources;
  for (Value operand : op.getInputs()) {
    sources.push_back(compactForm(operand, r));
    for (auto [axis, size] : llvm::enumerate(typeOf(sources.back()).getShape()))
      if (!size.is(1))
        joint[axis] = full[axis];
  }
  if (llvm::equal(joint, full))
    return false;
  graph::Builder &b = r.at(op);
  for (Value &source : sources)
    source = b.broadcast(b.tensor(source), joint);
  auto type = graph::TensorType::get(joint, elementOf(op));
  Value small = r.create<ElementwiseOp>(type, op.getFn(), sources);
  return r.replace(op, b.broadcast(b.tensor(small), full));
}

std::unique_ptr<Pass> createSimplifyArithmeticPass() {
  return createRulesPass<dropNeutralOperand, cancelNegations, decideSelect, decideDisjunction,
                         decideComparison, expandPower, formRsqrt, composeTypeChanges,
                         computeBeforeBroadcast>(
      "simplify-arithmetic", "Apply the elementwise algebra that holds for every input");
}

} // namespace onnxc
