// (conv(x, w) + bias) * scale + shift  ->  conv(x, w * scale) + (bias * scale + shift)
//
// This is how BatchNorm and Gemm's alpha disappear; matmuls are treated alike. A shared weight gets
// a scaled copy. A result that has other users stays, and so does a scale that is not finite, which
// would turn a zero weight into NaN.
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

static bool allElements(Value value, llvm::function_ref<bool(double)> holds) {
  if (std::optional<double> splat = splatValue(value))
    return holds(*splat);
  std::optional<Constant> constant = constantOf(value);
  return constant && llvm::all_of(constant->floats(), holds);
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

static bool foldScale(ElementwiseOp op, Rewriter &r) {
  ScalarFn fn = op.getFn();
  std::optional<Step> step =
      fn == ScalarFn::Mul || fn == ScalarFn::Div ? matchStep(op, r) : std::nullopt;
  if (!step)
    return false;
  auto [contraction, add, bias] = step->source;
  // A weight that is already narrow could leave its type's range, which is far smaller.
  double limit = typeOf(op).getElementType().isF16() ? 64 : 1e18;
  auto isTame = [&](double scale) {
    double factor = std::abs(fn == ScalarFn::Mul ? scale : 1 / scale);
    return factor == 0 || (factor >= 1 / limit && factor <= limit);
  };
  if (!isConstant(contraction->getOperand(1)) || !allElements(step->values, isTame))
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

static bool foldShift(ElementwiseOp op, Rewriter &r) {
  ScalarFn fn = op.getFn();
  std::optional<Step> step =
      fn == ScalarFn::Add || fn == ScalarFn::Sub ? matchStep(op, r) : std::nullopt;
  if (!step)
    return false;
  auto [contraction, add, bias] = step->source;
  if (allElements(step->values, [](double shift) { return shift == 0; }))
    return r.replace(op, step->source.result());
  if (!bias && fn == ScalarFn::Add)
    return false;
  graph::Builder &b = r.at(op, {add});
  Tensor shift = b.tensor(step->values);
  shift = bias ? b.apply(fn, {b.tensor(bias), shift}) : b.apply(ScalarFn::Neg, {shift});
  return r.replace(op, b.tensor(contraction->getResult(0)) + shift);
}

std::unique_ptr<Pass> createFoldScalesPass() {
  return createRulesPass<foldScale, foldShift>(
      "fold-scales", "Fold constant scales and shifts into weights and biases");
}

} // namespace onnxc
