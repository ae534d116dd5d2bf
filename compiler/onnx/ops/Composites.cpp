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

Tensor positionsOfTrue(Tensor mask, FlowBuilder &flow) {
  Builder &b = mask.builder();
  Tensor ones = asInt64(mask);
  Expr count = flow.sizesOf(b.sum(ones, {0}), Sign::NotNegative).front();
  return b.scatter(Combiner::Max, b.broadcast(b.scalar(0, ones.elementType()), count),
                   b.select(mask, scan(Combiner::Add, ones, 0, /*exclusive=*/true), -1),
                   b.iota(mask.dim(0)));
}

Tensor lastWriters(ArrayRef<Expr> shape, Tensor offsets, Tensor numbers) {
  Builder &b = numbers.builder();
  return b.scatter(Combiner::Max, b.broadcast(b.scalar(-1, numbers.elementType()), shape), offsets,
                   numbers);
}

Tensor overwrite(Tensor x, Tensor offsets, Tensor updates, Tensor valid, int64_t rowAxes) {
  Builder &b = x.builder();
  if (updates.type().getNumElements().is(0))
    return x;
  auto perRow = [&](Tensor y) {
    Shape shape(y.shape().drop_back(rowAxes));
    shape.append(rowAxes, 1);
    return shape;
  };
  Expr count = sym::product(perRow(updates));
  Tensor numbers = b.reshape(b.iota(count), perRow(updates)),
         candidates = b.regroup(updates, 0, updates.rank() - rowAxes, count);
  Tensor winners =
      lastWriters(x.shape().drop_back(rowAxes), offsets, orElse(valid, numbers, count));
  if (!b.facts().canProve(count > 0)) {
    Shape none(candidates.rank(), 0), one = none;
    one[0] = 1;
    candidates = b.padWithZeros(candidates, none, one);
  }
  Tensor written = b.take(candidates, winners, 0);
  return b.select(b.reshape(winners, perRow(x)) < 0, x,
                  valid ? orPoison(winners < count, written) : written);
}

Tensor overwriteInPlace(Tensor x, ArrayRef<Tensor> coordinates, Tensor updates, Tensor isWritten) {
  Builder &b = x.builder();
  auto transpose = mlir::Value(x).getDefiningOp<graph::TransposeOp>();
  if (!transpose)
    return b.scatter(x, orElse(isWritten, offsetOf(coordinates, x.shape()), -1), updates);
  // PyTorch's exporter moves the indexed axis to the front, and back.
  Tensors before(coordinates.size());
  for (auto [axis, coordinate] : llvm::zip_equal(transpose.getPerm(), coordinates))
    before[axis] = coordinate;
  return b.transpose(overwriteInPlace(b.tensor(transpose.getInput()), before, updates, isWritten),
                     transpose.getPerm());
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
