#include "passes/graph/FloatRange.h"

#include "passes/graph/Match.h"

#include <cmath>

using namespace mlir;

namespace onnxc {

Type typeFor(Narrowing narrowing, MLIRContext *context) {
  if (narrowing == Narrowing::None)
    return nullptr;
  return narrowing == Narrowing::F16 ? Type(Float16Type::get(context)) : BFloat16Type::get(context);
}

std::optional<graph::Constant> floatsBehind(Value value) {
  if (!isa<FloatType>(graph::typeOf(value).getElementType()))
    return std::nullopt;
  std::optional<graph::Constant> splat = graph::splatOf(value);
  return splat ? splat : graph::constantOf(beforeBroadcast(value));
}

double largestFinite(Type element) {
  return llvm::APFloat::getLargest(cast<FloatType>(element).getFloatSemantics()).convertToDouble();
}

double smallestNormal(Type element) {
  return llvm::APFloat::getSmallestNormalized(cast<FloatType>(element).getFloatSemantics())
      .convertToDouble();
}

bool holdsTermsUpTo(double largestMagnitude, Type element) {
  // A typical weight is about this many times smaller than the largest.
  constexpr double kSpread = 4;
  return largestMagnitude == 0 || (largestMagnitude >= kSpread * smallestNormal(element) &&
                                   largestMagnitude <= largestFinite(element));
}

bool holdsEachOf(const graph::Constant &constant, Type element) {
  // Below this, a subnormal has lost more than four bits.
  double least = smallestNormal(element) / 16, most = largestFinite(element);
  auto fits = [&](double x) {
    return x == 0 || !std::isfinite(x) || (std::abs(x) >= least && std::abs(x) <= most);
  };
  if (constant.isSplat())
    return constant.size() == 0 || fits(constant.floatAt(0));
  return llvm::all_of(constant.floats(), fits);
}

} // namespace onnxc
