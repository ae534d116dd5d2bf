#include "ir/routine/RoutineOps.h"

#include "ir/graph/Builder.h"
#include "ir/kernel/Axes.h"

using namespace mlir;

#include "ir/routine/CellEnums.cpp.inc"
#include "ir/routine/RoutineOpsDialect.cpp.inc"
#define GET_OP_CLASSES
#include "ir/routine/RoutineOpsOps.cpp.inc"

namespace onnxc::routine {
using graph::typeOf;

void RoutineDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/routine/RoutineOpsOps.cpp.inc"
      >();
}

bool isRoutine(Operation *op) {
  return isa_and_present<ScanOp, SortOp, MergeOp, GroupOp, SuppressOp, FftOp, RecurrentOp>(op);
}

int64_t wordsOfEntry(Type element) { return element.getIntOrFloatBitWidth() == 64 ? 2 : 1; }

sym::Expr keptOf(const sym::Expr &length, int64_t span, int64_t keep) {
  return keep >= span ? length : length / span * keep + min(length % span, keep);
}

int64_t maxFftLength(Type element) { return element.isF64() ? 2048 : 4096; }

bool isSmooth(int64_t length) {
  for (int64_t radix : {2, 3, 5, 7, 11, 13})
    while (length > 0 && length % radix == 0)
      length /= radix;
  return length == 1;
}

bool fitsOneFft(int64_t length, Type element) {
  return length <= maxFftLength(element) && isSmooth(length);
}

int64_t gatesOf(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
int64_t statesOf(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }

static Type elementOf(Value value) { return typeOf(value).getElementType(); }

static LogicalResult verifyRank(Operation *op, ValueRange values, int64_t rank) {
  for (Value value : values)
    if (typeOf(value).getRank() != rank)
      return op->emitOpError("expects the rank ") << rank << ", not " << typeOf(value).getRank();
  return success();
}

/// As the graph's verifiers do, it refuses only sizes that plainly differ.
static LogicalResult verifyType(Operation *op, Value value, ArrayRef<sym::Expr> shape,
                                Type element) {
  auto mayBeEqual = [](const sym::Expr &a, const sym::Expr &b) {
    return (a - b).constant().value_or(0) == 0;
  };
  if (llvm::equal(typeOf(value).getShape(), shape, mayBeEqual) && elementOf(value) == element)
    return success();
  return op->emitOpError("expects ")
         << graph::toString(element) << graph::toString(shape) << ", not "
         << graph::toString(elementOf(value)) << graph::toString(typeOf(value).getShape());
}

/// The first operand's, or the narrow type that stands for it.
static Type storedTypeOf(Operation *op) {
  Type own = elementOf(op->getOperand(0)), result = elementOf(op->getResult(0));
  return own.isF32() && graph::isNarrowFloat(result) ? result : own;
}

LogicalResult ScanOp::verify() {
  if (failed(verifyRank(*this, getOperands(), 3)))
    return failure();
  graph::TensorType input = getInput().getType();
  if (input.getElementType().getIntOrFloatBitWidth() < 32 ||
      (getCombiner() != Combiner::Add && getCombiner() != Combiner::Mul))
    return emitOpError("adds or multiplies elements of 32 or 64 bits");
  if (getSpan().constant().value_or(1) < 1 ||
      (!getTotals() && (getSpan() - input.getDim(1)).constant().value_or(0) < 0))
    return emitOpError("needs a positive span, and totals if there are several");
  if (getTotals() &&
      failed(verifyType(*this, getTotals(),
                        {input.getDim(0), max(input.getDim(1) - 1, 0) / getSpan(), input.getDim(2)},
                        input.getElementType())))
    return failure();
  return verifyType(*this, getResult(), input.getShape(), storedTypeOf(*this));
}

template <typename Op>
static LogicalResult verifyEntries(Op op, const sym::Expr &words) {
  if (failed(verifyRank(op, op.getResult(), 3)))
    return failure();
  if (op.getKeep() < 1 || op.getKeep() > op.getSpan())
    return op.emitOpError("must keep from one entry to its whole span");
  graph::TensorType input = op.getInput().getType();
  sym::Expr entries = op.getType().getDim(1);
  if ((keptOf(input.getDim(1), op.getSpan(), op.getKeep()) - entries).constant().value_or(0) < 0)
    return op.emitOpError("gives more entries than it keeps");
  return verifyType(op, op.getResult(), {input.getDim(0), entries, words},
                    IntegerType::get(op.getContext(), 64));
}

LogicalResult SortOp::verify() {
  auto span = static_cast<int64_t>(getSpan()), keep = static_cast<int64_t>(getKeep());
  if (span < 2 || !llvm::isPowerOf2_64(span) ||
      span > (keep <= kMaxSelected ? kMaxSelectedSpan : kMaxSortedSpan))
    return emitOpError("needs a span that is a power of two, and fits in a block");
  return failure(failed(verifyRank(*this, getInput(), 2)) ||
                 failed(verifyEntries(*this, wordsOfEntry(elementOf(getInput())))));
}

LogicalResult MergeOp::verify() {
  if (failed(verifyRank(*this, getInput(), 3)))
    return failure();
  const sym::Expr &words = getInput().getType().getDim(2);
  if (!elementOf(getInput()).isSignlessInteger(64) || !(words.is(1) || words.is(2)))
    return emitOpError("takes entries of one or two i64");
  if (getRun() < 1 || getSpan() % getRun() != 0)
    return emitOpError("needs a span of whole runs");
  return verifyEntries(*this, words);
}

LogicalResult GroupOp::verify() {
  if (failed(verifyRank(*this, getKeys(), 2)) || failed(verifyRank(*this, getResult(), 1)))
    return failure();
  if (!elementOf(getKeys()).isSignlessInteger(64) || getRowsAttr().getInt() < 1)
    return emitOpError("needs keys of i64, and tiles that have rows");
  return verifyType(*this, getResult(), getType().getShape(), elementOf(getKeys()));
}

LogicalResult SuppressOp::verify() {
  if (failed(verifyRank(*this, {getCandidates(), getResult()}, 3)))
    return failure();
  ArrayRef<sym::Expr> shape = getCandidates().getType().getShape();
  Type number = IntegerType::get(getContext(), 64), real = elementOf(getBoxes());
  if (!isa<FloatType>(real))
    return emitOpError("needs boxes of floats");
  return failure(
      failed(verifyType(*this, getCandidates(), shape, number)) ||
      failed(verifyType(*this, getBoxes(), {shape[0], shape[2], 4}, real)) ||
      failed(verifyType(*this, getLimit(), {}, real)) ||
      failed(verifyType(*this, getResult(), {shape[0], shape[1], getType().getDim(2)}, number)));
}

LogicalResult FftOp::verify() {
  if (failed(verifyRank(*this, {getInput(), getResult()}, 3)))
    return failure();
  graph::TensorType input = getInput().getType();
  Type element = input.getElementType();
  if (!(element.isF32() || element.isF64()) || !(input.getDim(2).is(1) || input.getDim(2).is(2)))
    return emitOpError("takes real or complex numbers of f32 or f64");
  if (!fitsOneFft(input.getDim(1).constant().value_or(1), element) ||
      (input.getDim(1) - getType().getDim(1)).constant().value_or(0) < 0)
    return emitOpError("cannot make these bins of this length in one block");
  return verifyType(*this, getResult(), {input.getDim(0), getType().getDim(1), 2},
                    storedTypeOf(*this));
}

LogicalResult RecurrentOp::verify() {
  if (failed(verifyRank(*this, getInitial(), 4)) || failed(verifyRank(*this, getProjected(), 4)))
    return failure();
  ArrayRef<sym::Expr> shape = getInitial().getType().getShape();
  const sym::Expr &steps = getProjected().getType().getDim(0), &batch = shape[1],
                  &directions = shape[2], &hidden = shape[3];
  Type real = elementOf(getInitial());
  int64_t units = hidden.constant().value_or(0), states = statesOf(getCell());
  if (units < 1 || units > kMaxHidden || !(directions.is(1) || directions.is(2)) ||
      !isa<FloatType>(real))
    return emitOpError("needs one or two directions of 1 to ") << kMaxHidden << " floats";
  sym::Expr gates = hidden * gatesOf(getCell());
  return failure(
      failed(verifyType(*this, getProjected(), {steps, batch, directions, gates}, real)) ||
      failed(verifyType(*this, getWeights(), {directions, gates, hidden}, real)) ||
      failed(verifyType(*this, getBias(), {directions, hidden}, real)) ||
      failed(verifyType(*this, getInitial(), {states, batch, directions, hidden}, real)) ||
      (getLengths() &&
       failed(verifyType(*this, getLengths(), batch, IntegerType::get(getContext(), 64)))) ||
      failed(verifyType(*this, getResult(), {steps + states, batch, directions, hidden}, real)));
}

LogicalResult CallOp::verify() {
  if (!llvm::hasNItems(*getBody(), 2) || !isRoutine(getRoutine()) ||
      !llvm::equal(getRoutine()->getOperands(), getBody()->getArguments()))
    return emitOpError("needs a body of one routine, on its arguments");
  SmallVector<Value> tensors(getRoutine()->getOperands().drop_front());
  tensors.push_back(getRoutine()->getResult(0));
  auto holds = [](Value buffer, Value tensor) {
    auto type = dyn_cast<kernel::BufferType>(buffer.getType());
    return type && type.getElementType() == elementOf(tensor);
  };
  if (!llvm::equal(getBuffers(), tensors, holds) ||
      kernel::bufferTypeOf(getBuffers().back()).getAccess() != Access::Write ||
      getElement().getType() != kernel::scalarTypeOf(elementOf(getRoutine()->getOperand(0))))
    return emitOpError("needs an element, a buffer for each other operand, and one to write");
  return success();
}

} // namespace onnxc::routine
