#include "compiler/onnx/Folder.h"

#include "compiler/onnx/SizeRounding.h"
#include "ir/graph/Weights.h"
#include "ir/interpreter/Interpreter.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
using namespace graph;
using sym::Expr;

static constexpr int64_t kExactInFloat64 = int64_t{1} << 53;
static constexpr int64_t kMaxDenominator = 1 << 12;

static Expr asNumber(const sym::Cond &holds) { return sym::select(holds, 1, 0); }

static sym::Cond isWithin(const Expr &value, int64_t most) {
  return value <= most && value >= -most;
}

static bool areExact(const Folder::Elements &elements) {
  return !elements || llvm::all_of(*elements, [](const auto &x) { return x.isExact; });
}

static Shape numeratorsOf(ArrayRef<Folder::Fraction> elements) {
  return llvm::map_to_vector<4>(elements, [](const auto &x) { return x.numerator; });
}

/// Any short weight of floats is followed, but only one that ends up in a size must keep its
/// values.
static void assumeFloatsOf(Value size, Folder &folder) {
  llvm::SetVector<Value> reached;
  reached.insert(size);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!op || !folder.known.lookup(reached[next]))
      continue;
    if (std::optional<Constant> constant = folder.constantOf(reached[next]))
      assume(*constant, {Assumption::Kind::Unchanged});
    else
      reached.insert_range(op->getOperands());
  }
}

std::optional<Shape> Folder::sizesOf(Value value) {
  if (!isa<IntegerType>(typeOf(value).getElementType()))
    return std::nullopt;
  settle(value, Mode::Settling);
  Elements elements = elementsOf(value);
  assumeFloatsOf(value, *this);
  return elements ? std::optional(numeratorsOf(*elements)) : std::nullopt;
}

void Folder::requireUnchanged(Value value) {
  Elements ideal = elementsOf(value);
  if (areExact(ideal))
    return;
  assumeFloatsOf(value, *this);
  settle(value, Mode::SettlingWithoutWraps);
  Elements actual = elementsOf(value);
  if (!actual)
    return;
  Shape sizes = numeratorsOf(*ideal);
  for (auto [size, settled] : llvm::zip_equal(sizes, *actual))
    b.require(eq(settled.numerator, size), [&] {
      return fmt::format("the size {} must not change as it is rounded to float32", size);
    });
  learn(value, sizes);
}

void Folder::settle(Value value, Mode how) {
  llvm::SetVector<Operation *> stale;
  auto visit = [&](Value reached) {
    if (!areExact(elementsOf(reached)))
      stale.insert(reached.getDefiningOp());
  };
  visit(value);
  for (size_t next = 0; next < stale.size(); ++next)
    llvm::for_each(stale[next]->getOperands(), visit);
  auto ops = stale.takeVector();
  llvm::sort(ops, [](Operation *x, Operation *y) { return x->isBeforeInBlock(y); });
  llvm::SaveAndRestore settling(mode, how);
  for (Operation *op : ops) {
    Elements elements = derive(op);
    known[op->getResult(0)] = elements;
  }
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
  if (!elements || !areExact(elements) || value.isFloat())
    return value;
  Shape sizes = numeratorsOf(*elements);
  auto isConstant = [](const Expr &size) { return size.constant().has_value(); };
  if (value.elementType().isInteger(1) && !llvm::all_of(sizes, isConstant))
    return value;
  assumeFloatsOf(value, *this);
  return b.sizes(sizes, *value.type().getStaticShape(), value.elementType());
}

Folder::Elements Folder::elementsOf(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Elements elements;
  TensorType type = typeOf(value);
  if (value.getDefiningOp() && type.getStaticShape() &&
      type.getNumElements().constant() <= kMaxListLength) {
    // A Sum of thousands of inputs is a chain too long for recursion, so its start goes first.
    SmallVector<Value> chain;
    for (auto op = value.getDefiningOp<ElementwiseOp>(); op && !known.contains(op.getOperand(0));
         op = chain.back().getDefiningOp<ElementwiseOp>())
      chain.push_back(op.getOperand(0));
    for (Value link : llvm::reverse(chain))
      elementsOf(link);
    elements = derive(value.getDefiningOp());
  }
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
  auto reduction = dyn_cast<ReduceOp>(op);
  return reduction ? reduce(reduction) : std::nullopt;
}

Folder::Elements Folder::reduce(ReduceOp op) {
  Type element = op.getType().getElementType();
  Elements terms = isa<IntegerType>(element) ? elementsOf(op.getInput()) : std::nullopt;
  if (!terms || terms->empty() || !op.getType().getNumElements().is(1))
    return std::nullopt;
  Expr total = terms->front().numerator;
  for (const Expr &size : numeratorsOf(ArrayRef(*terms).drop_front())) {
    Combiner how = op.getCombiner();
    total = how == Combiner::Add   ? total + size
            : how == Combiner::Mul ? total * size
            : how == Combiner::Max ? max(total, size)
                                   : min(total, size);
  }
  if (total.kind() == Expr::Kind::Overflow)
    return std::nullopt;
  return {{hold({total, 1, areExact(terms)}, element)}};
}

/// Whether it would fit its type if no symbol were more than `most`.
static bool fitsWhileSmall(sym::Analyzer facts, const Expr &value, const sym::Cond &fits,
                           int64_t most) {
  for (const std::string &symbol : value.symbols())
    facts.assume(Expr::symbol(symbol) <= most);
  return facts.canProve(fits);
}

Folder::Fraction Folder::holdInInt32(const Fraction &ideal) {
  const Expr &value = ideal.numerator;
  sym::Cond fits = value <= INT32_MAX && value >= INT32_MIN;
  if (value.constant() || b.facts().canProve(!fits))
    return {wrapToInt32(value), 1, ideal.isExact};
  if (b.facts().canProve(fits))
    return ideal;
  if (mode == Mode::Marking)
    return {value, 1, false};
  // What wraps only if a dimension itself nearly does is better refused than carried through every
  // later size: TensorFlow's exporter holds all shapes in int32.
  if (mode == Mode::Settling && !fitsWhileSmall(b.facts(), value, fits, INT32_MAX / 4))
    return {wrapToInt32(value)};
  b.require(fits, [&] { return fmt::format("the size {} is held in int32, and must fit", value); });
  return ideal;
}

Folder::Fraction Folder::hold(Fraction ideal, Type element) {
  Expr &value = ideal.numerator;
  if (element.isSignlessInteger(32))
    return holdInInt32(ideal);
  if (element.isSignlessInteger(64) && mode == Mode::Marking && !value.constant()) {
    // As a size, what overflows is refused when the model runs. As data, it wraps.
    sym::Valuation large;
    for (const std::string &symbol : value.symbols())
      large[symbol] = INT32_MAX;
    ideal.isExact = ideal.isExact && value.evaluate(large);
  }
  if (!isa<FloatType>(element))
    return ideal;
  sym::Cond fits = isWithin(value, element.isF32() ? kExactInFloat32 : kExactInFloat64);
  if (b.facts().canProve(fits))
    return ideal;
  if (element.isF32() && (mode != Mode::Marking || value.constant()))
    value = roundToFloat32(b, value);
  else if (mode == Mode::Marking)
    ideal.isExact = false;
  else
    b.require(fits,
              [&] { return fmt::format("the size {} is held in float64, and must fit", value); });
  return ideal;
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
  for (double number : untraced(constant).floats()) {
    int64_t denominator = 1;
    for (; denominator < kMaxDenominator && number != std::floor(number); denominator *= 2)
      number *= 2;
    if (number != std::floor(number) || std::abs(number) > kExactInFloat32)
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
        llvm::map_to_vector<4>(operands, [&](const auto &operand) { return operand[position]; });
    std::optional<Fraction> result = onFloats ? applyToFloats(op, x) : applyToIntegers(op, x);
    if (!result || result->numerator.kind() == Expr::Kind::Overflow)
      return std::nullopt;
    result->numerator = b.shorten(b.facts().simplify(result->numerator));
    result->isExact = result->isExact && areExact(x);
    // `applyToFloats` knows which of its results need rounding.
    Type to = op.getType().getElementType();
    results.push_back(onFloats && isa<FloatType>(to) ? *result : hold(*result, to));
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
  // Narrower and unsigned types are left to the GPU.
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

Folder::Fraction Folder::makeWhole(ScalarFn how, Fraction x, Type element) {
  auto whole = [&](const Expr &numerator, int64_t denominator) {
    return how == ScalarFn::Floor  ? numerator / denominator
           : how == ScalarFn::Ceil ? ceilDiv(numerator, denominator)
                                   : divideTowardZero(numerator, denominator);
  };
  const Expr &a = x.numerator;
  Expr ideal = whole(a, x.denominator);
  // While the dividend is exact, rounding never carries a quotient to a whole number.
  sym::Cond isSmall = b.facts().simplify(isWithin(a, kExactInFloat32));
  if (llvm::isPowerOf2_64(x.denominator) || isSmall.isTrue())
    return {ideal};
  if (element.isF64())
    return {ideal, 1, hold({a}, element).isExact};
  if (mode == Mode::Marking && !a.constant())
    return {ideal, 1, false};
  // With two digits more than float32's, and a last one that says whether any others follow.
  int64_t scale = int64_t{4} << llvm::Log2_64_Ceil(x.denominator);
  Expr digits = a * scale / x.denominator * 2 + asNumber(ne(a * scale % x.denominator, 0));
  return {sym::select(isSmall, ideal, whole(roundToFloat32(b, digits), 2 * scale))};
}

/// Sums and products of short binary fractions. One other division may come last, before the result
/// is made whole.
std::optional<Folder::Fraction> Folder::applyToFloats(ElementwiseOp op, ArrayRef<Fraction> x) {
  using enum ScalarFn;
  Type to = op.getType().getElementType();
  if (isNarrowFloat(to) || to.getIntOrFloatBitWidth() < 32 || to.isUnsignedInteger())
    return std::nullopt;
  const Fraction &a = x.front(), &c = x.back();
  ScalarFn fn = op.getFn() == Cast && isa<IntegerType>(to) ? Trunc : op.getFn();
  Type from = typeOf(op.getInputs().front()).getElementType();
  if (fn == Floor || fn == Ceil || fn == Trunc)
    return makeWhole(fn, a, from);
  auto isShort = [](const Fraction &f) {
    return llvm::isPowerOf2_64(f.denominator) && f.denominator <= kMaxDenominator;
  };
  if (!llvm::all_of(x, isShort))
    return std::nullopt;
  std::optional<int64_t> divisor = c.numerator.constant();
  if (fn == Cast || fn == Convert)
    return from.isF64() ? hold(a, to) : a;
  auto movesOnlyThePoint = [](const Fraction &factor) {
    return llvm::isPowerOf2_64(std::abs(factor.numerator.constant().value_or(0)));
  };
  if (fn == Mul) {
    Fraction product{a.numerator * c.numerator, a.denominator * c.denominator};
    return llvm::any_of(x, movesOnlyThePoint) ? product : hold(product, to);
  }
  if (fn == Div && divisor > 0 && *divisor <= kExactInFloat32)
    return {{a.numerator * c.denominator, a.denominator * *divisor}};
  if (fn != Add && fn != Sub)
    return std::nullopt;
  int64_t common = std::max(a.denominator, c.denominator);
  Fraction sum{a.numerator * (common / a.denominator) +
                   c.numerator * (common / c.denominator) * (fn == Add ? 1 : -1),
               common};
  return a.numerator.is(0) || c.numerator.is(0) ? sum : hold(sum, to);
}

} // namespace onnxc::importer
