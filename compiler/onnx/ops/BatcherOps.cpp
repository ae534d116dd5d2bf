// How each op is built again for a batch of siblings.
#include "compiler/onnx/ops/Batcher.h"

#include <cmath>

using namespace mlir;

namespace onnxc::importer {
using namespace graph;
using routine::MergeOp;
using routine::ScanOp;
using routine::SortOp;
using routine::SuppressOp;

namespace {

/// Whether each sibling's elements have the same row-major offsets in its room as by themselves.
bool keepsOffsets(ArrayRef<Value> values) {
  int64_t first = 0;
  while (first < typeOf(values[0]).getRank() && !Batcher::isRagged(values, first) &&
         typeOf(values[0]).getDim(first).is(1))
    ++first;
  return !Batcher::isRaggedFrom(values, first + 1);
}

Batcher::Values operandsOf(ArrayRef<Value> values, unsigned number) {
  return llvm::map_to_vector(
      values, [&](Value value) { return value.getDefiningOp()->getOperand(number); });
}

template <typename Op, typename Get>
Batcher::Sizes collect(ArrayRef<Value> values, Get get) {
  return llvm::map_to_vector(values,
                             [&](Value value) -> Expr { return get(value.getDefiningOp<Op>()); });
}

Ints shifted(ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [](int64_t axis) { return axis < 0 ? axis : axis + 1; });
}

} // namespace

Tensor Batcher::rebuild(const Values &values, ArrayRef<Expr> room) {
  Operation *first = values[0].getDefiningOp();
  SmallVector<Location> nodes;
  for (Value value : values) {
    Operation *op = value.getDefiningOp();
    expect(op && op->getName() == first->getName() &&
           op->getNumOperands() == first->getNumOperands());
    // These have sizes in their attributes, or are made anew.
    expect(isa<SizesOp, SliceOp, ScanOp, SortOp, MergeOp>(op) ||
           op->getAttrDictionary() == first->getAttrDictionary());
    nodes.push_back(op->getLoc());
  }
  // The operands go first, so that each op gets the names of its own nodes.
  if (!isa<MergeOp, ScanOp, MatmulOp, ConvOp, AttentionOp, PoolOp, CheckOp>(first))
    for (unsigned number : llvm::seq(first->getNumOperands()))
      batch(operandsOf(values, number));
  b.setLocation(b.ops().getFusedLoc(nodes));
  auto operand = [&](unsigned number) { return batch(operandsOf(values, number)); };
  return TypeSwitch<Operation *, Tensor>(first)
      .Case([&](ConstantOp) { return b.broadcast(b.tensor(values[0]), room); })
      .Case([&](IotaOp) { return b.broadcast(b.iota(room[1]), room); })
      .Case([&](TransposeOp op) {
        Ints perm = shifted(op.getPerm());
        perm.insert(perm.begin(), 0);
        return b.transpose(operand(0), perm);
      })
      .Case([&](ConcatOp op) {
        auto axis = static_cast<int64_t>(op.getAxis());
        Tensors parts;
        for (unsigned number : llvm::seq(op->getNumOperands())) {
          expect(!isRagged(operandsOf(values, number), axis));
          Shape own(room);
          own[axis + 1] = typeOf(op->getOperand(number)).getDim(axis);
          parts.push_back(fit(operand(number), own));
        }
        return b.concat(parts, axis + 1);
      })
      .Case<SizesOp, ElementwiseOp, BroadcastOp, ReshapeOp, SliceOp, GatherOp, ReduceOp, ScatterOp,
            ScanOp, SuppressOp>([&](auto op) { return rebuild(op, values, room); })
      .Case<SortOp, MergeOp>([&](auto) { return rebuildSort(values, room); })
      .Default([](Operation *) -> Tensor { throw Unlike(); });
}

Tensor Batcher::rebuild(SizesOp op, const Values &values, ArrayRef<Expr> room) {
  expect(!op.getValues().empty());
  Tensors columns;
  for (size_t element : llvm::seq(op.getValues().size()))
    columns.push_back(column(
        collect<SizesOp>(values, [&](SizesOp each) { return each.getValues()[element]; }), 2));
  return b.cast(b.reshape(b.concat(columns, 1), room), op.getType().getElementType());
}

Tensor Batcher::rebuild(ElementwiseOp op, const Values &values, ArrayRef<Expr> room) {
  Values operands;
  for (unsigned number : llvm::seq(op->getNumOperands()))
    operands.push_back(fit(batch(operandsOf(values, number)), room));
  auto type = graph::TensorType::get(typeOf(operands[0]).getShape(), op.getType().getElementType());
  return b.tensor(b.ops().create<ElementwiseOp>(b.getLocation(), type, op.getFn(), operands));
}

Tensor Batcher::rebuild(BroadcastOp, const Values &values, ArrayRef<Expr> room) {
  Values sources = operandsOf(values, 0);
  Tensor x = batch(sources);
  Shape from(x.shape());
  for (int64_t axis : llvm::seq(x.rank() - 1)) {
    if (!isRagged(sources, axis) && !isRagged(values, axis))
      continue;
    if (!isRagged(sources, axis) && from[axis + 1].is(1))
      continue;
    expect(dimsOf(sources, axis) == dimsOf(values, axis));
    from[axis + 1] = room[axis + 1];
  }
  return b.broadcast(fit(x, from), room);
}

Tensor Batcher::rebuild(ReshapeOp, const Values &values, ArrayRef<Expr> room) {
  Values sources = operandsOf(values, 0);
  expect(keepsOffsets(sources) && keepsOffsets(values));
  Tensor x = batch(sources);
  Expr wanted = sym::product(room.drop_front());
  if (!b.facts().canProveEqual(sym::product(x.shape().drop_front()), wanted))
    x = fit(rowsOf(x), {count, wanted});
  return b.reshape(x, room);
}

Tensor Batcher::rebuild(SliceOp op, const Values &values, ArrayRef<Expr> room) {
  Values sources = operandsOf(values, 0);
  Tensor x = batch(sources);
  for (auto [axis, step] : llvm::enumerate(op.getSteps())) {
    expect(llvm::all_of(values, [&](Value value) {
      return value.getDefiningOp<SliceOp>().getSteps() == op.getSteps();
    }));
    Sizes starts = collect<SliceOp>(values, [&](SliceOp each) { return each.getStarts()[axis]; });
    int64_t along = static_cast<int64_t>(axis) + 1;
    bool isShared = llvm::all_equal(starts) && step == 1;
    if (isShared && b.facts().canProve(starts[0] + room[along] <= x.dim(along)))
      x = b.slice(x, along, starts[0], room[along]);
    else
      x = takeAlong(x, column(starts, x.rank()) + b.positions(room[along], along, x.rank()) * step,
                    along);
  }
  return x;
}

Tensor Batcher::rebuild(GatherOp op, const Values &values, ArrayRef<Expr> room) {
  Values sources = operandsOf(values, 0);
  Tensor x = batch(sources);
  Shape from(x.shape());
  Tensors indices;
  for (auto [axis, along] : llvm::enumerate(op.getAxes())) {
    auto own = static_cast<int64_t>(axis);
    if (along >= 0) {
      if (!b.facts().canProve(room[along + 1] <= from[axis + 1]))
        from[axis + 1] = room[along + 1];
      continue;
    }
    Tensor at = fit(batch(operandsOf(values, indices.size() + 1)), room);
    if (isRagged(sources, own)) {
      Tensor size = column(dimsOf(sources, own), at.rank());
      at = asInt64(at);
      at = b.max(b.min(b.select(at < 0, at + size, at), size - 1), 0);
    }
    indices.push_back(at);
  }
  Ints axes = shifted(op.getAxes());
  axes.insert(axes.begin(), 0);
  return b.gather(fit(x, from), indices, axes, room);
}

Tensor Batcher::rebuild(ReduceOp op, const Values &values, ArrayRef<Expr>) {
  Combiner how = op.getCombiner();
  Type element = op.getInput().getType().getElementType();
  Tensor identity = b.constant(identityOf(how, element));
  return b.reduce(how, filled(operandsOf(values, 0), op.getAxes(), identity),
                  shifted(op.getAxes()));
}

Tensor Batcher::rebuild(ScatterOp op, const Values &values, ArrayRef<Expr> room) {
  expect(keepsOffsets(values));
  Values given = operandsOf(values, 1);
  Tensor offsets = filled(given, axisRange(0, typeOf(given[0]).getRank()), -1);
  Tensor elements = column(
      collect<ScatterOp>(values, [](ScatterOp each) { return each.getType().getNumElements(); }),
      offsets.rank());
  Tensor starts = b.positions(count, 0, offsets.rank()) * sym::product(room.drop_front());
  offsets = b.select((offsets >= 0) & (offsets < elements), starts + offsets, -1);
  Tensor x = fit(batch(operandsOf(values, 0)), room),
         updates = fit(batch(operandsOf(values, 2)), offsets.shape());
  return op.getCombiner() ? b.scatter(*op.getCombiner(), x, offsets, updates)
                          : b.scatter(x, offsets, updates);
}

Tensor Batcher::rebuild(ScanOp op, const Values &values, ArrayRef<Expr>) {
  expect(llvm::all_of(values, [&](Value value) {
    auto each = value.getDefiningOp<ScanOp>();
    return each.getCombiner() == op.getCombiner() && each.getExclusive() == op.getExclusive();
  }));
  return scan(op.getCombiner(), batch(operandsOf(values, 0)), 2, op.getExclusive());
}

Tensor Batcher::rebuildSort(const Values &values, ArrayRef<Expr> room) {
  Values sorts = values;
  for (Value &sort : sorts)
    while (auto merge = sort.getDefiningOp<MergeOp>())
      sort = merge.getInput();
  bool descends = sorts[0].getDefiningOp<SortOp>().getDescending();
  expect(llvm::all_of(
      sorts, [&](Value sort) { return sort.getDefiningOp<SortOp>().getDescending() == descends; }));
  Values keys = operandsOf(sorts, 0);
  Type element = typeOf(keys[0]).getElementType();
  Tensor x =
      filled(keys, 1,
             !descends && isa<FloatType>(element)
                 ? b.scalar(NAN, element)
                 : b.constant(identityOf(descends ? Combiner::Max : Combiner::Min, element)));
  Expr kept = b.facts().simplify(min(room[2], x.dim(2)));
  return splitFirstAxis(sortedEntries(joinFirstAxes(x), descends, kept), x.dim(1));
}

Tensor Batcher::rebuild(SuppressOp op, const Values &values, ArrayRef<Expr> room) {
  Values limits = operandsOf(values, 2);
  EqualValues equal;
  expect(!isRagged(values, 0) && !isRagged(values, 1) && llvm::all_of(limits, [&](Value limit) {
    return equal.leaderOf(limit) == equal.leaderOf(limits[0]);
  }));
  Tensor candidates = filled(operandsOf(values, 0), 2, -1);
  Tensor boxes = fit(batch(operandsOf(values, 1)), {count, room[1], candidates.dim(3), 4});
  Tensor picks =
      makeRoutine<SuppressOp>(b, {count * room[1], room[2], room[3]}, i64,
                              joinFirstAxes(candidates), joinFirstAxes(boxes), op.getLimit());
  return splitFirstAxis(picks, room[1]);
}

} // namespace onnxc::importer
