#include "compiler/onnx/Ranges.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
namespace {
using namespace graph;

constexpr size_t kMaxOps = 512;
constexpr int64_t kMaxScanned = 256;
/// A double holds integers up to here exactly, with room to spare.
constexpr double kLargest = 0x1p50;

/// Of the elements that are not NaN.
struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;

  static Interval none() { return {HUGE_VAL, -HUGE_VAL}; }
  static Interval of(ArrayRef<double> numbers) {
    Interval all = none();
    for (double number : numbers)
      all = {std::fmin(all.low, number), std::fmax(all.high, number)};
    return all;
  }
  Interval operator|(Interval other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  bool isFinite() const { return low <= high && low >= -kLargest && high <= kLargest; }
};

Interval intervalOfType(Type element) {
  int bits = static_cast<int>(element.getIntOrFloatBitWidth());
  if (isa<FloatType>(element) || bits == 64)
    return {};
  return bits == 1 || element.isUnsignedInteger()
             ? Interval{0, std::ldexp(1, bits) - 1}
             : Interval{-std::ldexp(1, bits - 1), std::ldexp(1, bits - 1) - 1};
}

/// What a value of the type holds of exact results within `x`.
Interval held(Interval x, Type element) {
  if (isa<IntegerType>(element)) {
    Interval widest = intervalOfType(element);
    return !element.isUnsignedInteger(64) && x.low >= widest.low && x.high <= widest.high ? x
                                                                                          : widest;
  }
  // Rounding keeps the sign. Narrow floats may be computed roughly, and overflow early.
  bool isNarrow = isNarrowFloat(element);
  double error = isNarrow ? 0x1p-6 : 0x1p-18, largest = isNarrow ? 0x1p15 : kLargest;
  auto raise = [&](double end) {
    return end > largest ? HUGE_VAL
           : end > 0     ? end * (1 + error) + error
                         : std::min(std::max(end, -largest) * (1 - error) + error, 0.0);
  };
  return x.low > x.high ? x : Interval{-raise(-x.low), raise(x.high)};
}

class RangeFinder {
public:
  explicit RangeFinder(const sym::Analyzer &facts) : facts(facts) {}

  Interval of(Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    Type element = typeOf(value).getElementType();
    Operation *op = value.getDefiningOp();
    if (!op || element.isInteger(1) || ++numVisited > kMaxOps)
      return intervalOfType(element);
    Interval interval = derive(op, element);
    return known[value] = isa<IntegerType>(element) ? held(interval, element) : interval;
  }

private:
  Interval ofAll(ValueRange values) {
    Interval all = Interval::none();
    for (Value value : values)
      all = all | of(value);
    return all;
  }

  Interval ofSizes(ArrayRef<sym::Expr> sizes) const {
    Interval all = Interval::none();
    for (const sym::Expr &size : sizes) {
      auto [least, most] = facts.range(size);
      all = all | Interval{least ? static_cast<double>(*least) : -HUGE_VAL,
                           most ? static_cast<double>(*most) : HUGE_VAL};
    }
    return all.isFinite() ? all : Interval();
  }

  /// A weight would no longer be free to change, so only scalars and integers are read.
  static Interval ofConstant(const Constant &constant) {
    int64_t most = isa<FloatType>(constant.elementType()) ? 1 : kMaxScanned;
    return constant.size() <= most ? Interval::of(constant.floats()) : Interval();
  }

  Interval derive(Operation *op, Type element) {
    return TypeSwitch<Operation *, Interval>(op)
        .Case([&](ConstantOp constant) { return ofConstant(constant.getValue()); })
        .Case([&](SizesOp sizes) { return ofSizes(sizes.getValues()); })
        .Case([&](IotaOp iota) { return ofSizes({0, iota.getType().getDim(0)}); })
        .Case<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, GatherOp>(
            [&](auto move) { return of(move.getInput()); })
        .Case<PadOp, ConcatOp>([&](auto) { return ofAll(op->getOperands()); })
        .Case([&](ReduceOp reduce) { return ofReduction(reduce, element); })
        .Case([&](ElementwiseOp elementwise) { return apply(elementwise, element); })
        .Default(Interval());
  }

  Interval ofReduction(ReduceOp op, Type element) {
    sym::Expr count = 1;
    for (int64_t axis : op.getAxes())
      count = count * typeOf(op.getInput()).getDim(axis);
    Interval counts = ofSizes(count);
    if (op.getCombiner() == Combiner::Max || op.getCombiner() == Combiner::Min)
      return facts.canProve(count > 0) ? of(op.getInput()) : Interval();
    if (op.getCombiner() != Combiner::Add || !isa<IntegerType>(element))
      return {};
    return combine(of(op.getInput()), counts, std::multiplies());
  }

  /// For a function that is monotonic in each operand.
  static Interval combine(Interval a, Interval b, function_ref<double(double, double)> fn) {
    if (!a.isFinite() || !b.isFinite())
      return {};
    Interval ends =
        Interval::of({fn(a.low, b.low), fn(a.low, b.high), fn(a.high, b.low), fn(a.high, b.high)});
    return ends.isFinite() ? ends : Interval();
  }

  Interval apply(ElementwiseOp op, Type element) {
    using enum ScalarFn;
    ScalarFn fn = op.getFn();
    if (fn == Select)
      return ofAll(op.getInputs().drop_front());
    if (fn == Sigmoid || fn == Tanh)
      return held({fn == Tanh ? -1.0 : 0.0, 1}, element);
    if (!llvm::is_contained(
            {Min, Max, Neg, Abs, Floor, Ceil, Round, Trunc, Cast, Convert, Add, Sub, Mul, Div}, fn))
      return {};
    Interval a = of(op.getInputs().front()), b = of(op.getInputs().back());
    Interval whole = {std::floor(a.low), std::ceil(a.high)};
    bool isInteger = isa<IntegerType>(element);
    switch (fn) {
    case Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Neg:
      return combine({0, 0}, a, std::minus());
    case Abs:
      return a.isFinite() ? Interval{0, std::max(-a.low, a.high)} : Interval();
    case Cast:
    case Convert:
      return isInteger ? whole : held(a, element);
    case Add:
      return held(combine(a, b, std::plus()), element);
    case Sub:
      return held(combine(a, b, std::minus()), element);
    case Mul:
      return held(combine(a, b, std::multiplies()), element);
    case Div: {
      Interval ratio = b.low > 0 || b.high < 0 ? combine(a, b, std::divides()) : Interval();
      return isInteger ? Interval{std::floor(ratio.low), std::ceil(ratio.high)}
                       : held(ratio, element);
    }
    default:
      return whole;
    }
  }

  const sym::Analyzer &facts;
  DenseMap<Value, Interval> known;
  size_t numVisited = 0;
};

} // namespace

sym::Range rangeUnlessNan(Value integers, const sym::Analyzer &facts) {
  auto [low, high] = RangeFinder(facts).of(integers);
  auto end = [&](double number) {
    return low <= high && std::abs(number) <= kLargest ? std::optional(static_cast<int64_t>(number))
                                                       : std::nullopt;
  };
  return {end(low), end(high)};
}

} // namespace onnxc::importer
