// Composes and cancels reshapes, transposes, broadcasts, slices and concats, so that later passes
// meet one spelling of each. None of these ops is a copy yet, so a shared one is bypassed too.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

using Axes = SmallVector<int64_t>;

static Axes nonUnitAxes(ArrayRef<sym::Expr> shape) {
  Axes axes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (!size.is(1))
      axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

/// For a reshape that only adds and removes unit axes: `values`, which has one for each axis of
/// the reshape's input, with one for each axis of its result. Empty for any other reshape.
static std::optional<Shape> acrossUnitAxes(ReshapeOp op, ArrayRef<sym::Expr> values,
                                           const Rewriter &r) {
  ArrayRef<sym::Expr> from = typeOf(op.getInput()).getShape(), to = typeOf(op).getShape();
  Axes fromAxes = nonUnitAxes(from), toAxes = nonUnitAxes(to);
  if (fromAxes.size() != toAxes.size())
    return std::nullopt;
  Shape result(to.size(), 1);
  for (auto [source, target] : llvm::zip(fromAxes, toAxes)) {
    if (!r.equal(from[source], to[target]))
      return std::nullopt;
    result[target] = values[source];
  }
  return result;
}

static bool dropIdentity(Operation *op, Rewriter &r) {
  if (!isa<ReshapeOp, BroadcastOp, SliceOp, PadOp, ConcatOp, ReduceOp>(op))
    return false;
  Value input = op->getOperand(0);
  if (!r.equal(typeOf(input).getShape(), typeOf(op->getResult(0)).getShape()))
    return false;
  auto isZero = [&](const sym::Expr &amount) { return r.equal(amount, 0); };
  if (auto pad = dyn_cast<PadOp>(op); pad && !llvm::all_of(pad.getLow(), isZero))
    return false;
  if (auto slice = dyn_cast<SliceOp>(op); slice && !llvm::all_of(slice.getStarts(), isZero))
    return false;
  return r.replace(op, input);
}

static bool composeReshapes(ReshapeOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<ReshapeOp>();
  if (!inner)
    return false;
  graph::Builder &b = r.at(op, {inner});
  return r.replace(op, b.reshape(b.tensor(inner.getInput()), typeOf(op).getShape()));
}

static bool composeTransposes(TransposeOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<TransposeOp>();
  if (!inner)
    return false;
  graph::Builder &b = r.at(op, {inner});
  Axes perm = applyPermutation(inner.getPerm(), op.getPerm());
  return r.replace(op, b.transpose(b.tensor(inner.getInput()), perm));
}

static bool composeBroadcasts(BroadcastOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return false;
  graph::Builder &b = r.at(op, {inner});
  return r.replace(op, b.broadcast(b.tensor(inner.getInput()), typeOf(op).getShape()));
}

static bool composeSlices(SliceOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<SliceOp>();
  if (!inner)
    return false;
  Shape starts;
  Axes steps;
  for (auto [start, step, innerStart, innerStep] :
       llvm::zip(op.getStarts(), op.getSteps(), inner.getStarts(), inner.getSteps())) {
    starts.push_back(innerStart + start * innerStep);
    if (llvm::MulOverflow(step, innerStep, steps.emplace_back()))
      return false;
  }
  r.at(op, {inner});
  return r.replace(op, r.create<SliceOp>(op.getType(), inner.getInput(), starts, steps));
}

// A transpose that moves only unit axes leaves the elements in order.
static bool transposeToReshape(TransposeOp op, Rewriter &r) {
  Axes order;
  for (int64_t axis : nonUnitAxes(typeOf(op).getShape()))
    order.push_back(op.getPerm()[axis]);
  if (!llvm::is_sorted(order))
    return false;
  graph::Builder &b = r.at(op);
  return r.replace(op, b.reshape(b.tensor(op.getInput()), typeOf(op).getShape()));
}

// transpose(broadcast(x)) -> broadcast(transpose(x)): broadcasts go last, where users look for
// them.
static bool transposeBeforeBroadcast(TransposeOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return false;
  graph::Builder &b = r.at(op, {inner});
  Tensor small = b.transpose(b.tensor(inner.getInput()), op.getPerm());
  return r.replace(op, b.broadcast(small, typeOf(op).getShape()));
}

// Likewise for a reshape of a single value, or one that only adds and removes unit axes.
static bool reshapeBeforeBroadcast(ReshapeOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return false;
  graph::TensorType source = typeOf(inner.getInput());
  std::optional<Shape> shape = source.getNumElements().is(1)
                                   ? Shape(typeOf(op).getRank(), 1)
                                   : acrossUnitAxes(op, source.getShape(), r);
  if (!shape || !r.equal(sym::product(*shape), source.getNumElements()))
    return false;
  graph::Builder &b = r.at(op, {inner});
  Tensor small = b.reshape(b.tensor(inner.getInput()), *shape);
  return r.replace(op, b.broadcast(small, typeOf(op).getShape()));
}

// Likewise for a slice.
static bool sliceBeforeBroadcast(SliceOp op, Rewriter &r) {
  Value source = compactForm(op.getInput(), r);
  if (source == op.getInput())
    return false;
  Shape starts(op.getStarts()), shape(typeOf(op).getShape());
  for (auto [axis, size] : llvm::enumerate(typeOf(source).getShape())) {
    if (size.is(1)) {
      starts[axis] = 0;
      shape[axis] = 1;
    }
  }
  graph::Builder &b = r.at(op, {op.getInput().getDefiningOp()});
  auto type = graph::TensorType::get(shape, typeOf(op).getElementType());
  Value small = r.create<SliceOp>(type, source, starts, op.getSteps());
  return r.replace(op, b.broadcast(b.tensor(small), typeOf(op).getShape()));
}

namespace {
/// Non-unit axes of a reshape's input, and those of its result that hold the same elements.
struct AxisGroup {
  Axes from, to;
};
} // namespace

/// The smallest groups that can be proved.
static std::optional<SmallVector<AxisGroup>> groupAxes(ReshapeOp op, const Rewriter &r) {
  ArrayRef<sym::Expr> from = typeOf(op.getInput()).getShape(), to = typeOf(op).getShape();
  Axes allFrom = nonUnitAxes(from), allTo = nonUnitAxes(to);
  ArrayRef<int64_t> restFrom = allFrom, restTo = allTo;
  auto takeGroup = [&]() -> std::optional<AxisGroup> {
    sym::Expr fromSize = 1;
    for (size_t i = 0; i < restFrom.size(); ++i) {
      fromSize = fromSize * from[restFrom[i]];
      sym::Expr toSize = 1;
      for (size_t j = 0; j < restTo.size(); ++j) {
        toSize = toSize * to[restTo[j]];
        if (r.equal(fromSize, toSize))
          return AxisGroup{Axes(restFrom.take_front(i + 1)), Axes(restTo.take_front(j + 1))};
      }
    }
    return std::nullopt;
  };
  SmallVector<AxisGroup> groups;
  while (!restFrom.empty() || !restTo.empty()) {
    std::optional<AxisGroup> group = takeGroup();
    if (!group)
      return std::nullopt;
    restFrom = restFrom.drop_front(group->from.size());
    restTo = restTo.drop_front(group->to.size());
    groups.push_back(std::move(*group));
  }
  return groups;
}

// reshape(transpose(x)) -> transpose(reshape(x)), where one of the two then meets its own kind. The
// axes that the reshape merges must lie side by side in x.
static bool reshapeBeforeTranspose(ReshapeOp op, Rewriter &r) {
  auto inner = op.getInput().getDefiningOp<TransposeOp>();
  if (!inner ||
      !(inner.getInput().getDefiningOp<ReshapeOp>() || isa_and_present<TransposeOp>(soleUser(op))))
    return false;
  std::optional<SmallVector<AxisGroup>> groups = groupAxes(op, r);
  if (!groups)
    return false;
  ArrayRef<int64_t> perm = inner.getPerm();
  llvm::sort(*groups, [&](auto &a, auto &b) { return perm[a.from[0]] < perm[b.from[0]]; });

  ArrayRef<sym::Expr> shape = typeOf(op).getShape();
  Axes sourceOrder, resultOrder;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size.is(1))
      resultOrder.push_back(static_cast<int64_t>(axis));
  for (const AxisGroup &group : *groups) {
    for (int64_t axis : group.from)
      sourceOrder.push_back(perm[axis]);
    llvm::append_range(resultOrder, group.to);
  }
  if (!llvm::is_sorted(sourceOrder))
    return false;
  graph::Builder &b = r.at(op, {inner});
  Tensor reshaped = b.reshape(b.tensor(inner.getInput()), applyPermutation(shape, resultOrder));
  Axes back(resultOrder.size());
  for (auto [position, axis] : llvm::enumerate(resultOrder))
    back[axis] = static_cast<int64_t>(position);
  return r.replace(op, b.transpose(reshaped, back));
}

// A slice that lies within one part of a concat reads that part.
static bool sliceOfConcat(SliceOp op, Rewriter &r) {
  auto concat = op.getInput().getDefiningOp<ConcatOp>();
  if (!concat || op.getSteps()[concat.getAxis()] != 1)
    return false;
  auto axis = static_cast<int64_t>(concat.getAxis());
  Shape starts(op.getStarts());
  for (Value part : concat.getInputs()) {
    const sym::Expr &size = typeOf(part).getDim(axis);
    if (r.facts().canProve(starts[axis] >= 0 && starts[axis] + typeOf(op).getDim(axis) <= size)) {
      r.at(op, {concat});
      return r.replace(op, r.create<SliceOp>(op.getType(), part, starts, op.getSteps()));
    }
    starts[axis] = starts[axis] - size;
  }
  return false;
}

static bool dropEmptyParts(ConcatOp op, Rewriter &r) {
  auto axis = static_cast<int64_t>(op.getAxis());
  graph::Builder &b = r.at(op);
  SmallVector<Tensor> parts;
  for (Value part : op.getInputs())
    if (!typeOf(part).getDim(axis).is(0))
      parts.push_back(b.tensor(part));
  if (parts.empty() || parts.size() == op.getInputs().size())
    return false;
  return r.replace(op, b.concat(parts, axis));
}

// A gather at one constant position is a slice, which can be a view.
static bool gatherToSlice(GatherOp op, Rewriter &r) {
  std::optional<Constant> index =
      op.getIndices().size() == 1 ? splatOf(op.getIndices().front()) : std::nullopt;
  if (!index || index->elementType().isUnsignedInteger())
    return false;
  graph::TensorType input = typeOf(op.getInput()), result = typeOf(op);
  Shape sliced, spread(result.getRank(), 1), starts;
  Axes kept;
  for (auto [axis, source] : llvm::enumerate(op.getAxes())) {
    if (source >= 0) {
      kept.push_back(source);
      starts.push_back(0);
      sliced.push_back(spread[source] = result.getDim(source));
      continue;
    }
    const sym::Expr &size = input.getShape()[axis];
    int64_t position = index->intAt(0);
    starts.push_back(position < 0 ? size + position : sym::Expr(position));
    sliced.push_back(1);
    if (!r.facts().canProve(starts.back() >= 0 && starts.back() < size))
      return false;
  }
  if (std::ranges::adjacent_find(kept, std::greater_equal()) != kept.end())
    return false;
  graph::Builder &b = r.at(op);
  Value slice = r.create<SliceOp>(graph::TensorType::get(sliced, result.getElementType()),
                                  op.getInput(), starts, Axes(starts.size(), 1));
  return r.replace(op, b.broadcast(b.reshape(b.tensor(slice), spread), result.getShape()));
}

std::unique_ptr<Pass> createSimplifyIndexMapsPass() {
  return createRulesPass<dropIdentity, composeReshapes, composeTransposes, composeBroadcasts,
                         composeSlices, transposeToReshape, transposeBeforeBroadcast,
                         reshapeBeforeBroadcast, sliceBeforeBroadcast, reshapeBeforeTranspose,
                         sliceOfConcat, dropEmptyParts, gatherToSlice>(
      "simplify-index-maps", "Compose and cancel reshapes, transposes, broadcasts and slices");
}

} // namespace onnxc
