// Operators that write at positions given as data.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/State.h"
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

  /// Two updates meet only if their coordinates along the `indexed` axes do.
  /// If they are whole rows, `rowAxis` is the one axis whose coordinate is data.
  Tensor at(llvm::ArrayRef<Tensor> coordinates, llvm::ArrayRef<int64_t> indexed,
            std::optional<int64_t> rowAxis = {}) const {
    Builder &b = x.builder();
    std::string how = node.choiceAttr("reduction", {"none", "add", "mul", "max", "min"});
    Tensor isNumber = x.isFloat() ? valid : Tensor();
    if (how == "none" && isState(x) && !indexed.empty()) {
      bool areApart = rowAxis && updates.dim(*rowAxis).is(1);
      Tensor y = overwriteInPlace(x, coordinates, orPoison(isNumber, updates),
                                  !areApart     ? isLast(coordinates, indexed)
                                  : x.isFloat() ? Tensor()
                                                : valid);
      return rowAxis ? markRowUpdates(y, *rowAxis) : y;
    }
    int64_t rowAxes = how == "none" ? countRowAxes(indexed) : 0;
    Tensor offsets = offsetOf(coordinates.drop_back(rowAxes), x.shape().drop_back(rowAxes));
    offsets = x.isFloat() ? offsets : orElse(valid, offsets, -1);
    return how == "none"
               ? overwrite(x, offsets, updates, isNumber, rowAxes)
               : b.scatter(*symbolizeCombiner(how), x, offsets, orPoison(isNumber, updates));
  }

private:
  /// The last axes, along which each update replaces all of `x`.
  int64_t countRowAxes(llvm::ArrayRef<int64_t> indexed) const {
    int64_t count = 0, most = indexed.empty() ? 0 : x.rank() - 1 - indexed.back();
    while (count < most &&
           x.builder().facts().canProveEqual(x.dim(-1 - count), updates.dim(-1 - count)))
      ++count;
    return count;
  }

  /// Whether no later update has the same place. The layers of a decoder share this.
  Tensor isLast(llvm::ArrayRef<Tensor> coordinates, llvm::ArrayRef<int64_t> indexed) const {
    Builder &b = x.builder();
    Shape shape = llvm::map_to_vector<4>(indexed, [&](int64_t axis) { return x.dim(axis); });
    Tensor places = offsetOf(
        llvm::map_to_vector(indexed, [&](int64_t axis) { return coordinates[axis]; }), shape);
    Tensor counts = x.isFloat() ? Tensor() : valid;
    Expr count = places.type().getNumElements();
    if (b.facts().canProve(count <= 1))
      return counts;
    Tensor numbers = orElse(valid, b.reshape(b.iota(count), places.shape()), count);
    Tensor last = lastWriters({sym::product(shape)}, orElse(counts, places, -1), numbers);
    return both(counts, b.equal(b.take(last, places, 0), numbers));
  }

  Node &node;
  Tensor x, updates, valid;
};

Tensors ownCoordinates(Builder &b, llvm::ArrayRef<Expr> shape) {
  return llvm::map_to_vector<4>(llvm::seq(std::ssize(shape)), [&](int64_t axis) {
    return b.positions(shape[axis], axis, std::ssize(shape));
  });
}

/// Without the axes, other than `kept`, along which a broadcast only repeats it.
Tensor withoutRepeats(Tensor x, int64_t kept) {
  auto broadcast = mlir::Value(x).getDefiningOp<graph::BroadcastOp>();
  if (!broadcast)
    return x;
  Tensor source = x.builder().tensor(broadcast.getInput());
  Shape shape(x.shape());
  for (int64_t axis : llvm::seq(x.rank()))
    if (axis != kept && source.dim(axis).is(1))
      shape[axis] = 1;
  return x.builder().broadcast(source, shape);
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
  indices = withoutRepeats(indices, along);
  coordinates[along] = scatterer.checked(indices, along);
  auto indexed = llvm::filter_to_vector(
      llvm::seq(x.rank()), [&](int64_t axis) { return axis == along || !indices.dim(axis).is(1); });
  return scatterer.at(coordinates, indexed,
                      indexed.back() + 1 < x.rank() ? std::optional(along) : std::nullopt);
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
  return scatterer.at(coordinates, axisRange(0, depth));
}

Tensor lowerTensorScatter(Node &node, Builder &b) {
  Tensor cache = node.inputOfRank(0, 2), update = node.inputOfRank(1, cache.rank(), cache.rank());
  int64_t axis = node.axisAttr("axis", cache.rank(), -2);
  bool isCircular = node.choiceAttr("mode", {"linear", "circular"}) == "circular";
  Expr room = cache.dim(axis), length = update.dim(axis);
  node.checks.expect(length <= room, [&] {
    return fmt::format("its update, of length {}, must fit in the cache, of length {}", length,
                       room);
  });
  Tensor starts = node.hasInput(2) ? node.inputOfRank(2, 1, 1) : b.scalar(0, b.ops().getI64Type());
  Tensor valid;
  if (node.hasInput(2) && !isCircular)
    valid = node.checks.inRange(
        starts, 0, room - length, room,
        "the write index {value} must leave the update within the cache, of length {size}");
  auto forEachEntry = [&](Tensor x) {
    return x.rank() == 0 ? x : b.unsqueeze(x, axisRange(1, cache.rank()));
  };
  auto wrapped = [&](Tensor x) { return isCircular ? b.binary(ScalarFn::Mod, x, room) : x; };
  if (isState(cache)) {
    Shape shape(cache.shape());
    shape[axis] = length;
    Tensors coordinates = ownCoordinates(b, shape);
    coordinates[axis] = wrapped(coordinates[axis] + forEachEntry(orElse(valid, starts, 0)));
    Tensor y = overwriteInPlace(cache, coordinates, orPoison(valid, b.broadcast(update, shape)));
    return axis + 1 < cache.rank() ? markRowUpdates(y, axis) : y;
  }
  Tensor source = wrapped(b.positions(room, axis, cache.rank()) - forEachEntry(starts));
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
