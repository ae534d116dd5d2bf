#include "compiler/onnx/ops/Composites.h"

using llvm::ArrayRef;

namespace onnxc::importer {

Tensor moveAxis(Tensor x, int64_t from, int64_t to) {
  Ints perm = axisRange(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return x.builder().transpose(x, perm);
}

Tensor reverse(Tensor x, int64_t axis) {
  Shape starts(x.rank(), 0);
  Ints steps(x.rank(), 1);
  starts[axis] = x.dim(axis) - 1;
  steps[axis] = -1;
  return x.builder().stridedSlice(x, starts, steps, x.shape());
}

Tensor pick(Tensor x, int64_t axis, const Expr &index) {
  Builder &b = x.builder();
  b.require(index < x.dim(axis), [&] {
    return fmt::format("axis {} of the shape {} must be longer than {}", axis,
                       graph::toString(x.shape()), index);
  });
  return b.squeeze(b.slice(x, axis, index, 1), axis);
}

Tensor takeAlong(Tensor x, Tensor indices, int64_t axis) {
  Builder &b = x.builder();
  Shape others(x.shape());
  others[axis] = 1;
  Shape shape = b.broadcastShapes(others, indices.shape()), source = shape;
  source[axis] = x.dim(axis);
  Ints axes = axisRange(0, x.rank());
  axes[axis] = -1;
  return b.gather(b.broadcast(x, source), indices, axes, shape);
}

/// Splits the last axis into blocks, after filling the last of them.
static Tensor inBlocks(Tensor x, int64_t width, Tensor fill) {
  Builder &b = x.builder();
  Expr blocks = ceilDiv(x.dim(-1), width);
  Shape high(x.rank(), 0);
  high.back() = blocks * width - x.dim(-1);
  return b.regroup(b.pad(x, PadMode::Constant, fill, Shape(x.rank(), 0), high), x.rank() - 1,
                   x.rank(), {blocks, width});
}

static Tensor withoutBlocks(Tensor x, const Expr &length) {
  Builder &b = x.builder();
  return b.slice(b.regroup(x, x.rank() - 2, x.rank(), x.dim(-2) * x.dim(-1)), x.rank() - 2, 0,
                 length);
}

/// Each result of a block is a reduction of its own, and so is what the earlier blocks add.
static Tensor scanRows(Combiner combiner, Tensor x, bool exclusive, int levels) {
  constexpr int64_t kBlock = 64;
  Builder &b = x.builder();
  int64_t last = x.rank() - 1;
  Tensor identity = b.scalar(combiner == Combiner::Mul, x.elementType());
  if (levels == 0 || b.facts().canProve(x.dim(-1) <= 4 * kBlock)) {
    Tensor counts = b.positions(x.dim(-1), 1, 2) + exclusive <= b.positions(x.dim(-1), 0, 2);
    return b.squeeze(
        b.reduce(combiner, b.select(counts, b.unsqueeze(x, {last}), identity), last + 1), last + 1);
  }
  Tensor blocks = inBlocks(x, kBlock, identity),
         totals = b.squeeze(b.reduce(combiner, blocks, last + 1), last + 1);
  Tensor before =
      b.unsqueeze(scanRows(combiner, totals, /*exclusive=*/true, levels - 1), {last + 1});
  Tensor within = scanRows(combiner, blocks, exclusive, 0);
  return withoutBlocks(combiner == Combiner::Mul ? before * within : before + within, x.dim(-1));
}

Tensor scan(Combiner combiner, Tensor x, int64_t axis, bool exclusive) {
  Builder &b = x.builder();
  Tensor rows =
      scanRows(combiner, moveAxis(b.atLeastF32(x), axis, x.rank() - 1), exclusive, /*levels=*/2);
  return b.convert(moveAxis(rows, x.rank() - 1, axis), x.elementType());
}

namespace {

/// Keys with their positions, which break ties.
struct Keys {
  Tensor values, positions;

  Keys map(llvm::function_ref<Tensor(Tensor)> change) const {
    return {change(values), change(positions)};
  }

  Tensor comeBefore(const Keys &other, bool descending) const {
    Builder &b = values.builder();
    auto less = [&](Tensor x, Tensor y) {
      return x.isFloat() ? (x < y) | (b.equal(x, x) & b.apply(ScalarFn::IsNan, y)) : x < y;
    };
    Tensor first = descending ? other.values : values, second = descending ? values : other.values;
    return less(first, second) | (~less(second, first) & (positions < other.positions));
  }

  /// How many keys of its row come before each.
  Tensor ranks(bool descending) const {
    Builder &b = values.builder();
    int64_t rank = values.rank();
    Keys others = map([&](Tensor x) { return b.unsqueeze(x, {rank - 1}); }),
         own = map([&](Tensor x) { return b.unsqueeze(x, {rank}); });
    return b.squeeze(b.sum(b.cast(others.comeBefore(own, descending), b.ops().getI32Type()), rank),
                     rank);
  }
};

} // namespace

/// For each of the first `count` ranks of a row, the position that has it.
static Tensor invert(Tensor ranks, const Expr &count) {
  Builder &b = ranks.builder();
  Shape shape(ranks.shape());
  shape.back() = 1;
  Tensor rows = b.reshape(b.iota(sym::product(shape)), shape), places = asInt64(ranks);
  shape.back() = count;
  return b.scatter(Combiner::Max, b.broadcast(b.scalar(0, rows.elementType()), shape),
                   b.select(places < count, rows * count + places, -1), b.iota(ranks.dim(-1)));
}

// A short row counts the keys before each. A long one sorts blocks so, and then counts in each
// block by bisection.
Tensor sortedPositions(Tensor x, bool descending, const Expr &count) {
  constexpr int64_t kBlock = 512;
  Builder &b = x.builder();
  int64_t last = x.rank() - 1;
  Keys keys = {x, b.positions(x.dim(-1), last, x.rank())};
  if (b.facts().canProve(x.dim(-1) <= 4 * kBlock))
    return invert(keys.ranks(descending), count);

  mlir::Type element = x.elementType();
  Tensor worst = b.scalar(descending ? -HUGE_VAL : NAN, element);
  if (!x.isFloat()) {
    bool isSigned = !element.isUnsignedInteger() && !element.isInteger(1);
    worst =
        b.sizes(Expr(isSigned ? llvm::minIntN(element.getIntOrFloatBitWidth()) : 0), {}, element);
    worst = descending ? worst : ~worst;
  }
  Tensor blocks = inBlocks(x, kBlock, worst);
  Tensor starts = b.positions(blocks.dim(-2), last, x.rank() + 1) * kBlock;
  Tensor order = invert(Keys{blocks, starts + b.iota(kBlock)}.ranks(descending), kBlock);
  // The axes are [..., key, block].
  Keys sorted = Keys{takeAlong(blocks, order, last + 1), starts + order}.map(
      [&](Tensor each) { return b.swapAxes(each, last, last + 1); });
  Keys own = keys.map([&](Tensor each) { return b.unsqueeze(each, {last + 1}); });
  Tensor before = b.reshape(b.scalar(0, b.ops().getI32Type()), Shape(x.rank() + 1, 1));
  for (int64_t step = kBlock; step > 0; step /= 2) {
    int64_t stride = std::max<int64_t>(step / 2, 1);
    Keys probed =
        sorted.map([&](Tensor each) { return takeAlong(each, before + (stride - 1), last); });
    before = b.select(probed.comeBefore(own, descending), before + stride, before);
  }
  return invert(b.squeeze(b.sum(before, last + 1), last + 1), count);
}

Tensor positionsOfTrue(Tensor mask, FlowBuilder &flow) {
  Builder &b = mask.builder();
  Tensor ones = asInt64(mask);
  Expr count = flow.sizesOf(b.sum(ones, {0}), Sign::NotNegative).front();
  return b.scatter(Combiner::Max, b.broadcast(b.scalar(0, ones.elementType()), count),
                   b.select(mask, scan(Combiner::Add, ones, 0, /*exclusive=*/true), -1),
                   b.iota(mask.dim(0)));
}

Tensor overwrite(Tensor x, Tensor offsets, Tensor updates, Tensor valid) {
  Builder &b = x.builder();
  Expr count = updates.type().getNumElements();
  if (count.is(0))
    return x;
  Tensor numbers = b.reshape(b.iota(count), updates.shape()), candidates = flatten(updates);
  Tensor winners =
      b.scatter(Combiner::Max, b.broadcast(b.scalar(-1, numbers.elementType()), x.shape()), offsets,
                orElse(valid, numbers, count));
  if (!b.facts().canProve(count > 0))
    candidates = b.padWithZeros(candidates, {0}, {1});
  Tensor written = b.take(candidates, winners, 0);
  return b.select(winners < 0, x, valid ? orPoison(winners < count, written) : written);
}

Tensor offsetOf(ArrayRef<Tensor> coordinates, ArrayRef<Expr> shape) {
  Builder &b = coordinates.front().builder();
  Tensor offset = b.scalar(0, b.ops().getI64Type());
  for (auto [given, size] : llvm::zip_equal(coordinates, shape)) {
    Tensor at = asInt64(given);
    offset = offset * size + b.select(at < 0, at + size, at);
  }
  return offset;
}

} // namespace onnxc::importer
