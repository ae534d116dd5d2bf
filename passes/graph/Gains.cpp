#include "passes/graph/Gains.h"

#include "ir/graph/Weights.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/Match.h"
#include "passes/graph/WeightOps.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;

/// Above this, a value of 64 times the ordinary size overflows f16.
static constexpr double kHugeGain = 1024;
/// Weights from this size on are positions or counts, whose last digits matter.
static constexpr double kLargeWeight = 256;

/// About a thousand products of codes, each some thirty steps from 0.
static constexpr double kGainOfCodeSums = 32768;

/// The same for a few hundred products of an ordinary value and a code, over their scale.
static constexpr double kGainOfCodes = 64;

static double rootMeanSquare(const Constant &constant) {
  std::vector<double> values = untraced(constant).floats();
  double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  return std::sqrt(squares / static_cast<double>(std::max<size_t>(values.size(), 1)));
}

/// Gains are rough, so they also stand for other weights of about this size.
static double roughMagnitude(const Constant &constant) {
  constexpr double kLeeway = 4;
  double largest = untraced(constant).largestMagnitude();
  assume(constant, {Assumption::Kind::Largest, largest / kLeeway, largest * kLeeway});
  return largest;
}

Gains::Gains(Type narrow) : narrow(narrow), least(smallestNormal(narrow)) {}

double Gains::of(Value value) const {
  std::optional<Constant> constant = floatsBehind(value);
  return constant ? roughMagnitude(*constant) : extreme.lookup_or(value, 1.0);
}

double Gains::ofProduct(Operation *op, bool isFollowed) const {
  double gain = 1;
  WeightSources sources = WeightSources::of(op->getOperand(1));
  for (const Constant &source : sources.constants)
    if (!sources.fits(source, narrow))
      gain *= roughMagnitude(source) * (sources.areScales ? kGainOfCodes : 1);
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<Constant> weight = constantOf(operand.get());
    if (!weight) {
      gain *= extreme.lookup_or(operand.get(), 1.0);
      continue;
    }
    // One large weight, as for a channel that never varied, says little of the results.
    if (!isFollowed && isLargestWithin(*weight, least, kLargeWeight))
      continue;
    roughMagnitude(*weight);
    ArrayRef<int64_t> shape = weight->shape();
    int64_t terms = isa<ConvOp>(op) ? weight->size() / std::max<int64_t>(shape[0], 1)
                                    : shape[shape.size() - 1 - operand.getOperandNumber()];
    gain *= rootMeanSquare(*weight) * std::sqrt(static_cast<double>(terms));
  }
  return gain;
}

double Gains::ofResult(Operation *op) const {
  using enum ScalarFn;
  if (isa<AttentionOp>(op))
    return of(op->getOperand(2));
  // A norm divides by a statistic, or multiplies by its inverse.
  auto isInverse = [](Value v) {
    return applies(beforeBroadcast(v).getDefiningOp(), {Div, Rsqrt});
  };
  if (applies(op, {Mul}) && !isInverse(op->getOperand(1)))
    return of(op->getOperand(0)) * of(op->getOperand(1));
  if (applies(op, {Div}) && floatsBehind(op->getOperand(1)))
    return of(op->getOperand(0)) / of(op->getOperand(1));
  if (applies(op, {Tanh, Erf, Sin}))
    return std::min(of(op->getOperand(0)), 1.0);
  if (!selectsElements(op) && !isa<ReduceOp, PoolOp>(op) && !applies(op, {Add, Sub}))
    return 1;
  double gain = 0;
  for (Value operand : op->getOperands()) {
    // A bound or a fill says nothing of the elements that pass it.
    bool isBound = selectsElements(op) && splatOf(operand);
    if (isa<FloatType>(typeOf(operand).getElementType()) && !isBound)
      gain = std::max(gain, of(operand));
  }
  return gain;
}

bool Gains::visit(Operation *op, bool readsOrdinary) {
  if (isSumOfCodes(op->getResult(0))) {
    extreme[op->getResult(0)] = kGainOfCodeSums;
    return true;
  }
  bool isFollowed = llvm::any_of(op->getOperands(), [&](Value v) { return extreme.contains(v); });
  bool isProduct = isa<MatmulOp, ConvOp>(op);
  bool scales = readsOrdinary && applies(op, {ScalarFn::Mul, ScalarFn::Div});
  if (!isFollowed && !isProduct && !scales)
    return false;
  // An ordinary factor gives an ordinary gain, whichever it is.
  if (!isFollowed && !isProduct) {
    bool divides = applies(op, {ScalarFn::Div});
    std::optional<Constant> left = floatsBehind(op->getOperand(0));
    std::optional<Constant> right = floatsBehind(op->getOperand(1));
    if (divides ? !left && right && untraced(*right).largestMagnitude() > 0 &&
                      isLargestWithin(*right, 1 / kHugeGain, 1 / least)
                : left.has_value() != right.has_value() &&
                      isLargestWithin(left ? *left : *right, least, kHugeGain))
      return false;
  }
  double gain = isProduct ? ofProduct(op, isFollowed) : ofResult(op);
  bool isExtreme = gain > 0 && (gain < least || gain > kHugeGain);
  if (isExtreme)
    extreme[op->getResult(0)] = gain;
  return isExtreme || (isFollowed && isContraction(op));
}

} // namespace onnxc
