// Operators that write at positions given as data.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

/// An update whose index is at fault makes NaN of position 0 along that axis. Integers have no NaN,
/// so there it is skipped.
class Scatterer {
public:
  Scatterer(Node &node, Tensor x, Tensor updates) : node(node), x(x), updates(updates) {}

  /// The indices along an axis, as coordinates that are in range.
  Tensor checked(Tensor indices, int64_t axis) {
    node.checks.expect(x.dim(axis) > 0 || eq(indices.type().getNumElements(), 0), [&] {
      return fmt::format("axis {} of the shape {} must have elements to update", axis,
                         graph::toString(x.shape()));
    });
    Tensor own = node.checks.indices(indices, x.dim(axis), axis);
    valid = both(valid, own);
    return orElse(own, indices, 0);
  }

  Tensor at(llvm::ArrayRef<Tensor> coordinates) const {
    Builder &b = x.builder();
    std::string how = node.choiceAttr("reduction", {"none", "add", "mul", "max", "min"});
    Tensor offsets = offsetOf(coordinates, x.shape()), isNumber = x.isFloat() ? valid : Tensor();
    offsets = x.isFloat() ? offsets : orElse(valid, offsets, -1);
    return how == "none"
               ? overwrite(x, offsets, updates, isNumber)
               : b.scatter(*symbolizeCombiner(how), x, offsets, orPoison(isNumber, updates));
  }

private:
  Node &node;
  Tensor x, updates, valid;
};

Tensors ownCoordinates(Builder &b, llvm::ArrayRef<Expr> shape) {
  return llvm::map_to_vector<4>(llvm::seq(std::ssize(shape)), [&](int64_t axis) {
    return b.positions(shape[axis], axis, std::ssize(shape));
  });
}

Tensor lowerScatterElements(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 1), indices = node.inputOfRank(1, x.rank(), x.rank());
  int64_t along = node.axisAttr("axis", x.rank(), 0);
  for (int64_t axis : llvm::seq(x.rank()))
    if (axis != along)
      node.checks.expect(indices.dim(axis) <= x.dim(axis), [&] {
        return fmt::format("the indices {} must fit in the data {}",
                           graph::toString(indices.shape()), graph::toString(x.shape()));
      });
  Scatterer scatterer(node, x, b.broadcast(node.input(2), indices.shape()));
  Tensors coordinates = ownCoordinates(b, indices.shape());
  coordinates[along] = scatterer.checked(indices, along);
  return scatterer.at(coordinates);
}

Tensor lowerScatterND(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 1), indices = node.inputOfRank(1, 1);
  int64_t depth = indices.dim(-1).constant().value_or(-1), outer = indices.rank() - 1;
  if (depth < 0 || depth > x.rank())
    fail("the indices {} cannot index the data {}", graph::toString(indices.shape()),
         graph::toString(x.shape()));
  Shape shape(indices.shape().drop_back());
  llvm::append_range(shape, x.shape().drop_front(depth));
  Scatterer scatterer(node, x, b.reshape(node.input(2), shape));
  Tensors coordinates;
  for (int64_t column : llvm::seq(depth))
    coordinates.push_back(scatterer.checked(
        b.unsqueeze(pick(indices, outer, column), axisRange(outer, std::ssize(shape))), column));
  coordinates.append(ownCoordinates(b, x.shape().drop_front(depth)));
  return scatterer.at(coordinates);
}

Tensor lowerTensorScatter(Node &node, Builder &b) {
  Tensor cache = node.inputOfRank(0, 2), update = node.inputOfRank(1, cache.rank(), cache.rank());
  int64_t axis = node.axisAttr("axis", cache.rank(), -2);
  Tensor source = b.positions(cache.dim(axis), axis, cache.rank());
  bool isCircular = node.choiceAttr("mode", {"linear", "circular"}) == "circular";
  Expr room = cache.dim(axis), length = update.dim(axis);
  node.checks.expect(length <= room, [&] {
    return fmt::format("its update, of length {}, must fit in the cache, of length {}", length,
                       room);
  });
  Tensor valid;
  if (node.hasInput(2)) {
    Tensor starts = node.inputOfRank(2, 1, 1);
    source = source - b.unsqueeze(starts, axisRange(1, cache.rank()));
    if (!isCircular)
      valid = node.checks.inRange(
          starts, 0, room - length, room,
          "the write index {value} must leave the update within the cache, of length {size}");
  }
  if (isCircular)
    source = b.binary(ScalarFn::Mod, source, room);
  return orPoison(
      valid, b.select((source >= 0) & (source < length), takeAlong(update, source, axis), cache));
}

Tensor lowerMaxUnpool(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3);
  Window window(node,
                Shape(llvm::ArrayRef(boundedListAttr(node, "kernel_shape", x.rank() - 2, 1))));
  Shape shape(x.shape()), high;
  for (auto [axis, size] : llvm::enumerate(llvm::drop_begin(shape, 2)))
    size = (size - 1) * window.strides[axis] + window.kernel[axis] - window.low[axis] -
           window.high[axis];
  Expr count = sym::product(shape);
  Tensor offsets = b.broadcast(node.input(1), x.shape());
  Tensor valid =
      node.checks.inRange(offsets, 0, count - 1, count,
                          "the index {value} must be one of its result's {size} elements");
  Tensor y = overwrite(b.broadcast(b.scalar(0, x.elementType()), shape), orElse(valid, offsets, 0),
                       x, valid);
  if (!node.hasInput(2))
    return y;
  Shape wanted = node.sizesInput(2);
  checkLength("output_shape", wanted.size(), shape.size());
  for (auto [size, own] : llvm::zip(wanted, shape))
    high.push_back(size - own);
  return b.padWithZeros(y, Shape(shape.size(), 0), high);
}

/// Each pixel sums the blocks that cover it, so no two threads meet.
Tensor lowerCol2Im(Node &node, Builder &b) {
  Shape image = node.sizesInput(1);
  Window window(node, node.sizesInput(2));
  checkLength("block_shape", window.kernel.size(), image.size());
  Tensor x = node.inputOfRank(0, 3, 3);
  int64_t spatial = std::ssize(image), rank = 2 + 2 * spatial;
  Tensor tap = b.scalar(0, b.ops().getI64Type()), block = tap,
         covers = b.scalar(1, b.ops().getI1Type());
  Expr blocks = 1, taps = sym::product(window.kernel);
  for (int64_t axis : llvm::seq(spatial)) {
    int64_t stride = window.strides[axis];
    Expr count =
        (image[axis] + window.low[axis] + window.high[axis] - window.reach(axis)) / stride + 1;
    Tensor own = b.positions(window.kernel[axis], 2 + spatial + axis, rank);
    Tensor start =
        b.positions(image[axis], 2 + axis, rank) + window.low[axis] - own * window.dilations[axis];
    covers = covers & (start >= 0) & (start / stride < count) &
             b.equal(b.binary(ScalarFn::Mod, start, stride), 0);
    tap = tap * window.kernel[axis] + own;
    block = block * count + start / stride;
    blocks = blocks * count;
  }
  b.require(eq(x.dim(2), blocks) && taps > 0 && eq(x.dim(1) % taps, 0), [&] {
    return fmt::format("its input {} must have {} blocks of {} taps", graph::toString(x.shape()),
                       blocks, taps);
  });
  Shape shape = {x.dim(0), x.dim(1) / taps};
  Tensor row = b.positions(shape[1], 1, rank) * taps + tap;
  shape.append(image);
  shape.append(window.kernel);
  Ints tapAxes = axisRange(2 + spatial, rank);
  return b.squeeze(
      b.sum(b.select(covers, b.gather(x, {row, block}, {0, -1, -1}, shape), 0), tapAxes), tapAxes);
}

} // namespace

llvm::ArrayRef<OpLowering> scatterOps() {
  static const OpLowering rows[] = {
      {"Col2Im", {18}, lowerCol2Im},
      {"MaxUnpool", {9, 11, 22}, lowerMaxUnpool},
      {"Scatter", {9, 11}, lowerScatterElements},
      {"ScatterElements", {11, 13, 16, 18}, lowerScatterElements},
      {"ScatterND", {11, 13, 16, 18}, lowerScatterND},
      {"TensorScatter", {24}, lowerTensorScatter},
  };
  return rows;
}

} // namespace onnxc::importer
