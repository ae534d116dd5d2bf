#include "compiler/onnx/Checks.h"

#include "compiler/onnx/Bounds.h"
#include "compiler/onnx/model/Error.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
using namespace graph;

template <typename Number>
static std::string fillIn(StringRef message, const Number &value, const Expr &size) {
  return fmt::format(fmt::runtime(std::string_view(message)), fmt::arg("value", value),
                     fmt::arg("size", size));
}

static std::optional<Constant> knownElements(Tensor values, Folder &folder) {
  std::optional<Constant> known = folder.constantOf(values);
  if (known && known->size() > 0 && known->isSplat())
    return known->reshaped({known->size()}).sliced({0}, {1}, {1});
  return known && static_cast<double>(known->size()) <= kMaxFoldingWork ? known : std::nullopt;
}

static bool isEmpty(Tensor values) { return values.type().getNumElements().is(0); }

std::string Checks::located(const std::string &message) const {
  return innerNode.empty() ? message : fmt::format("inner node {:?}: {}", innerNode, message);
}

bool Checks::expect(const sym::Cond &condition, function_ref<std::string()> what) {
  if (!b.facts().canProve(!condition)) {
    b.require(condition, [&] { return located(what()); });
    return true;
  }
  if (flow.surelyRuns())
    throw ImportError(what());
  flow.refuse(located(what()));
  return false;
}

Tensor Checks::that(Tensor holds, Tensor values, StringRef message, const Expr &size) {
  if (isEmpty(holds))
    return {};
  if (std::optional<Constant> known = knownElements(holds, folder)) {
    std::vector<int64_t> flags = known->ints();
    int64_t first = llvm::find(flags, 0) - flags.begin();
    if (first == std::ssize(flags))
      return {};
    if (std::optional<Constant> given = folder.constantOf(b.broadcast(values, holds.shape()))) {
      expect(sym::Cond::constant(false), [&] {
        return values.isFloat() ? fillIn(message, static_cast<float>(given->floatAt(first)), size)
                                : fillIn(message, given->intAt(first), size);
      });
      return {};
    }
  }
  return b.check(holds, values, size, escaped(located("")) + message.str());
}

static bool passesOnItsOperands(Operation *op) {
  using enum ScalarFn;
  if (auto elementwise = dyn_cast<ElementwiseOp>(op))
    return llvm::is_contained({Cast, Neg, Add, Sub, Mul, Div, Rem, Mod}, elementwise.getFn());
  return isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op);
}

/// An index map of these flags in place of its operands. A null one is true throughout.
static Tensor moveAlike(Operation *op, ArrayRef<Tensor> flags, graph::Builder &b) {
  if (llvm::none_of(flags, [](Tensor each) { return static_cast<bool>(each); }))
    return {};
  Type boolean = b.ops().getI1Type();
  IRMapping replaced;
  for (auto [operand, each] : llvm::zip_equal(op->getOperands(), flags))
    replaced.map(
        operand,
        Value(each ? each : b.broadcast(b.scalar(1, boolean), typeOf(operand).getShape())));
  Value moved = b.ops().clone(*op, replaced)->getResult(0);
  moved.setType(graph::TensorType::get(typeOf(moved).getShape(), boolean));
  return b.tensor(moved);
}

/// A float that no integer holds may come out of sums and products as a valid index. The search
/// stops at a Where, Min or Max, with which a model deals with such values itself.
Tensor Checks::castsBehind(Value integers, DenseMap<Value, Tensor> &seen) {
  constexpr size_t kMaxOps = 64;
  Operation *op = integers.getDefiningOp();
  Type element = typeOf(integers).getElementType();
  if (!op || element.isInteger(1) || !passesOnItsOperands(op) || seen.size() > kMaxOps ||
      folder.follows(integers) || !seen.try_emplace(integers).second)
    return seen.lookup(integers);
  Tensor valid;
  if (Tensor source = b.tensor(op->getOperand(0)); source.isFloat()) {
    bool isSigned = !element.isUnsignedInteger();
    double end = std::ldexp(1, static_cast<int>(element.getIntOrFloatBitWidth()) - isSigned);
    Tensor whole = b.apply(ScalarFn::Trunc, b.atLeastF32(source));
    valid = that((whole >= (isSigned ? -end : 0)) & (whole < end), source,
                 "an index or length is cast from {value}, which is no " + toString(element));
  } else {
    auto operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value operand) { return castsBehind(operand, seen); });
    valid = isa<ElementwiseOp>(op)
                ? both(operands.front(), op->getNumOperands() > 1 ? operands.back() : Tensor())
                : moveAlike(op, operands, b);
  }
  return seen[integers] = valid;
}

Tensor Checks::inRange(Tensor values, const Expr &least, const Expr &greatest, const Expr &size,
                       StringRef message) {
  std::optional<Shape> known = isEmpty(values) ? Shape() : folder.sizesOf(values);
  if (std::optional<Constant> constant =
          isEmpty(values) ? std::nullopt : knownElements(values, folder)) {
    auto [low, high] = std::ranges::minmax(constant->ints());
    known = {low, high};
  }
  if (known) {
    for (const Expr &value : *known)
      if (!expect(value >= least && value <= greatest,
                  [&] { return fillIn(message, value, size); }))
        break;
    return {};
  }
  DenseMap<Value, Tensor> seen;
  Tensor valid = castsBehind(values, seen), wide = b.cast(values, b.ops().getI64Type()), holds;
  // Without values, none is at fault.
  Expr count = values.type().getNumElements();
  sym::Analyzer facts = count.constant() || b.facts().canProve(count <= 0)
                            ? b.facts()
                            : b.facts().assuming(count > 0);
  Bounds bounds = boundsOf(values, facts);
  if (!bounds.least || !facts.canProve(*bounds.least >= least))
    holds = wide >= least;
  if (!bounds.greatest || !facts.canProve(*bounds.greatest <= greatest))
    holds = both(holds, wide <= greatest);
  return both(valid, holds ? that(holds, wide, message, size) : Tensor());
}

Tensor Checks::indices(Tensor values, const Expr &size, int64_t axis) {
  return inRange(
      values, -size, size - 1, size,
      fmt::format("the index {{value}} must be in range for axis {}, of size {{size}}", axis));
}

Tensor Checks::lengths(Tensor values, const Expr &longest) {
  return inRange(values, 0, longest, longest,
                 "the sequence length {value} must be from 0 to {size}");
}

Tensor Checks::rotaryPositions(Tensor values, const Expr &rows) {
  return inRange(values, 0, rows - 1, rows,
                 "the position {value} must be one of the {size} in its rotary tables");
}

Tensor Checks::divisors(Tensor values, ArrayRef<Expr> shape) {
  constexpr StringLiteral kMessage = "integer division by zero: the divisor is {value}";
  if (sym::product(shape).is(0))
    return {};
  // Where an axis that the divisors are repeated along is empty, nothing is divided.
  Expr repeats = sym::product(shape.drop_back(values.rank()));
  for (auto [own, size] : llvm::zip(values.shape(), shape.take_back(values.rank())))
    repeats = own == size ? repeats : repeats * size;
  if (std::optional<Shape> known = folder.sizesOf(values)) {
    for (const Expr &value : *known)
      if (!expect(value.constant() ? ne(value, 0) : ne(value, 0) || eq(repeats, 0),
                  [&] { return fillIn(kMessage, value, 0); }))
        break;
    return {};
  }
  auto [least, greatest] = boundsOf(values, b.facts());
  if ((least && b.facts().canProve(*least > 0)) || (greatest && b.facts().canProve(*greatest < 0)))
    return {};
  Tensor holds = ~b.equal(values, 0);
  if (!b.facts().canProve(repeats > 0))
    holds = holds | b.equal(b.materialize(repeats, b.ops().getI64Type()), 0);
  return that(holds, values, kMessage);
}

bool Checks::mayBeNegative(Tensor values) {
  if (std::optional<Constant> known = knownElements(values, folder))
    return llvm::any_of(known->floats(), [](double x) { return x < 0; });
  std::optional<Expr> least = boundsOf(values, b.facts()).least;
  return !values.elementType().isUnsignedInteger() && !(least && b.facts().canProve(*least >= 0));
}

Tensor both(Tensor valid, Tensor alsoValid) {
  return valid && alsoValid ? valid & alsoValid : valid ? valid : alsoValid;
}

Tensor orElse(Tensor valid, Tensor x, const Operand &other) {
  return valid ? x.builder().select(valid, x, other) : x;
}

Tensor orPoison(Tensor valid, Tensor x, int64_t firstAxis) {
  if (!valid)
    return x;
  graph::Builder &b = x.builder();
  Shape shape(x.rank(), 1);
  llvm::copy(valid.shape(), shape.begin() + firstAxis);
  return b.select(b.reshape(valid, shape), x, b.scalar(x.isFloat() ? NAN : 0, x.elementType()));
}

} // namespace onnxc::importer
