#include "compiler/onnx/Folder.h"

#include "ir/graph/Interpreter.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
using namespace graph;
using sym::Expr;

/// float32 holds the integers up to here exactly.
static constexpr int64_t kExactInFloat = 1 << 24;
static constexpr int64_t kMaxDenominator = 1 << 12;

static Expr asNumber(const sym::Cond &holds) { return sym::select(holds, 1, 0); }

std::optional<Shape> Folder::sizesOf(Value value) {
  Elements elements =
      isa<IntegerType>(typeOf(value).getElementType()) ? elementsOf(value) : Elements();
  if (!elements)
    return std::nullopt;
  return llvm::map_to_vector<4>(*elements, [](const Fraction &x) { return x.numerator; });
}

void Folder::learn(Value value, ArrayRef<Expr> elements) {
  known[value] = llvm::map_to_vector<4>(elements, [](const Expr &size) { return Fraction{size}; });
}

Tensor Folder::simplify(Tensor value) {
  Operation *op = Value(value).getDefiningOp();
  if (!op || isa<ConstantOp, SizesOp>(op))
    return value;
  // Asking for floats too keeps the recursion shallow.
  Elements elements = elementsOf(value);
  std::optional<Shape> sizes = elements ? sizesOf(value) : std::nullopt;
  auto isConstant = [](const Expr &size) { return size.constant().has_value(); };
  if (!sizes || (value.elementType().isInteger(1) && !llvm::all_of(*sizes, isConstant)))
    return value;
  return b.sizes(*sizes, *value.type().getStaticShape(), value.elementType());
}

Folder::Elements Folder::elementsOf(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Elements elements;
  TensorType type = typeOf(value);
  if (value.getDefiningOp() && type.getStaticShape() &&
      type.getNumElements().constant() <= kMaxListLength)
    elements = derive(value.getDefiningOp());
  return known[value] = elements;
}

Folder::Elements Folder::derive(Operation *op) {
  if (auto sizes = dyn_cast<SizesOp>(op))
    return llvm::map_to_vector<4>(sizes.getValues(),
                                  [](const Expr &size) { return Fraction{size}; });
  if (std::optional<Constant> constant = constantOf(op->getResult(0)))
    return read(*constant);
  if (auto elementwise = dyn_cast<ElementwiseOp>(op))
    return apply(elementwise);
  if (isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, ConcatOp, GatherOp>(op))
    return move(op);

  auto reduce = dyn_cast<ReduceOp>(op);
  std::optional<Shape> sizes = reduce ? sizesOf(reduce.getInput()) : std::nullopt;
  if (!sizes || sizes->empty() || !reduce.getType().getNumElements().is(1))
    return std::nullopt;
  Expr total = sizes->front();
  for (const Expr &size : llvm::drop_begin(*sizes)) {
    Combiner how = reduce.getCombiner();
    total = how == Combiner::Add   ? total + size
            : how == Combiner::Mul ? total * size
            : how == Combiner::Max ? max(total, size)
                                   : min(total, size);
  }
  return {{{total}}};
}

Folder::Elements Folder::read(const Constant &constant) {
  SmallVector<Fraction, 4> elements;
  if (isa<IntegerType>(constant.elementType())) {
    for (int64_t number : constant.ints()) {
      if (number < 0 && constant.elementType().isUnsignedInteger())
        return std::nullopt;
      elements.push_back({number});
    }
    return elements;
  }
  for (double number : constant.floats()) {
    int64_t denominator = 1;
    for (; denominator < kMaxDenominator && number != std::floor(number); denominator *= 2)
      number *= 2;
    if (number != std::floor(number) || std::abs(number) > kExactInFloat)
      return std::nullopt;
    elements.push_back({static_cast<int64_t>(number), denominator});
  }
  return elements;
}

/// Runs the op on the elements' numbers.
Folder::Elements Folder::move(Operation *op) {
  if (auto slice = dyn_cast<SliceOp>(op))
    if (!llvm::all_of(slice.getStarts(), [](const Expr &start) { return start.constant(); }))
      return std::nullopt;
  SmallVector<Fraction> pool;
  SmallVector<Constant> operands;
  for (OpOperand &operand : op->getOpOperands()) {
    if (isa<GatherOp>(op) && operand.getOperandNumber() > 0) {
      std::optional<Constant> indices = constantOf(operand.get());
      if (!indices)
        return std::nullopt;
      operands.push_back(*indices);
      continue;
    }
    Elements elements = elementsOf(operand.get());
    if (!elements)
      return std::nullopt;
    auto numbers =
        llvm::to_vector(llvm::seq(std::ssize(pool), std::ssize(pool) + std::ssize(*elements)));
    operands.push_back(
        Constant::ofInts(b.ops().getI64Type(), *typeOf(operand.get()).getStaticShape(), numbers));
    pool.append(*elements);
  }
  return llvm::map_to_vector<4>(evaluate(op, operands).ints(), [&](int64_t n) { return pool[n]; });
}

Folder::Elements Folder::apply(ElementwiseOp op) {
  SmallVector<SmallVector<Fraction, 4>, 3> operands;
  for (Value input : op.getInputs()) {
    Elements elements = elementsOf(input);
    if (!elements)
      return std::nullopt;
    operands.push_back(*elements);
  }
  bool onFloats = isa<FloatType>(typeOf(op.getInputs().back()).getElementType());
  SmallVector<Fraction, 4> results;
  for (size_t position : llvm::seq(operands.front().size())) {
    auto x =
        llvm::map_to_vector<3>(operands, [&](const auto &operand) { return operand[position]; });
    std::optional<Fraction> result = onFloats ? applyToFloats(op, x) : applyToIntegers(op, x);
    if (!result || result->numerator.kind() == Expr::Kind::Overflow)
      return std::nullopt;
    results.push_back({b.facts().simplify(result->numerator), result->denominator});
  }
  return results;
}

Expr Folder::divideTowardZero(const Expr &a, const Expr &divisor) const {
  const sym::Analyzer &facts = b.facts();
  return sym::select(facts.simplify((a >= 0 && divisor >= 0) || (a <= 0 && divisor <= 0)),
                     a / divisor, -(-a / divisor));
}

std::optional<Folder::Fraction> Folder::applyToIntegers(ElementwiseOp op, ArrayRef<Fraction> x) {
  Type to = op.getType().getElementType();
  // In narrower or unsigned types, arithmetic on sizes may wrap.
  if (!to.isInteger(1) && !to.isSignlessInteger(32) && !to.isSignlessInteger(64) && !to.isF32() &&
      !to.isF64())
    return std::nullopt;
  const Expr &a = x.front().numerator, &c = x.back().numerator;
  switch (op.getFn()) {
    using enum ScalarFn;
  case Cast:
    return {{to.isInteger(1) ? asNumber(ne(a, 0)) : a}};
  case Neg:
    return {{-a}};
  case Abs:
    return {{max(a, -a)}};
  case Add:
    return {{a + c}};
  case Sub:
    return {{a - c}};
  case Mul:
    return {{a * c}};
  case Div:
    return {{divideTowardZero(a, c)}};
  case FloorDiv:
    return {{a / c}};
  case Rem:
    return {{a - divideTowardZero(a, c) * c}};
  case Mod:
    return {{a % c}};
  case Min:
    return {{min(a, c)}};
  case Max:
    return {{max(a, c)}};
  case Eq:
    return {{asNumber(eq(a, c))}};
  case Lt:
    return {{asNumber(a < c)}};
  case Le:
    return {{asNumber(a <= c)}};
  case Select:
    return {{sym::select(ne(a, 0), x[1].numerator, c)}};
  case Not:
    return {{to.isInteger(1) ? asNumber(eq(a, 0)) : -a - 1}};
  case And:
    return to.isInteger(1) ? std::optional(Fraction{asNumber(ne(a, 0) && ne(c, 0))}) : std::nullopt;
  case Or:
    return to.isInteger(1) ? std::optional(Fraction{asNumber(ne(a, 0) || ne(c, 0))}) : std::nullopt;
  default:
    return std::nullopt;
  }
}

/// Only what floats compute exactly: one rounded division may come last before the result is made
/// whole.
std::optional<Folder::Fraction> Folder::applyToFloats(ElementwiseOp op, ArrayRef<Fraction> x) {
  using enum ScalarFn;
  Type to = op.getType().getElementType();
  if (isNarrowFloat(to) || to.getIntOrFloatBitWidth() < 32 || to.isUnsignedInteger())
    return std::nullopt;
  const Fraction &a = x.front(), &c = x.back();
  ScalarFn fn = op.getFn() == Cast && isa<IntegerType>(to) ? Trunc : op.getFn();
  if (fn == Floor || fn == Ceil || fn == Trunc) {
    b.require(a.numerator <= kExactInFloat && a.numerator >= -kExactInFloat, [&] {
      return fmt::format("{} is computed in floats, and must be at most 2^24", a.numerator);
    });
    return {{fn == Floor  ? a.numerator / a.denominator
             : fn == Ceil ? ceilDiv(a.numerator, a.denominator)
                          : divideTowardZero(a.numerator, a.denominator)}};
  }
  auto isExact = [](const Fraction &f) {
    return llvm::isPowerOf2_64(f.denominator) && f.denominator <= kMaxDenominator;
  };
  if (!llvm::all_of(x, isExact))
    return std::nullopt;
  std::optional<int64_t> divisor = c.numerator.constant();
  if (fn == Cast || fn == Convert)
    return a;
  if (fn == Mul)
    return {{a.numerator * c.numerator, a.denominator * c.denominator}};
  if (fn == Div && divisor > 0 && *divisor <= kExactInFloat)
    return {{a.numerator * c.denominator, a.denominator * *divisor}};
  if (fn != Add && fn != Sub)
    return std::nullopt;
  int64_t common = std::max(a.denominator, c.denominator);
  return {{a.numerator * (common / a.denominator) +
               c.numerator * (common / c.denominator) * (fn == Add ? 1 : -1),
           common}};
}

} // namespace onnxc::importer
