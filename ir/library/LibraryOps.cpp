#include "ir/library/LibraryOps.h"

using namespace mlir;
using namespace onnxc;
using namespace onnxc::library;
using graph::Tensor;
using graph::typeOf;

#include "ir/library/LibraryOpsDialect.cpp.inc"
#include "ir/library/LibraryOpsInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "ir/library/LibraryOpsOps.cpp.inc"

void LibraryDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/library/LibraryOpsOps.cpp.inc"
      >();
}

sym::Cond library::sizeGuard(LibraryCall call) {
  sym::Cond guard;
  for (Value tensor : llvm::concat<Value>(call->getOperands(), ValueRange(call->getResults()))) {
    sym::Expr elements = typeOf(tensor).getNumElements();
    guard = guard && elements >= 1 && elements <= INT32_MAX;
  }
  return guard;
}

static LogicalResult verifyOneFloatType(Operation *op) {
  Type element = typeOf(op->getResult(0)).getElementType();
  auto agrees = [&](Value operand) { return typeOf(operand).getElementType() == element; };
  if (!isa<FloatType>(element) || !llvm::all_of(op->getOperands(), agrees))
    return op->emitOpError("needs operands and a result of one floating-point type");
  return success();
}

static LogicalResult verifyRanks(Operation *op, ValueRange operands, int64_t least) {
  int64_t rank = typeOf(op->getResult(0)).getRank();
  auto agrees = [&](Value operand) { return typeOf(operand).getRank() == rank; };
  if (rank < least || !llvm::all_of(operands, agrees))
    return op->emitOpError("needs operands and a result of one rank, at least ") << least;
  return success();
}

template <typename Op>
static LogicalResult verifyEpilogue(Op op) {
  if (op.getBias() && typeOf(op.getBias()).getRank() != 1)
    return op.emitOpError("needs a bias of rank 1");
  if (op.getResidual() && typeOf(op.getResidual()).getRank() != typeOf(op).getRank())
    return op.emitOpError("needs a residual of the result's shape");
  return verifyOneFloatType(op);
}

static Tensor activate(Tensor x, Activation activation) {
  graph::Builder &b = x.builder();
  switch (activation) {
  case Activation::None:
    return x;
  case Activation::Relu:
    return b.max(x, 0.0);
  case Activation::GeluTanh: {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    constexpr double kLinear = 1.5957691216057308, kCubic = kLinear * 0.044715;
    return x * b.sigmoid(x * (x * x * kCubic + kLinear));
  }
  }
  llvm_unreachable("unknown activation");
}

template <typename Op>
static Tensor expandEpilogue(Op op, Tensor y, int64_t biasAxis) {
  graph::Builder &b = y.builder();
  if (op.getResidual())
    y = y + b.tensor(op.getResidual());
  if (op.getBias()) {
    graph::Shape shape(y.rank(), 1);
    shape[biasAxis] = y.dim(biasAxis);
    y = y + b.reshape(b.tensor(op.getBias()), shape);
  }
  return activate(y, op.getActivation());
}

StringRef ConvOp::getKind() { return "cudnn.conv"; }

graph::ConvGeometry ConvOp::getGeometry() {
  return {.strides = llvm::to_vector(getStrides()),
          .dilations = llvm::to_vector(getDilations()),
          .low = graph::Shape(getLow()),
          .high = graph::Shape(getHigh()),
          .groups = static_cast<int64_t>(getGroups()),
          .transposed = getTransposed()};
}

Value ConvOp::expand(graph::Builder &b) {
  Tensor y = b.conv(b.tensor(getInput()), b.tensor(getWeight()), getGeometry());
  return expandEpilogue(*this, y, /*biasAxis=*/1);
}

LogicalResult ConvOp::verify() {
  if (failed(verifyRanks(*this, {getInput(), getWeight()}, 3)))
    return failure();
  size_t spatial = typeOf(getInput()).getRank() - 2;
  if (!llvm::all_equal(
          {spatial, getStrides().size(), getDilations().size(), getLow().size(), getHigh().size()}))
    return emitOpError("needs a stride, a dilation and two pads for each spatial axis");
  return verifyEpilogue(*this);
}

StringRef MatmulOp::getKind() { return "cublas.matmul"; }

Value MatmulOp::expand(graph::Builder &b) {
  Tensor y = b.matmul(b.tensor(getLhs()), b.tensor(getRhs()));
  return expandEpilogue(*this, y, /*biasAxis=*/y.rank() - 1);
}

LogicalResult MatmulOp::verify() {
  if (failed(verifyRanks(*this, {getLhs(), getRhs()}, 2)))
    return failure();
  return verifyEpilogue(*this);
}

StringRef AttentionOp::getKind() { return "cudnn.attention"; }

Value AttentionOp::expand(graph::Builder &b) {
  return b.attention(b.tensor(getQuery()), b.tensor(getKey()), b.tensor(getValue()),
                     {getScale().convertToFloat(), getBias(), nullptr, getNanIsZero()});
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyRanks(*this, getOperands(), 4)))
    return failure();
  return verifyOneFloatType(*this);
}
