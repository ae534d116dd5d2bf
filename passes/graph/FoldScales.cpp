// (conv(x, w) + bias) * scale + shift  ->  conv(x, w * scale) + (bias * scale + shift)
//
// This is how BatchNorm and Gemm's alpha disappear; matmuls are treated alike. A shared weight gets
// a scaled copy. A result that has other users stays, as do quantized weights. So does a scale that
// is not finite, which would turn a zero weight into NaN, or that takes the weights out of their
// type's range; and a shift that is there to round what it is added to.
#include "ir/graph/Weights.h"
#include "ir/interpreter/KnownValues.h"
#include "passes/graph/Decisions.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {
/// An op between a biased contraction and one constant for each of its channels.
struct Step {
  Biased source;
  Value values;
};
} // namespace

static std::optional<Biased> matchBiased(Value value, const Rewriter &r) {
  SmallVector<Value> candidates{value};
  if (ElementwiseOp add = definedBy(value, ScalarFn::Add))
    llvm::append_range(candidates, add.getInputs());
  for (Value candidate : candidates) {
    Operation *op = candidate.getDefiningOp();
    if (!isa_and_present<ConvOp, MatmulOp>(op))
      continue;
    Biased biased = candidate == value ? Biased{op} : withConstantBias(op, r);
    if (biased.result() == value)
      return biased;
  }
  return std::nullopt;
}

static std::optional<Step> matchStep(ElementwiseOp op, const Rewriter &r) {
  if (!isa<FloatType>(typeOf(op).getElementType()))
    return std::nullopt;
  bool commutes = op.getFn() == ScalarFn::Add || op.getFn() == ScalarFn::Mul;
  for (Value operand : op.getInputs().take_front(commutes ? 2 : 1)) {
    std::optional<Biased> source = operand.hasOneUse() ? matchBiased(operand, r) : std::nullopt;
    if (!source)
      continue;
    Value values = channelValues(otherOperand(op, operand), channelAxis(source->contraction), r);
    if (values && isConstant(values))
      return Step{*source, values};
  }
  return std::nullopt;
}

static std::optional<Constant> evaluated(Value value) {
  std::optional<Constant> splat = splatOf(value);
  return splat ? splat : KnownValues().compactOf(value);
}

/// Whether the weights, which will be stored as `element`, survive these factors.
static bool canScale(Value weight, const Constant &factors, Type element) {
  // Each channel of a weight that is already narrow could leave its type's far smaller range.
  double limit = typeOf(weight).getElementType().isF16() ? 64 : 1e18;
  std::optional<Constant> constant = evaluated(weight);
  auto fits = [&](double x) {
    return x == 0 || (std::abs(x) >= 1 / limit && std::abs(x) <= limit);
  };
  if (!constant || !llvm::all_of(untraced(factors).floats(), fits) ||
      !holdsScaledTerms(*constant, factors, element))
    return false;
  assume(factors, {Assumption::Kind::Finite});
  assume(factors, {Assumption::Kind::Each, 1 / limit, limit});
  return true;
}

/// `scale` has rank 1.
static Tensor scaleWeight(Operation *contraction, ScalarFn fn, Tensor scale) {
  graph::Builder &b = scale.builder();
  Tensor weight = b.tensor(contraction->getOperand(1));
  auto conv = dyn_cast<ConvOp>(contraction);
  if (!conv)
    return b.apply(fn, {weight, scale});
  if (!conv.getTransposed()) {
    Shape perFilter(weight.rank(), 1);
    perFilter[0] = scale.dim(0);
    return b.apply(fn, {weight, b.reshape(scale, perFilter)});
  }
  // The weight is [groups * inputs of a group, outputs of a group, taps...].
  auto groups = static_cast<int64_t>(conv.getGroups());
  sym::Expr taps = sym::product(weight.shape().drop_front(2));
  Tensor grouped = b.reshape(weight, {groups, weight.dim(0) / groups, weight.dim(1), taps});
  Tensor scaled = b.apply(fn, {grouped, b.reshape(scale, {groups, 1, weight.dim(1), 1})});
  return b.reshape(scaled, weight.shape());
}

static bool foldScale(ElementwiseOp op, Rewriter &r, Narrowing precision) {
  ScalarFn fn = op.getFn();
  std::optional<Step> step =
      fn == ScalarFn::Mul || fn == ScalarFn::Div ? matchStep(op, r) : std::nullopt;
  if (!step)
    return false;
  auto [contraction, add, bias] = step->source;
  std::optional<Constant> scales = evaluated(step->values);
  Value unscaled = contraction->getOperand(1);
  if (!scales || !isConstant(unscaled) || !unpackingOps(unscaled).empty())
    return false;
  Constant factors = *scales;
  if (Type f64 = Float64Type::get(op.getContext()); fn == ScalarFn::Div)
    factors = Constant::elementwise(fn, f64,
                                    {Constant::ofFloats(f64, factors.shape(), 1.0),
                                     Constant::elementwise(ScalarFn::Cast, f64, factors)});
  Type element = typeOf(op).getElementType();
  if (element.isF32() && precision != Narrowing::None)
    element = typeFor(precision, op.getContext());
  if (!canScale(contraction->getOperand(1), factors, element))
    return false;

  graph::Builder &b = r.at(op, {contraction, add});
  Tensor scale = b.tensor(step->values);
  Tensor weight =
      scaleWeight(contraction, fn, asVector(scale, typeOf(op).getDim(channelAxis(contraction))));
  Tensor input = b.tensor(contraction->getOperand(0));
  auto conv = dyn_cast<ConvOp>(contraction);
  Tensor result = conv ? b.conv(input, weight, geometryOf(conv)) : b.matmul(input, weight);
  if (bias)
    result = result + b.apply(fn, {b.tensor(bias), scale});
  return r.replace(op, result);
}

/// Adding two constants first changes the result by a rounding at their own size. That is the
/// model's own error, unless they are large or cancel, as in (x + 2^23) - 2^23.
static bool canReassociate(Value bias, ScalarFn fn, Value shift) {
  constexpr double kOrdinary = 256;
  std::optional<Constant> first = evaluated(bias), second = evaluated(shift);
  if (!first || !second)
    return false;
  if (fn == ScalarFn::Sub)
    second = Constant::elementwise(ScalarFn::Neg, second->elementType(), *second);
  Constant left = untraced(*first), right = untraced(*second);
  double largest = std::max(left.largestMagnitude(), right.largestMagnitude()), combined = 0;
  std::vector<double> a = left.floats(), b = right.floats();
  for (size_t i = 0; i < std::max(a.size(), b.size()) && !a.empty() && !b.empty(); ++i)
    combined = std::max(combined, std::abs(a[i % a.size()] + b[i % b.size()]));
  if (largest > kOrdinary || combined * kOrdinary < largest)
    return false;
  assume(*first, {Assumption::Kind::Uncancelled, 1 / kOrdinary, kOrdinary, second});
  return true;
}

static bool foldShift(ElementwiseOp op, Rewriter &r) {
  ScalarFn fn = op.getFn();
  std::optional<Step> step =
      fn == ScalarFn::Add || fn == ScalarFn::Sub ? matchStep(op, r) : std::nullopt;
  if (!step)
    return false;
  auto [contraction, add, bias] = step->source;
  std::optional<Constant> shifts = evaluated(step->values);
  if (shifts && isKnownZero(*shifts))
    return r.replace(op, step->source.result());
  if (bias ? !canReassociate(bias, fn, step->values) : fn == ScalarFn::Add)
    return false;
  graph::Builder &b = r.at(op, {add});
  Tensor shift = b.tensor(step->values);
  shift = bias ? b.apply(fn, {b.tensor(bias), shift}) : b.apply(ScalarFn::Neg, {shift});
  return r.replace(op, b.tensor(contraction->getResult(0)) + shift);
}

static void foldScales(Rewriter &rewriter, Narrowing precision) {
  // Folding changes the last digit, and floor(product / 7) would show that.
  llvm::DenseSet<Value> deciding = findDecidingValues(rewriter.function());
  rewriter.applyUntilStable([&](Operation *op, Rewriter &r) {
    auto step = dyn_cast<ElementwiseOp>(op);
    return step && !deciding.contains(step) &&
           (foldScale(step, r, precision) || foldShift(step, r));
  });
}

std::unique_ptr<Pass> createFoldScalesPass(const GraphOptions &options) {
  return createRewritePass(
      "fold-scales", "Fold constant scales and shifts into weights and biases",
      [precision = options.precision](Rewriter &r) { foldScales(r, precision); });
}

} // namespace onnxc
