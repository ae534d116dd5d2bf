#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

class Pool {
public:
  explicit Pool(Node &node)
      : x(node.inputOfRank(0, 3)), b(x.builder()), window(node, kernelOf(node, x)),
        shape(x.shape()) {
    window.padFor(x.shape().drop_front(2), b.facts());
    bool roundsUp =
        node.boolAttr("ceil_mode", false) && !window.isSame() && window.autoPad != "VALID";
    geometry = {{1, 1}, {1, 1}, {1, 1}, {0, 0}};
    for (size_t axis : llvm::seq(window.kernel.size())) {
      geometry.window.push_back(*window.kernel[axis].constant());
      geometry.strides.push_back(window.strides[axis]);
      geometry.dilations.push_back(window.dilations[axis]);
      geometry.low.push_back(window.low[axis]);
      shape[axis + 2] = outputSize(axis, roundsUp);
    }
  }

  Tensor of(Combiner combiner, Tensor values) const {
    return b.pool(combiner, values, geometry, shape);
  }

  /// How many taps of each window lie in the input, or in the input and its pads.
  Tensor count(bool withPads, mlir::Type element) const {
    Tensor total = b.scalar(1, element);
    for (size_t axis : llvm::seq(window.kernel.size())) {
      const Expr &size = x.shape()[axis + 2], &low = window.low[axis];
      Expr first = withPads ? -low : 0, end = withPads ? size + window.high[axis] : size;
      Expr lastEnd = (shape[axis + 2] - 1) * window.strides[axis] - low + window.reach(axis);
      if (b.facts().canProve(first <= -low && lastEnd <= end)) {
        total = total * window.kernel[axis];
        continue;
      }
      Tensor taps = tapPositions(axis);
      Tensor inside = b.sum(b.cast((taps >= first) & (taps < end), element), {1});
      Shape along(x.rank(), 1);
      along[axis + 2] = shape[axis + 2];
      total = total * b.reshape(inside, along);
    }
    return total;
  }

  /// The flat position in the input of each window's first maximum.
  Tensor positionsOf(Tensor maxima, bool columnMajor) const {
    // Axes are [n, c, outputs..., taps...].
    auto spatial = static_cast<int64_t>(window.kernel.size());
    Shape taps = shape;
    taps.append(window.kernel);
    int64_t rank = std::ssize(taps);
    Tensor inside = b.scalar(1, b.ops().getI1Type()), tapNumber = b.scalar(0, b.ops().getI64Type());
    Tensors positions;
    for (int64_t axis : llvm::seq(spatial)) {
      Shape along(rank, 1);
      along[axis + 2] = shape[axis + 2];
      along[axis + 2 + spatial] = window.kernel[axis];
      Tensor position = positions.emplace_back(b.reshape(tapPositions(axis), along));
      inside = inside & (position >= 0) & (position < x.dim(axis + 2));
      tapNumber = tapNumber * window.kernel[axis] +
                  b.positions(window.kernel[axis], axis + 2 + spatial, rank);
    }
    Ints axes(x.rank(), -1), tapAxes = axisRange(x.rank(), rank);
    axes[0] = 0, axes[1] = 1;
    Tensor values = b.gather(x, positions, axes, taps);
    Tensor isMaximum = inside & ~(values < b.unsqueeze(maxima, tapAxes));
    Tensor first = b.reduce(Combiner::Min, b.select(isMaximum, tapNumber, INT32_MAX), tapAxes);

    Tensor flat = b.positions(x.dim(0), 0, rank) * x.dim(1) + b.positions(x.dim(1), 1, rank);
    for (int64_t step : llvm::seq(spatial)) {
      int64_t axis = columnMajor ? spatial - 1 - step : step;
      flat = flat * x.dim(axis + 2) + positions[axis];
    }
    return b.reshape(b.sum(b.select(b.equal(tapNumber, first), flat, 0), tapAxes), shape);
  }

  Tensor x;

private:
  static Shape kernelOf(Node &node, Tensor x) {
    node.intsAttr("kernel_shape");
    return Shape(llvm::ArrayRef(boundedListAttr(node, "kernel_shape", x.rank() - 2, 1)));
  }

  Expr outputSize(size_t axis, bool roundsUp) const {
    const Expr &size = x.shape()[axis + 2], &low = window.low[axis];
    int64_t stride = window.strides[axis];
    Expr room = size + low + window.high[axis] - window.reach(axis);
    // No window starts in the trailing pad.
    Expr count =
        roundsUp ? min(ceilDiv(room, stride), (size + low - 1) / stride) + 1 : room / stride + 1;
    b.require(count >= 1, [&] {
      return fmt::format(
          "on axis {}, the kernel ({}) must fit in the input ({} with pads {} and {})", axis + 2,
          window.reach(axis), size, low, window.high[axis]);
    });
    return count;
  }

  /// [outputs, taps]
  Tensor tapPositions(size_t axis) const {
    return b.positions(shape[axis + 2], 0, 2) * window.strides[axis] - window.low[axis] +
           b.positions(window.kernel[axis], 1, 2) * window.dilations[axis];
  }

  Builder &b;
  Window window;
  Shape shape;
  graph::PoolGeometry geometry;
};

Tensor lowerMaxPool(Node &node, Builder &) {
  Pool pool(node);
  Tensor maxima = pool.of(Combiner::Max, pool.x);
  bool columnMajor = node.boolAttr("storage_order", false);
  if (node.wantsOutput(1))
    node.setOutput(1, pool.positionsOf(maxima, columnMajor));
  return maxima;
}

Tensor lowerAveragePool(Node &node, Builder &b) {
  Pool pool(node);
  Tensor sums = pool.of(Combiner::Add, b.atLeastF32(pool.x));
  Tensor counts = pool.count(node.boolAttr("count_include_pad", false), sums.elementType());
  return b.convert(sums / counts, pool.x.elementType());
}

Tensor lpNorm(Node &node, llvm::function_ref<Tensor(Tensor)> sum) {
  Tensor x = node.input(0);
  Builder &b = x.builder();
  auto p = static_cast<double>(node.positiveAttr("p", 2));
  Tensor total = sum(b.binary(ScalarFn::Pow, b.abs(b.atLeastF32(x)), p));
  return b.convert(b.binary(ScalarFn::Pow, total, 1 / p), x.elementType());
}

Tensor lowerLpPool(Node &node, Builder &) {
  return lpNorm(node, [&](Tensor powers) { return Pool(node).of(Combiner::Add, powers); });
}

Ints spatialAxes(Node &node) { return axisRange(2, node.inputOfRank(0, 2).rank()); }

Tensor lowerGlobalLpPool(Node &node, Builder &b) {
  return lpNorm(node, [&](Tensor powers) { return b.sum(powers, spatialAxes(node)); });
}

Tensor lowerGlobalAveragePool(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return b.convert(b.mean(b.atLeastF32(x), spatialAxes(node)), x.elementType());
}

Tensor lowerGlobalMaxPool(Node &node, Builder &b) {
  return b.reduce(Combiner::Max, node.input(0), spatialAxes(node));
}

} // namespace

llvm::ArrayRef<OpLowering> poolingOps() {
  static const OpLowering rows[] = {
      {"AveragePool", {7, 10, 11, 19, 22}, lowerAveragePool},
      {"GlobalAveragePool", {1, 22}, lowerGlobalAveragePool},
      {"GlobalLpPool", {2, 22}, lowerGlobalLpPool},
      {"GlobalMaxPool", {1, 22}, lowerGlobalMaxPool},
      {"LpPool", {2, 11, 18, 22}, lowerLpPool},
      {"MaxPool", {1, 8, 10, 11, 12, 22}, lowerMaxPool},
  };
  return rows;
}

} // namespace onnxc::importer
