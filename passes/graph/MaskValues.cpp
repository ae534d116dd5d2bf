#include "passes/graph/MaskValues.h"

#include "ir/graph/Weights.h"
#include "passes/graph/IndexMaps.h"
#include "passes/graph/Match.h"

#include <cmath>

using namespace mlir;

namespace onnxc {
using namespace graph;
using Scalar = MaskValues::Scalar;

static Scalar scalarOf(double number, Type element) {
  bool isExact = std::abs(number) < 0x1p53;
  if (isa<FloatType>(element) || element.isInteger(1))
    return Constant::ofFloats(element, {}, number).floatAt(0);
  return isExact ? Scalar(sym::Expr(static_cast<int64_t>(number))) : Scalar();
}

static std::optional<double> numberOf(const Scalar &scalar) {
  if (const auto *formula = std::get_if<sym::Expr>(&scalar))
    return formula->constant();
  const auto *number = std::get_if<double>(&scalar);
  return number ? std::optional(*number) : std::nullopt;
}

static SmallVector<std::pair<int64_t, double>> diagonalsOf(const Constant &matrix) {
  constexpr size_t kMaxBands = 3;
  int64_t rows = matrix.shape()[0], columns = matrix.shape()[1];
  // The first column from its end, and then the first row.
  std::vector<double> edge = matrix.sliced({rows - 1, 0}, {-1, 1}, {rows - 1, 1}).floats();
  llvm::append_range(edge, matrix.sliced({0, 0}, {1, 1}, {1, columns}).floats());
  SmallVector<std::pair<int64_t, double>> bands;
  for (auto [place, value] : llvm::enumerate(edge))
    if (bands.empty() || bands.back().second != value)
      bands.emplace_back(static_cast<int64_t>(place) - (rows - 1), value);
  for (int64_t row = 1; row < rows && bands.size() <= kMaxBands; ++row)
    if (ArrayRef<double>(matrix.sliced({row, 0}, {1, 1}, {1, columns}).floats()) !=
        ArrayRef(edge).slice(rows - 1 - row, columns))
      return {};
  return bands.size() <= kMaxBands ? bands : decltype(bands)();
}

Scalar MaskValues::evaluate(Value value, const Shape &index, const sym::Analyzer &facts) {
  constexpr int kMaxSteps = 256;
  known = &facts;
  stepsLeft = kMaxSteps;
  open.clear();
  return at(value, index);
}

Scalar MaskValues::decide(const sym::Cond &condition) {
  if (known->canProve(condition))
    return 1.0;
  if (known->canProve(!condition))
    return 0.0;
  open.push_back(condition);
  return {};
}

Scalar MaskValues::at(Value value, const Shape &index) {
  Operation *op = value.getDefiningOp();
  if (!op || --stepsLeft < 0)
    return {};
  if (std::optional<Constant> splat = splatOf(value))
    return scalarOf(splat->floatAt(0), splat->elementType());
  if (isa<IotaOp>(op))
    return index.front();
  if (auto sizes = dyn_cast<SizesOp>(op); sizes && sizes.getValues().size() == 1)
    return sizes.getValues().front();
  if (std::optional<Shape> source = indexIntoInput(op, index)) {
    for (sym::Expr &subscript : *source)
      subscript = known->simplify(subscript);
    return at(op->getOperand(0), *source);
  }
  if (auto constant = dyn_cast<ConstantOp>(op))
    return ofConstant(constant, index);
  auto elementwise = dyn_cast<ElementwiseOp>(op);
  return elementwise ? ofElementwise(elementwise, index) : Scalar();
}

Scalar MaskValues::ofConstant(ConstantOp op, const Shape &index) {
  Constant constant = op.getValue();
  SmallVector<int64_t> sizes;
  Shape subscripts;
  for (auto [size, subscript] : llvm::zip(constant.shape(), index)) {
    if (size == 1)
      continue;
    sizes.push_back(size);
    subscripts.push_back(subscript);
  }
  if (sizes.size() == 1 && constant.size() > 0 && constant.elementType().isSignlessInteger(64)) {
    std::vector<int64_t> values = constant.ints();
    auto skips = [](int64_t a, int64_t b) { return a == INT64_MAX || b != a + 1; };
    return std::ranges::adjacent_find(values, skips) == values.end()
               ? Scalar(subscripts[0] + values[0])
               : Scalar();
  }
  if (sizes.size() != 2 || constant.size() == 0 || isOpaque(constant))
    return {};
  auto [entry, isNew] = diagonals.try_emplace(op.getValueAttr());
  if (isNew)
    entry->second = diagonalsOf(untraced(constant).reshaped(sizes));
  if (!entry->second.empty())
    assume(constant, {Assumption::Kind::Unchanged});
  Scalar found;
  bool isDecided = true;
  for (auto [first, number] : entry->second) {
    std::optional<double> isReached = numberOf(decide(subscripts[1] - subscripts[0] >= first));
    isDecided &= isReached.has_value();
    if (isReached == 1)
      found = scalarOf(number, constant.elementType());
  }
  return isDecided ? found : Scalar();
}

Scalar MaskValues::ofElementwise(ElementwiseOp op, const Shape &index) {
  using enum ScalarFn;
  ScalarFn fn = op.getFn();
  Type element = op.getType().getElementType(), from = typeOf(op.getOperand(0)).getElementType();
  auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) { return at(input, index); });
  auto numbers = llvm::map_to_vector(inputs, numberOf);
  if (fn == Select)
    return numbers[0]               ? inputs[*numbers[0] != 0 ? 1 : 2]
           : inputs[1] == inputs[2] ? inputs[1]
                                    : Scalar();
  if (fn == Convert)
    return inputs[0];
  if (llvm::all_of(numbers, [](std::optional<double> number) { return number.has_value(); })) {
    auto operands = llvm::map_to_vector(llvm::zip(op.getInputs(), numbers), [](auto operand) {
      auto [input, number] = operand;
      return Constant::ofFloats(typeOf(input).getElementType(), {}, *number);
    });
    return scalarOf(Constant::elementwise(fn, element, operands).floatAt(0), element);
  }
  // One operand decides these.
  auto has = [&](double number) { return llvm::is_contained(numbers, number); };
  if (element.isInteger(1) && ((fn == And && has(0)) || (fn == Or && has(1))))
    return fn == Or ? 1.0 : 0.0;
  if ((fn == Add || fn == Min) && has(-HUGE_VAL))
    return -HUGE_VAL;

  const auto *a = std::get_if<sym::Expr>(&inputs.front()),
             *b = std::get_if<sym::Expr>(&inputs.back());
  if (!a || !b || !from.isSignlessInteger(64))
    return {};
  switch (fn) {
  case Add:
    return *a + *b;
  case Sub:
    return *a - *b;
  case Mul:
    return *a * *b;
  case Div:
    return known->canProve(*a >= 0 && *b > 0) ? Scalar(*a / *b) : Scalar();
  case Neg:
    return -*a;
  case Lt:
    return decide(*a < *b);
  case Le:
    return decide(*a <= *b);
  default:
    return {};
  }
}

} // namespace onnxc
