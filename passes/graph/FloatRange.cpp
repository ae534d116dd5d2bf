#include "passes/graph/FloatRange.h"

#include "ir/graph/Weights.h"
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

/// A typical weight is about this many times smaller than the largest.
static constexpr double kSpread = 4;

bool holdsTerms(const graph::Constant &terms, Type element) {
  return graph::isLargestWithin(terms, kSpread * smallestNormal(element), largestFinite(element));
}

bool holdsScaledTerms(const graph::Constant &terms, const graph::Constant &factors, Type element) {
  double low = kSpread * smallestNormal(element), high = largestFinite(element);
  std::vector<double> sizes = graph::untraced(factors).floats();
  std::erase(sizes, 0);
  for (double &size : sizes)
    size = std::abs(size);
  // Training leaves a few channels with factors near zero, and those do not count.
  llvm::sort(sizes);
  double largest = graph::untraced(terms).largestMagnitude();
  if (largest != 0 && !sizes.empty() &&
      (largest * sizes[sizes.size() / 2] < low || largest * sizes.back() > high))
    return false;
  graph::assume(terms, {graph::Assumption::Kind::Scaled, low, high, factors});
  return true;
}

bool holdsScales(const graph::Constant &scales, Type element) {
  constexpr double kLargestCode = 256, kSpareDigits = 16;
  return graph::isLargestWithin(scales, smallestNormal(element) / kSpareDigits,
                                std::max(largestFinite(element) / kLargestCode, kLargestCode));
}

graph::Constant areSubnormal(const graph::Constant &constant, Type element) {
  using enum ScalarFn;
  using graph::Constant;
  Type own = constant.elementType(), flag = IntegerType::get(own.getContext(), 1);
  auto all = [&](double number) { return Constant::ofFloats(own, constant.shape(), number); };
  Constant sizes = Constant::elementwise(Abs, own, constant);
  return Constant::elementwise(
      And, flag,
      {Constant::elementwise(Lt, flag, {all(0), sizes}),
       Constant::elementwise(Lt, flag, {sizes, all(smallestNormal(element))})});
}

bool hasSubnormal(const graph::Constant &constant, Type element) {
  graph::Constant flags = areSubnormal(constant, element);
  return !graph::holdsThroughout(
      graph::Constant::elementwise(ScalarFn::Not, flags.elementType(), flags));
}

static bool holdsEachFrom(double least, const graph::Constant &constant, Type element,
                          bool sparesSigned) {
  using enum graph::Assumption::Kind;
  double most = largestFinite(element);
  auto fits = [&](double x) {
    return x == 0 || !std::isfinite(x) || (std::abs(x) >= least && std::abs(x) <= most);
  };
  graph::Constant plain = graph::untraced(constant);
  std::vector<double> values =
      plain.size() > 0 && plain.isSplat() ? std::vector{plain.floatAt(0)} : plain.floats();
  bool isSpared = sparesSigned && llvm::any_of(values, [](double x) { return x < 0; }) &&
                  llvm::any_of(values, [](double x) { return x > 0; });
  if (!(isSpared ? plain.largestMagnitude() <= most : llvm::all_of(values, fits)))
    return false;
  graph::assume(constant, {sparesSigned ? EachOrSigned : Each, least, most});
  return true;
}

bool holdsEachOf(const graph::Constant &constant, Type element, bool sparesSigned) {
  // Below this, a subnormal has lost more than four bits.
  return holdsEachFrom(smallestNormal(element) / 16, constant, element, sparesSigned);
}

bool holdsEachScale(const graph::Constant &scales, Type element) {
  // Trained weights of 8 bits do have scales that lose a bit or two.
  auto holds = [&](const graph::Constant &values, int64_t terms) {
    return holdsEachFrom(static_cast<double>(terms) * smallestNormal(element) / 4, values,
                         Float32Type::get(element.getContext()), /*sparesSigned=*/false);
  };
  ArrayRef<int64_t> shape = scales.shape();
  int64_t rank = std::ssize(shape);
  if (rank < 3 || shape.back() != 1 || scales.size() == 0)
    return holds(scales, 1);
  auto sizes = graph::Constant::elementwise(ScalarFn::Abs, scales.elementType(), scales);
  return llvm::all_of(llvm::seq(rank - 3, rank - 1), [&](int64_t axis) {
    return holds(graph::summed(sizes, axis, Float32Type::get(element.getContext())), shape[axis]);
  });
}

} // namespace onnxc
