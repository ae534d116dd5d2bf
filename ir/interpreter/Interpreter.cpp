// The interpreter's dispatch, its sources and its index maps.
#include "ir/interpreter/Interpreter.h"

#include "ir/graph/Builder.h"
#include "ir/graph/constant/Storage.h"
#include "ir/interpreter/Evaluation.h"
#include "ir/routine/RoutineOps.h"

#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace onnxc::graph {

Index Evaluation::numbers(ArrayRef<sym::Expr> exprs) const {
  Index values;
  for (const sym::Expr &expr : exprs) {
    std::optional<int64_t> value = expr.evaluate(sizes);
    if (!value)
      throw InvalidOperands(fmt::format("the size {} has no value", expr));
    values.push_back(*value);
  }
  return values;
}

/// The view that reads these positions, if there is one.
static std::optional<Derivation> asView(const Constant &source, Constant::Dims shape,
                                        ArrayRef<int64_t> positions) {
  SmallVector<Stride> axes;
  int64_t inner = std::ssize(positions);
  for (int64_t size : shape)
    if (inner /= size; size > 1)
      axes.push_back({size, positions[inner] - positions[0]});
  Derivation view{Derivation::Op::Strided, {source}, {positions[0]}};
  for (auto [index, position] : llvm::enumerate(positions))
    if (numeric::locate(positions[0], axes, static_cast<int64_t>(index)) != position)
      return std::nullopt;
  for (const Stride &axis : axes)
    view.numbers.append({axis.size, axis.step});
  return view;
}

static Derivation asRuns(const Constant &source, ArrayRef<int64_t> positions) {
  std::vector<int64_t> runs;
  for (int64_t position : positions) {
    if (runs.empty() || runs.end()[-2] + runs.back() != position)
      runs.insert(runs.end(), {position, 0});
    ++runs.back();
  }
  Type i32 = IntegerType::get(source.elementType().getContext(), 32);
  return {Derivation::Op::Picked, {source, Constant::ofInts(i32, {std::ssize(runs)}, runs)}};
}

/// Each element of the result is the one of `source` at the position that `where` gives its index.
static Constant pick(const Constant &source, Constant::Dims shape,
                     function_ref<int64_t(Constant::Dims)> where) {
  int64_t width = byteWidth(source.elementType());
  std::vector<int64_t> positions;
  forEachIndex(shape, [&](Constant::Dims index) { positions.push_back(where(index)); });
  std::vector<std::byte> bytes(positions.size() * width);
  ConstantReader reader;
  // One element of a pending constant costs more than this many in a row.
  constexpr int64_t kElementsForOne = 16;
  std::vector<std::byte> scratch;
  const std::byte *all = source.size() <= kElementsForOne * std::ssize(positions)
                             ? reader.view(source, 0, source.size(), scratch)
                             : nullptr;
  for (auto [index, position] : llvm::enumerate(positions))
    if (all)
      std::copy_n(all + position * width, width, &bytes[index * width]);
    else
      reader.fill(Constant::Storage::of(source), position, 1, &bytes[index * width]);
  Constant picked = Constant::ofBytes(source.elementType(), shape, std::move(bytes));
  if (positions.empty() || !Constant::Storage::of(source).trace)
    return picked;
  std::optional<Derivation> view = asView(source, shape, positions);
  if (!view && source.size() > INT32_MAX) {
    assume(source, {Assumption::Kind::Unchanged});
    return picked;
  }
  return Constant::Storage::derived(picked, view ? *view : asRuns(source, positions));
}

static Constant evaluateOp(ConstantOp op, const Evaluation &) { return op.getValue(); }

static Constant evaluateOp(SizesOp op, const Evaluation &run) {
  return Constant::ofInts(op.getType().getElementType(), run.shape, run.numbers(op.getValues()));
}

static Constant evaluateOp(IotaOp op, const Evaluation &run) {
  return Constant::ofInts(op.getType().getElementType(), run.shape,
                          llvm::to_vector(llvm::seq(run.shape[0])));
}

static Constant evaluateOp(ElementwiseOp op, const Evaluation &run) {
  return Constant::elementwise(op.getFn(), op.getType().getElementType(), run.operands);
}

static Constant evaluateOp(CheckOp op, const Evaluation &run) {
  if (llvm::is_contained(run.operands[0].ints(), 0))
    throw InvalidOperands(op.getMessage().str());
  return run.operands[0];
}

static Constant evaluateOp(BroadcastOp, const Evaluation &run) {
  return run.operands[0].broadcast(run.shape);
}

static Constant evaluateOp(ReshapeOp, const Evaluation &run) {
  return run.operands[0].reshaped(run.shape);
}

static Constant evaluateOp(TransposeOp op, const Evaluation &run) {
  return run.operands[0].transposed(op.getPerm());
}

static Constant evaluateOp(SliceOp op, const Evaluation &run) {
  return run.operands[0].sliced(run.numbers(op.getStarts()), op.getSteps(), run.shape);
}

static Constant evaluateOp(ConcatOp op, const Evaluation &run) {
  return Constant::concat(run.operands, static_cast<int64_t>(op.getAxis()));
}

static Constant padWithFill(Constant x, const Constant &fill, Constant::Dims low,
                            Constant::Dims shape) {
  Index ones(shape.size(), 1);
  for (int64_t axis : llvm::seq(std::ssize(shape))) {
    int64_t first = std::clamp<int64_t>(low[axis], 0, shape[axis]);
    int64_t end = std::clamp<int64_t>(low[axis] + x.shape()[axis], first, shape[axis]);
    auto withSize = [&](int64_t size) {
      Index part(x.shape());
      part[axis] = size;
      return part;
    };
    Index starts(shape.size(), 0);
    starts[axis] = first - low[axis];
    x = Constant::concat({fill.reshaped(ones).broadcast(withSize(first)),
                          x.sliced(starts, ones, withSize(end - first)),
                          fill.reshaped(ones).broadcast(withSize(shape[axis] - end))},
                         axis);
  }
  return x;
}

static int64_t foldIntoBounds(int64_t at, int64_t size, PadMode mode) {
  if (mode == PadMode::Edge || size == 1)
    return std::clamp<int64_t>(at, 0, size - 1);
  if (mode == PadMode::Wrap)
    return llvm::mod(at, size);
  return size - 1 - std::abs(llvm::mod(at, 2 * (size - 1)) - (size - 1));
}

static Constant evaluateOp(PadOp op, const Evaluation &run) {
  const Constant &x = run.operands[0];
  Index low = run.numbers(op.getLow());
  if (op.getMode() == PadMode::Constant)
    return padWithFill(x, run.operands[1], low, run.shape);
  return pick(x, run.shape, [&](Constant::Dims index) {
    return positionOf(x.shape(), [&](size_t axis) {
      return foldIntoBounds(index[axis] - low[axis], x.shape()[axis], op.getMode());
    });
  });
}

static Constant evaluateOp(GatherOp op, const Evaluation &run) {
  const Constant &x = run.operands[0];
  auto indices = llvm::map_to_vector(run.operands.drop_front(), std::mem_fn(&Constant::ints));
  ArrayRef<int64_t> axes = op.getAxes();
  int64_t position = -1;
  return pick(x, run.shape, [&](Constant::Dims index) {
    ++position;
    const std::vector<int64_t> *next = indices.data();
    return positionOf(x.shape(), [&](size_t axis) {
      if (axes[axis] >= 0)
        return index[axes[axis]];
      int64_t at = (*next++)[position];
      int64_t size = x.shape()[axis];
      return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size - 1);
    });
  });
}

static Constant evaluateOp(ScatterOp op, const Evaluation &run) {
  auto combineAll = [&](auto values, const auto &updates) {
    for (auto [offset, update] : llvm::zip_equal(run.operands[1].ints(), updates)) {
      if (offset < 0 || offset >= std::ssize(values))
        continue;
      auto &old = values[offset];
      if (!op.getCombiner()) {
        old = update;
      } else if constexpr (std::is_integral_v<std::remove_cvref_t<decltype(old)>>) {
        bool isSigned = !op.getType().getElementType().isUnsignedInteger();
        APSInt a(APInt(64, old), !isSigned), b(APInt(64, update), !isSigned);
        old = std::array{a + b, a * b, std::max(a, b),
                         std::min(a, b)}[static_cast<size_t>(*op.getCombiner())]
                  .getSExtValue();
      } else {
        old = std::isnan(update)
                  ? update
                  : std::array{old + update, old * update, std::max(old, update),
                               std::min(old, update)}[static_cast<size_t>(*op.getCombiner())];
      }
    }
    return values;
  };
  Type element = op.getType().getElementType();
  const Constant &x = run.operands[0], &updates = run.operands[2];
  return isa<FloatType>(element)
             ? Constant::ofFloats(element, run.shape, combineAll(x.floats(), updates.floats()))
             : Constant::ofInts(element, run.shape, combineAll(x.ints(), updates.ints()));
}

Constant evaluate(Operation *op, ArrayRef<Constant> operands, const sym::Valuation &sizes) {
  Evaluation run{operands, sizes};
  run.shape = run.numbers(typeOf(op->getResult(0)).getShape());
  if (routine::isRoutine(op))
    return routine::evaluate(op, operands, run.shape);
  return TypeSwitch<Operation *, Constant>(op)
      .Case<ConstantOp, SizesOp, IotaOp, ElementwiseOp, CheckOp, BroadcastOp, ReshapeOp,
            TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp, ScatterOp, ReduceOp, PoolOp, MatmulOp,
            ConvOp, AttentionOp>([&](auto typed) { return evaluateOp(typed, run); })
      .Default([](Operation *other) -> Constant {
        throw InvalidOperands(other->getName().getStringRef().str() + " is no graph primitive");
      });
}

static double countOf(Value value) {
  return static_cast<double>(typeOf(value).getNumElements().constant().value_or(INT64_MAX));
}

static double sizeOf(Value value, int64_t axis) {
  return static_cast<double>(typeOf(value).getDim(axis).constant().value_or(INT64_MAX));
}

double workOf(Operation *op) {
  if (routine::isRoutine(op))
    return routine::workOf(op);
  auto pad = dyn_cast<PadOp>(op);
  if (isa<ConstantOp, ElementwiseOp, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op) ||
      (pad && pad.getMode() == PadMode::Constant))
    return 0;
  double work = countOf(op->getResult(0));
  if (auto pool = dyn_cast<PoolOp>(op))
    for (int64_t size : pool.getWindow())
      work *= static_cast<double>(size);
  else if (auto matmul = dyn_cast<MatmulOp>(op))
    work *= std::max(sizeOf(matmul.getLhs(), -1), 1.0);
  else if (auto conv = dyn_cast<ConvOp>(op))
    work *= std::max(countOf(conv.getWeight()) / std::max(sizeOf(conv, 1), 1.0), 1.0);
  else if (auto attention = dyn_cast<AttentionOp>(op))
    work *= std::max(sizeOf(attention.getKey(), 2) * sizeOf(attention.getKey(), 3), 1.0);
  // All but a gather read their operands whole.
  for (Value operand : op->getOperands().drop_front(isa<GatherOp>(op) ? 1 : 0))
    work = std::max(work, countOf(operand));
  return work;
}

static sym::Valuation bindSizes(func::FuncOp function, ArrayRef<Constant> inputs) {
  sym::Valuation sizes;
  for (auto [argument, input] : llvm::zip_equal(function.getArguments(), inputs))
    for (auto [size, number] : llvm::zip(typeOf(argument).getShape(), input.shape()))
      if (size.kind() == sym::Expr::Kind::Symbol)
        sizes.emplace(size.name(), number);
  Evaluation run{inputs, sizes};
  for (auto [argument, input] : llvm::zip_equal(function.getArguments(), inputs))
    if (TensorType type = typeOf(argument); type.getElementType() != input.elementType() ||
                                            !input.shape().equals(run.numbers(type.getShape())))
      throw InvalidOperands(fmt::format("input {} must be {}{}", argument.getArgNumber(),
                                        toString(type.getElementType()),
                                        toString(type.getShape())));
  Sizes known = Sizes::of(function);
  for (const auto &[symbol, value] : known.definitions)
    sizes[symbol] = run.numbers(value)[0];
  for (const auto &[condition, message] : known.requirements)
    if (!condition.evaluate(sizes).value_or(false))
      throw InvalidOperands(message);
  return sizes;
}

std::vector<Constant> interpret(func::FuncOp function, ArrayRef<Constant> inputs) {
  if (inputs.size() != function.getNumArguments())
    throw InvalidOperands(fmt::format("the function takes {} inputs", function.getNumArguments()));
  sym::Valuation sizes = bindSizes(function, inputs);
  DenseMap<Value, Constant> values;
  for (auto [argument, input] : llvm::zip_equal(function.getArguments(), inputs))
    values[argument] = input;
  auto operandsOf = [&](Operation &op) {
    std::vector<Constant> operands;
    for (Value operand : op.getOperands())
      operands.push_back(values.at(operand));
    return operands;
  };
  for (Operation &op : function.front().without_terminator())
    values[op.getResult(0)] = evaluate(&op, operandsOf(op), sizes);
  return operandsOf(function.front().back());
}

} // namespace onnxc::graph
