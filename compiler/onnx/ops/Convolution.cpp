#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {

static Window windowOf(Node &node, Tensor x, Tensor weight) {
  if (x.rank() < 3 || weight.rank() != x.rank())
    fail("its input {} and weight {} must have the same rank, at least 3",
         graph::toString(x.shape()), graph::toString(weight.shape()));
  llvm::ArrayRef<Expr> kernel = weight.shape().drop_front(2);
  if (node.hasAttr("kernel_shape")) {
    Ints stated = boundedListAttr(node, "kernel_shape", kernel.size(), 1);
    for (auto [size, expected] : llvm::zip(kernel, stated))
      x.builder().require(eq(size, expected), [&] {
        return fmt::format("its kernel_shape {} must match the weight {}", stated,
                           graph::toString(weight.shape()));
      });
  }
  return {node, kernel};
}

static Tensor convolve(Node &node, Tensor x, Tensor weight, const Window &window, bool transposed) {
  return x.builder().conv(x, weight,
                          {window.strides, window.dilations, window.low, window.high,
                           node.positiveAttr("group", 1), transposed});
}

Tensor convolve(Node &node, Tensor x, Tensor weight) {
  Window window = windowOf(node, x, weight);
  window.padFor(x.shape().drop_front(2), x.builder().facts());
  return convolve(node, x, weight, window, /*transposed=*/false);
}

static Tensor addBias(Node &node, Tensor y) {
  return node.hasInput(2) ? y + perChannel(node.input(2), y.dim(1), y.rank()) : y;
}

static Tensor lowerConv(Node &node, Builder &) {
  return addBias(node, convolve(node, node.input(0), node.input(1)));
}

static Tensor lowerConvTranspose(Node &node, Builder &b) {
  Tensor x = node.input(0), weight = node.input(1);
  Window window = windowOf(node, x, weight);
  size_t rank = window.kernel.size();
  Ints extra = boundedListAttr(node, "output_padding", rank, 0);
  Ints wanted = node.intsAttr("output_shape", Ints());
  // Some exporters list the batch and the channels too.
  if (wanted.size() == rank + 2)
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty())
    checkLength("output_shape", wanted.size(), rank);

  for (size_t axis : llvm::seq(rank)) {
    const Expr &size = x.shape()[axis + 2];
    if (!wanted.empty() || window.isSame()) {
      Expr full = (size - 1) * window.strides[axis] + window.reach(axis) + extra[axis];
      Expr excess = full - (wanted.empty() ? size * window.strides[axis] : Expr(wanted[axis]));
      // A result that is too short grows at its end.
      window.sharePadding(axis, b.facts().simplify(max(excess, 0)));
      window.high[axis] = excess - window.low[axis];
    }
    window.high[axis] = window.high[axis] - extra[axis];
  }
  return addBias(node, convolve(node, x, weight, window, /*transposed=*/true));
}

llvm::ArrayRef<OpLowering> convolutionOps() {
  static const OpLowering rows[] = {
      {"Conv", {1, 11, 22}, lowerConv},
      {"ConvTranspose", {1, 11, 22}, lowerConvTranspose},
  };
  return rows;
}

} // namespace onnxc::importer
