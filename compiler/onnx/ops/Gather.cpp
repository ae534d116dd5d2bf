// Operators that read at positions given as data.
#include "compiler/onnx/OpTable.h"

namespace onnxc::importer {

static Tensor lowerGather(Node &node, Builder &b) {
  Tensor x = node.input(0), indices = node.input(1);
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  std::optional<Shape> known = node.knownSizes(1);
  const Expr &size = x.dim(axis);
  Tensor valid = node.checks.indices(indices, size, axis);
  if (!known || known->size() != 1 ||
      b.facts().canProve(known->front() < -size || known->front() >= size))
    return orPoison(valid, b.take(x, indices, axis), axis);
  // One known position is a view.
  const Expr &index = known->front();
  Tensor row = b.slice(x, axis, sym::select(index < 0, index + size, index), 1);
  return b.regroup(row, axis, axis + 1, indices.shape());
}

static Tensor lowerGatherElements(Node &node, Builder &b) {
  Tensor x = node.input(0), indices = node.inputOfRank(1, x.rank(), x.rank());
  Ints axes = axisRange(0, x.rank());
  int64_t along = node.axisAttr("axis", x.rank(), 0);
  axes[along] = -1;
  for (int64_t axis : axes)
    if (axis >= 0)
      b.require(indices.dim(axis) <= x.dim(axis), [&] {
        return fmt::format("the indices {} must fit in the data {}",
                           graph::toString(indices.shape()), graph::toString(x.shape()));
      });
  Tensor valid = node.checks.indices(indices, x.dim(along), along);
  return orPoison(valid, b.gather(x, indices, axes, indices.shape()));
}

static Tensor lowerGatherND(Node &node, Builder &b) {
  Tensor x = node.input(0), indices = node.inputOfRank(1, 1);
  int64_t batch = node.intAttr("batch_dims", 0), outer = indices.rank() - 1;
  int64_t depth = indices.dim(-1).constant().value_or(-1);
  if (batch < 0 || batch > outer || depth < 0 || batch + depth > x.rank())
    fail("the indices {} with batch_dims={} cannot index the data {}",
         graph::toString(indices.shape()), batch, graph::toString(x.shape()));
  for (int64_t axis : llvm::seq(batch))
    b.require(eq(indices.dim(axis), x.dim(axis)),
              [&] { return "the indices and the data must have one batch size"; });

  Shape shape(indices.shape().drop_back());
  llvm::append_range(shape, x.shape().drop_front(batch + depth));
  Ints axes = axisRange(0, batch);
  axes.append(depth, -1);
  axes.append(axisRange(outer, std::ssize(shape)));
  Tensors columns;
  Tensor valid;
  for (int64_t axis : llvm::seq(batch, batch + depth)) {
    columns.push_back(b.regroup(b.slice(indices, outer, axis - batch, 1), outer, outer + 1,
                                Shape(shape.size() - outer, 1)));
    valid = both(valid, node.checks.indices(columns.back(), x.dim(axis), axis));
  }
  return orPoison(valid, b.gather(x, columns, axes, shape));
}

static Tensor lowerOneHot(Node &node, Builder &b) {
  Tensor indices = b.cast(node.input(0), b.ops().getI64Type());
  Expr depth =
      node.flow
          .sizesOf(b.cast(b.reshape(node.input(1), {}), indices.elementType()), Sign::NotNegative)
          .front();
  b.require(depth >= 1, [&] { return fmt::format("its depth, {}, must be positive", depth); });
  Tensor values = b.reshape(node.input(2), {2});
  int64_t axis = node.axisAttr("axis", indices.rank() + 1, -1);
  indices = b.unsqueeze(b.select(indices < 0, indices + depth, indices), axis);
  return b.select(b.equal(indices, b.positions(depth, axis, indices.rank())),
                  b.slice(values, 0, 1, 1), b.slice(values, 0, 0, 1));
}

static Tensor lowerReverseSequence(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 2);
  int64_t batch = node.axisAttr("batch_axis", 2, 1), time = node.axisAttr("time_axis", 2, 0);
  if (batch == time)
    fail("its batch_axis and time_axis are the same");
  Shape along(x.rank(), 1);
  along[batch] = x.dim(batch);
  Tensor lengths = b.reshape(node.input(1), along), step = b.positions(x.dim(time), time, x.rank());
  Ints axes = axisRange(0, x.rank());
  axes[time] = -1;
  Tensor valid = node.checks.lengths(lengths, x.dim(time));
  return orPoison(valid,
                  b.gather(x, b.select(step < lengths, lengths - 1 - step, step), axes, x.shape()));
}

llvm::ArrayRef<OpLowering> gatherOps() {
  static const OpLowering rows[] = {
      {"Gather", {1, 11, 13}, lowerGather},
      {"GatherElements", {11, 13}, lowerGatherElements},
      {"GatherND", {11, 12, 13}, lowerGatherND},
      {"OneHot", {9, 11}, lowerOneHot},
      {"ReverseSequence", {10}, lowerReverseSequence},
  };
  return rows;
}

} // namespace onnxc::importer
