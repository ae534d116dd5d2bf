// The verifiers run after every pass, so they ask no analyzer: they refuse only sizes that plainly
// differ.
#include "ir/graph/Builder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc::graph {

static bool differ(const sym::Expr &a, const sym::Expr &b) {
  return a != b && (a - b).constant().has_value();
}

static LogicalResult verifyShape(Operation *op, Value value, ArrayRef<sym::Expr> expected) {
  ArrayRef<sym::Expr> shape = typeOf(value).getShape();
  if (llvm::equal(shape, expected, std::not_fn(differ)))
    return success();
  return op->emitOpError("expects the shape ") << toString(expected) << ", not " << toString(shape);
}

static LogicalResult verifyElement(Operation *op, ValueRange values, Type expected) {
  for (Value value : values)
    if (Type element = typeOf(value).getElementType(); element != expected)
      return op->emitOpError("expects elements of ") << expected << ", not " << element;
  return success();
}

/// The result has `shape`, and the element type of all the operands.
static LogicalResult verifyResult(Operation *op, ArrayRef<sym::Expr> shape) {
  Value result = op->getResult(0);
  return failure(failed(verifyElement(op, op->getOperands(), typeOf(result).getElementType())) ||
                 failed(verifyShape(op, result, shape)));
}

static LogicalResult verifyProduct(Operation *op, ArrayRef<sym::Expr> shape) {
  std::optional<Factors> codes = codesOf(op);
  if (!codes)
    return verifyResult(op, shape);
  for (Value operand : op->getOperands())
    if (Type element = typeOf(operand).getElementType();
        codes == Factors::Int8 ? !element.isInteger(8)
                               : codes != Factors::E4M3 || !element.isUnsignedInteger(8))
      return op->emitOpError("has no such codes in elements of ") << element;
  return failure(failed(verifyElement(op, op->getResult(0), sumTypeOf(*codes, op->getContext()))) ||
                 failed(verifyShape(op, op->getResult(0), shape)));
}

static LogicalResult verifyCounts(Operation *op, int64_t expected, ArrayRef<size_t> counts) {
  if (llvm::all_of(counts, [&](size_t count) { return static_cast<int64_t>(count) == expected; }))
    return success();
  return op->emitOpError("expects ") << expected << " axes throughout";
}

static bool allPositive(ArrayRef<int64_t> values) {
  return llvm::all_of(values, [](int64_t value) { return value > 0; });
}

LogicalResult ConstantOp::verify() {
  Constant value = getValue();
  if (getType() != TensorType::get(Shape(value.shape()), value.elementType()))
    return emitOpError("has another type than its value");
  return success();
}

LogicalResult SizesOp::verify() {
  if (!getType().getStaticShape() || !isa<IntegerType>(getType().getElementType()))
    return emitOpError("expects an integer result of static shape");
  if (!getType().getNumElements().is(static_cast<int64_t>(getValues().size())))
    return emitOpError("expects a value for each element");
  return success();
}

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1 || !getType().getElementType().isSignlessInteger(64))
    return emitOpError("expects a one-dimensional i64 result");
  return success();
}

LogicalResult ElementwiseOp::verify() {
  ValueRange inputs = getInputs();
  if (inputs.size() != arityOf(getFn()))
    return emitOpError("expects ") << arityOf(getFn()) << " operands";
  for (Value input : inputs)
    if (failed(verifyShape(*this, input, getType().getShape())))
      return failure();

  Type boolean = IntegerType::get(getContext(), 1);
  Type element = typeOf(inputs.back()).getElementType();
  switch (getFn()) {
  case ScalarFn::Cast:
    return success();
  case ScalarFn::Convert:
    if (!isa<FloatType>(element) || !isa<FloatType>(getType().getElementType()))
      return emitOpError("converts only between floats");
    return success();
  case ScalarFn::Saturate:
  case ScalarFn::ToE4M3:
  case ScalarFn::FromE4M3: {
    Type real = element, code = getType().getElementType();
    if (getFn() == ScalarFn::FromE4M3)
      std::swap(real, code);
    if ((!real.isF32() && !isNarrowFloat(real)) ||
        !(getFn() == ScalarFn::Saturate ? code.isInteger(8) : code.isUnsignedInteger(8)))
      return emitOpError("converts only between a float of at most 32 bits and a byte");
    return success();
  }
  case ScalarFn::RoundF16:
  case ScalarFn::RoundBF16:
  case ScalarFn::Fma:
    return emitOpError("has a function that exists only in kernels");
  case ScalarFn::Select:
    if (failed(verifyElement(*this, inputs.take_front(), boolean)))
      return failure();
    inputs = inputs.drop_front();
    break;
  default:
    break;
  }
  return failure(
      failed(verifyElement(*this, inputs, element)) ||
      failed(verifyElement(*this, getResult(), isPredicate(getFn()) ? boolean : element)));
}

LogicalResult CheckOp::verify() {
  Type element = typeOf(getValue()).getElementType();
  if (!element.isSignlessInteger(64) && !element.isF32() && !isNarrowFloat(element))
    return emitOpError("expects a value of i64, or a float of at most 32 bits");
  return failure(
      failed(verifyElement(*this, {getHolds(), getResult()}, IntegerType::get(getContext(), 1))) ||
      failed(verifyShape(*this, getHolds(), getType().getShape())) ||
      failed(verifyShape(*this, getValue(), getType().getShape())));
}

LogicalResult BroadcastOp::verify() {
  Shape shape(typeOf(getInput()).getShape());
  for (auto [from, to] : llvm::zip(shape, getType().getShape()))
    if (from.is(1) || !from.constant())
      from = to;
  return verifyResult(*this, shape);
}

LogicalResult ReshapeOp::verify() {
  if (differ(typeOf(getInput()).getNumElements(), getType().getNumElements()))
    return emitOpError("changes the number of elements");
  return verifyElement(*this, getInput(), getType().getElementType());
}

LogicalResult TransposeOp::verify() {
  TensorType input = typeOf(getInput());
  auto axes = llvm::to_vector(llvm::seq(input.getRank()));
  if (!std::ranges::is_permutation(getPerm(), axes))
    return emitOpError("expects a permutation of the input's axes");
  return verifyResult(*this, applyPermutation(input.getShape(), getPerm()));
}

LogicalResult SliceOp::verify() {
  if (failed(verifyCounts(*this, typeOf(getInput()).getRank(),
                          {getType().getShape().size(), getStarts().size(), getSteps().size()})))
    return failure();
  if (llvm::is_contained(getSteps(), 0))
    return emitOpError("has a step of 0");
  return verifyElement(*this, getInput(), getType().getElementType());
}

LogicalResult PadOp::verify() {
  TensorType input = typeOf(getInput());
  if (failed(verifyCounts(*this, input.getRank(), {getLow().size(), getHigh().size()})) ||
      failed(verifyShape(*this, getFill(), {})))
    return failure();
  Shape shape;
  for (auto [size, low, high] : llvm::zip(input.getShape(), getLow(), getHigh()))
    shape.push_back(low + size + high);
  return verifyResult(*this, shape);
}

LogicalResult ConcatOp::verify() {
  Shape shape(getType().getShape());
  if (getInputs().empty() || getAxis() >= shape.size())
    return emitOpError("expects an input, and one of its axes");
  sym::Expr total;
  for (Value input : getInputs()) {
    if (failed(verifyCounts(*this, getType().getRank(), typeOf(input).getShape().size())))
      return failure();
    shape[getAxis()] = typeOf(input).getShape()[getAxis()];
    total = total + shape[getAxis()];
    if (failed(verifyShape(*this, input, shape)))
      return failure();
  }
  shape[getAxis()] = total;
  return verifyResult(*this, shape);
}

LogicalResult GatherOp::verify() {
  if (failed(verifyCounts(*this, typeOf(getInput()).getRank(), getAxes().size())))
    return failure();
  if (llvm::any_of(getAxes(), [&](int64_t a) { return a < -1 || a >= getType().getRank(); }))
    return emitOpError("names an axis that the result lacks");
  if (llvm::count(getAxes(), -1) != std::ssize(getIndices()))
    return emitOpError("expects an index tensor for each -1");
  for (Value index : getIndices()) {
    if (!isa<IntegerType>(typeOf(index).getElementType()))
      return emitOpError("expects integer indices");
    if (failed(verifyShape(*this, index, getType().getShape())))
      return failure();
  }
  return verifyElement(*this, getInput(), getType().getElementType());
}

LogicalResult ScatterOp::verify() {
  Type element = getType().getElementType();
  if (getCombiner() && byteWidth(element) < 4)
    return emitOpError("expects elements of 32 or 64 bits");
  return failure(failed(verifyElement(*this, {getInput(), getUpdates()}, element)) ||
                 failed(verifyElement(*this, getOffsets(), IntegerType::get(getContext(), 64))) ||
                 failed(verifyShape(*this, getOffsets(), typeOf(getUpdates()).getShape())) ||
                 failed(verifyShape(*this, getInput(), getType().getShape())));
}

LogicalResult ReduceOp::verify() {
  Shape shape(typeOf(getInput()).getShape());
  int64_t previous = -1;
  for (int64_t axis : getAxes()) {
    if (axis <= previous || axis >= std::ssize(shape))
      return emitOpError("expects ascending axes of the input");
    shape[axis] = 1;
    previous = axis;
  }
  return verifyResult(*this, shape);
}

LogicalResult PoolOp::verify() {
  if (failed(verifyCounts(*this, typeOf(getInput()).getRank(),
                          {getType().getShape().size(), getWindow().size(), getStrides().size(),
                           getDilations().size(), getLow().size()})))
    return failure();
  if (!allPositive(getWindow()) || !allPositive(getStrides()) || !allPositive(getDilations()))
    return emitOpError("expects a positive window, strides and dilations");
  return verifyElement(*this, getInput(), getType().getElementType());
}

LogicalResult MatmulOp::verify() {
  TensorType lhs = typeOf(getLhs());
  TensorType rhs = typeOf(getRhs());
  if (lhs.getRank() < 2 || rhs.getRank() != lhs.getRank())
    return emitOpError("expects operands of one rank, 2 or more");
  Shape shape(lhs.getShape());
  shape.back() = rhs.getDim(-1);
  Shape rhsShape = shape;
  rhsShape[lhs.getRank() - 2] = lhs.getDim(-1);
  return failure(failed(verifyShape(*this, getRhs(), rhsShape)) ||
                 failed(verifyProduct(*this, shape)));
}

LogicalResult ConvOp::verify() {
  TensorType input = typeOf(getInput());
  TensorType weight = typeOf(getWeight());
  if (input.getRank() < 3 || weight.getRank() != input.getRank())
    return emitOpError("expects an input and a weight of one rank, 3 or more");
  if (failed(verifyCounts(
          *this, input.getRank() - 2,
          {getStrides().size(), getDilations().size(), getLow().size(), getHigh().size()})))
    return failure();
  ConvGeometry geometry = geometryOf(*this);
  if (!allPositive(getStrides()) || !allPositive(getDilations()) || geometry.groups < 1)
    return emitOpError("expects positive strides, dilations and groups");
  sym::Expr channels = getTransposed() ? weight.getDim(0) : weight.getDim(1) * geometry.groups;
  if (differ(input.getDim(1), channels))
    return emitOpError("has a weight for ") << channels.str() << " input channels";
  return verifyProduct(*this, geometry.resultShape(input.getShape(), weight.getShape()));
}

LogicalResult AttentionOp::verify() {
  for (Value operand : getOperands())
    if (failed(verifyCounts(*this, 4, typeOf(operand).getShape().size())))
      return failure();
  ArrayRef<sym::Expr> query = typeOf(getQuery()).getShape();
  ArrayRef<sym::Expr> value = typeOf(getValue()).getShape();
  Type element = getType().getElementType();
  for (Value perScore : getPerScore())
    if (failed(verifyShape(*this, perScore, {query[0], query[1], query[2], value[2]})))
      return failure();
  if (getSink() && failed(verifyShape(*this, getSink(), {query[0], query[1], 1, 1})))
    return failure();
  if (std::optional<llvm::APFloat> cap = getCap(); cap && !(cap->convertToFloat() > 0))
    return emitOpError("needs a cap above 0");
  if (getLengths() &&
      (failed(verifyShape(*this, getLengths(), {query[0], 1, 1, 1})) ||
       failed(verifyElement(*this, getLengths(), IntegerType::get(getContext(), 64)))))
    return failure();
  if (getMask() && (!getBias() || !typeOf(getMask()).getElementType().isInteger(1)))
    return emitOpError("needs a mask of i1, and a bias with it");
  return failure(failed(verifyShape(*this, getKey(), {query[0], value[1], value[2], query[3]})) ||
                 failed(verifyElement(*this, getOperands().take_front(3), element)) ||
                 failed(verifyShape(*this, getResult(), {value[0], query[1], query[2], value[3]})));
}

} // namespace onnxc::graph
