#include "passes/fusion/Compose.h"

#include "ir/graph/Builder.h"
#include "passes/graph/Match.h"
#include "passes/graph/RmsNorms.h"
#include "passes/graph/SpareBatches.h"
#include "passes/layout/Strides.h"

using namespace mlir;

namespace onnxc::fusion {
namespace {
using namespace graph;

sym::Cond within(const sym::Expr &index, const sym::Expr &size) {
  return index >= 0 && index < size;
}

sym::Expr foldIntoRange(PadMode mode, const sym::Expr &index, const sym::Expr &size) {
  if (mode == PadMode::Edge)
    return min(max(index, 0), size - 1);
  if (mode == PadMode::Wrap)
    return index % size;
  sym::Expr period = max(size * 2 - 2, 1), folded = max(index, -index) % period;
  return min(folded, period - folded);
}

/// An element of `isPositions` in i64, as a formula.
std::optional<sym::Expr> positionAt(Value value, const Shape &index) {
  Operation *op = value.getDefiningOp();
  if (!typeOf(value).getElementType().isSignlessInteger(64))
    return std::nullopt;
  if (std::optional<Constant> splat = splatOf(value))
    return splat->intAt(0);
  if (isa<IotaOp>(op))
    return index.front();
  Value input = op->getOperand(0);
  if (std::optional<Shape> source = indexIntoInput(op, index))
    return positionAt(input, *source);
  if (!applies(op, {ScalarFn::Add, ScalarFn::Mul}))
    return std::nullopt;
  std::optional<sym::Expr> a = positionAt(input, index), b = positionAt(op->getOperand(1), index);
  if (!a || !b)
    return std::nullopt;
  return applies(op, {ScalarFn::Add}) ? *a + *b : *a * *b;
}

class Composer {
public:
  Composer(Element &element, const Estimates &estimates, function_ref<void(Element &)> need)
      : element(element), group(*element.group), index(element.index), mask(element.mask),
        estimates(estimates), need(need), evaluations(element.evaluations),
        isFactor(element.isFactor) {}

  void run(const std::optional<Shape> &row) {
    element.source = Element::Source::Computed;
    TypeSwitch<Operation *>(element.value.getDefiningOp())
        .Case<ConstantOp, SizesOp, IotaOp>([](auto) {})
        .Case<ElementwiseOp, CheckOp, PadOp, ConcatOp, GatherOp, PoolOp, MatmulOp, ConvOp,
              AttentionOp>([&](auto op) { visit(op); })
        .Case<BroadcastOp, ReshapeOp, TransposeOp, SliceOp>([&](auto op) { visitView(op); })
        .Case([&](ReduceOp op) { visit(op, row); })
        .Default([](Operation *) { llvm_unreachable("a primitive has no index map"); });
  }

private:
  Element &make(Value value, Shape at, const sym::Cond &where) {
    bool isSimplified = element.isSimplified && at == index && where == element.mask;
    Element &operand = group.add({.value = value,
                                  .index = std::move(at),
                                  .mask = where,
                                  .beforeBroadcast = element.beforeBroadcast,
                                  .evaluations = evaluations,
                                  .isFactor = isFactor,
                                  .isSimplified = isSimplified});
    need(operand);
    return operand;
  }

  Element &read(Value value, Shape at, const sym::Cond &where = {}) {
    return *element.operands.emplace_back(&make(value, std::move(at), mask && where));
  }

  Element &forward(Value value, Shape at, const sym::Cond &where = {}) {
    element.source = Element::Source::Same;
    return read(value, std::move(at), where);
  }

  sym::Expr loop(const sym::Expr &extent, Shape &loops) {
    evaluations *= static_cast<double>(estimates.of(extent));
    sym::Expr axis = group.addInnerAxis(extent);
    if (!axis.is(0))
      loops.push_back(axis);
    return axis;
  }
  sym::Expr loop(const sym::Expr &extent) { return loop(extent, element.loops); }

  /// An anchor checks its own bounds, so it need not know which points are left out later.
  void enterSum() {
    isFactor = true;
    if (group.anchor && index == group.baseIndex)
      mask = {};
  }

  void visit(ElementwiseOp op) {
    if (Value count = liveBatchesOf(op)) {
      Element &live = make(count, Shape(typeOf(count).getRank(), 0), {});
      live.evaluations = 1;
      element.conditions = {index[0] < group.addSubscript(live, op.getType().getDim(0) + 1)};
      forward(op.getOperand(1), index);
      return;
    }
    for (Value input : op.getInputs())
      read(input, index);
  }

  void visit(CheckOp op) {
    read(op.getHolds(), index);
    read(op.getValue(), index);
  }

  void visitView(Operation *op) {
    Element &source = forward(op->getOperand(0), *indexIntoInput(op, index));
    if (isa<BroadcastOp>(op))
      source.beforeBroadcast = index;
  }

  void visit(PadOp op) {
    Shape at;
    sym::Cond inside;
    for (auto [subscript, low, high, size] :
         llvm::zip(index, op.getLow(), op.getHigh(), typeOf(op.getInput()).getShape())) {
      at.push_back(subscript - low);
      if (low.is(0) && high.is(0))
        continue;
      if (op.getMode() == PadMode::Constant) {
        inside = inside && within(at.back(), size);
      } else {
        at.back() = foldIntoRange(op.getMode(), at.back(), size);
        inside = inside && size >= 1;
      }
    }
    element.conditions = {inside};
    read(op.getInput(), at, inside);
    read(op.getFill(), {}, !inside);
  }

  void visit(ConcatOp op) {
    Shape at = index;
    sym::Expr &position = at[op.getAxis()];
    group.numParts += op.getNumOperands();
    for (Value part : op.getInputs()) {
      const sym::Expr &size = typeOf(part).getShape()[op.getAxis()];
      element.conditions.push_back(position < size);
      read(part, at, within(position, size));
      position = position - size;
    }
  }

  /// A window's positions are a formula, which schedules can see through.
  sym::Expr subscriptFor(Value indices, const sym::Expr &size) {
    std::optional<sym::Expr> position =
        isPositions(indices.getDefiningOp()) ? positionAt(indices, index) : std::nullopt;
    if (position && group.simplify(within(*position, size), mask).isTrue())
      return *position;
    return group.addSubscript(make(indices, index, mask), size);
  }

  void visit(GatherOp op) {
    Shape at;
    sym::Cond hasElements;
    auto indices = op.getIndices().begin();
    for (auto [axis, size] : llvm::zip(op.getAxes(), typeOf(op.getInput()).getShape())) {
      at.push_back(axis >= 0 ? index[axis] : subscriptFor(*indices++, size));
      hasElements = hasElements && (axis >= 0 ? sym::Cond() : size >= 1);
    }
    forward(op.getInput(), at, hasElements);
  }

  void visit(ReduceOp op, const std::optional<Shape> &row) {
    Shape at = row.value_or(index), reduced;
    if (const auto &shared = group.sumLoopsAndIndex; shared && isSummedBy(op, group.anchor)) {
      element.loops = shared->first;
      at.back() = shared->second.front();
      evaluations = static_cast<double>(estimates.elements(op.getInput()));
      read(op.getInput(), at);
      return;
    }
    for (int64_t axis : layout::orderOf(op.getInput()))
      if (llvm::is_contained(op.getAxes(), axis))
        reduced.push_back(at[axis] = row ? at[axis] : loop(typeOf(op.getInput()).getDim(axis)));
    if (row) {
      sym::SymbolSet names = Group::axesIn(reduced);
      group.makeInner(names);
      for (const Group::Axis &axis : group.axes())
        if (names.contains(axis.symbol.name()))
          element.loops.push_back(axis.symbol);
    }
    evaluations = static_cast<double>(estimates.elements(op.getInput()));
    read(op.getInput(), at).beforeBroadcast.clear();
  }

  void visit(PoolOp op) {
    enterSum();
    Shape at = index;
    sym::Cond inside;
    for (int64_t axis : layout::orderOf(op.getInput())) {
      at[axis] = index[axis] * op.getStrides()[axis] - op.getLow()[axis] +
                 loop(op.getWindow()[axis]) * op.getDilations()[axis];
      inside = inside && within(at[axis], typeOf(op.getInput()).getDim(axis));
    }
    element.conditions = {inside};
    read(op.getInput(), at, inside);
  }

  void visit(MatmulOp op) {
    enterSum();
    const sym::Expr &depth = typeOf(op.getLhs()).getDim(-1);
    auto &shared = group.sumLoopsAndIndex;
    sym::Expr k;
    if (shared && group.points(Group::axesIn(shared->first)) == depth) {
      element.loops = shared->first;
      k = shared->second.front();
      evaluations *= static_cast<double>(estimates.of(depth));
    } else {
      k = loop(depth);
      shared = {element.loops, {k}};
    }
    Shape left = index, right = index;
    left.back() = right[right.size() - 2] = k;
    read(op.getLhs(), left);
    read(op.getRhs(), right);
  }

  void visit(ConvOp op) {
    enterSum();
    ConvGeometry conv = geometryOf(op);
    TensorType input = typeOf(op.getInput()), weight = typeOf(op.getWeight());
    Shape at = index, tap = index;
    sym::Cond inside, isTap;
    for (int64_t axis = 2; axis < input.getRank(); ++axis) {
      int64_t stride = conv.strides[axis - 2], dilation = conv.dilations[axis - 2];
      const sym::Expr &low = conv.low[axis - 2], &taps = weight.getDim(axis);
      if (!conv.transposed) {
        tap[axis] = loop(taps);
        at[axis] = index[axis] * stride + tap[axis] * dilation - low;
      } else if (dilation == 1) {
        // Only every stride-th tap meets an input.
        sym::Expr back = loop(ceilDiv(taps, stride));
        tap[axis] = (index[axis] + low) % stride + back * stride;
        at[axis] = (index[axis] + low) / stride - back;
        isTap = isTap && tap[axis] < taps;
      } else {
        tap[axis] = loop(taps);
        sym::Expr spread = index[axis] + low - tap[axis] * dilation;
        at[axis] = spread / stride;
        inside = inside && sym::eq(spread % stride, 0);
      }
      inside = inside && within(at[axis], input.getDim(axis));
    }

    sym::Expr inputs = conv.transposed ? weight.getDim(0) / conv.groups : weight.getDim(1);
    sym::Expr outputs = conv.transposed ? weight.getDim(1) : weight.getDim(0) / conv.groups;
    sym::Expr channel = loop(inputs);
    at[1] = conv.groups == 1 ? channel : index[1] / outputs * inputs + channel;
    tap[0] = conv.transposed ? at[1] : index[1];
    tap[1] = !conv.transposed ? channel : conv.groups == 1 ? index[1] : index[1] % outputs;
    read(op.getInput(), at, inside && isTap);
    read(op.getWeight(), tap, isTap);
  }

  void visit(AttentionOp op) {
    enterSum();
    TensorType query = typeOf(op.getQuery()), key = typeOf(op.getKey());
    const sym::Expr &batch = index[0], &head = index[1], &position = index[2];
    sym::Expr keyHead =
        key.getDim(1) == query.getDim(1) ? head : head / (query.getDim(1) / key.getDim(1));
    sym::Expr keyPosition = loop(key.getDim(2));
    sym::Expr feature = loop(key.getDim(3), element.scoreLoops);
    sym::Cond isHeld;
    if (op.getLengths())
      isHeld = keyPosition <
               group.addSubscript(make(op.getLengths(), {batch, 0, 0, 0}, mask), key.getDim(2) + 1);
    element.conditions = {scoringOf(op).sees(keyPosition - position) && isHeld};
    // The scores are shared by all features of the result.
    evaluations /= static_cast<double>(std::max<int64_t>(estimates.of(key.getDim(3)), 1));
    read(op.getQuery(), {batch, head, position, feature});
    read(op.getKey(), {batch, keyHead, keyPosition, feature}, isHeld);
    read(op.getValue(), {batch, keyHead, keyPosition, index[3]}, isHeld);
    for (Value perScore : op.getPerScore())
      read(perScore, {batch, head, position, keyPosition}).evaluations =
          static_cast<double>(estimates.elements(perScore));
    if (Value sink = op.getSink())
      read(sink, {batch, head, 0, 0}).evaluations = static_cast<double>(estimates.elements(sink));
  }

  Element &element;
  Group &group;
  const Shape index;
  sym::Cond mask;
  const Estimates &estimates;
  function_ref<void(Element &)> need;
  double evaluations;
  bool isFactor;
};

} // namespace

void compose(Element &element, const Estimates &estimates, function_ref<void(Element &)> need,
             const std::optional<Shape> &row) {
  Composer(element, estimates, need).run(row);
}

} // namespace onnxc::fusion
