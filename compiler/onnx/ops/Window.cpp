#include "compiler/onnx/ops/Window.h"

#include "compiler/onnx/ops/Composites.h"

namespace onnxc::importer {

Ints boundedListAttr(Node &node, llvm::StringRef name, size_t length, int64_t least) {
  Ints values = node.intsAttr(name, Ints(length, least));
  checkLength(name, values.size(), length);
  if (llvm::any_of(values, [&](int64_t value) { return value < least; }))
    fail("its {} are {}, and each must be at least {}", name.str(), values, least);
  return values;
}

Window::Window(Node &node, llvm::ArrayRef<Expr> kernel)
    : kernel(kernel), strides(boundedListAttr(node, "strides", kernel.size(), 1)),
      dilations(boundedListAttr(node, "dilations", kernel.size(), 1)),
      autoPad(node.choiceAttr("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""})) {
  Ints pads = boundedListAttr(node, "pads", 2 * kernel.size(), 0);
  if ((isSame() || autoPad == "VALID") && llvm::any_of(pads, [](int64_t pad) { return pad != 0; }))
    fail("it has both the pads {} and auto_pad={}", pads, autoPad);
  low.assign(pads.begin(), pads.begin() + kernel.size());
  high.assign(pads.begin() + kernel.size(), pads.end());
}

void Window::sharePadding(size_t axis, const Expr &total) {
  Expr half = total / 2;
  low[axis] = autoPad == "SAME_UPPER" ? half : total - half;
  high[axis] = total - low[axis];
}

void Window::padFor(llvm::ArrayRef<Expr> sizes, const sym::Analyzer &facts) {
  if (!isSame())
    return;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    Expr covered = (ceilDiv(size, strides[axis]) - 1) * strides[axis] + reach(axis);
    sharePadding(axis, facts.simplify(max(covered - size, 0)));
  }
}

Tensor channelsFirstIf(bool areLast, Tensor x) {
  return areLast ? moveAxis(x, x.rank() - 1, 1) : x;
}

Tensor channelsLastIf(bool areLast, Tensor x) { return areLast ? moveAxis(x, 1, x.rank() - 1) : x; }

Tensor perChannel(Tensor values, const Expr &channels, int64_t rank) {
  Builder &b = values.builder();
  b.require(
      sym::Cond::constant(values.rank() == 1) && eq(values.type().getNumElements(), channels), [&] {
        return fmt::format("a tensor of shape {} must have one value for each of the {} channels",
                           graph::toString(values.shape()), channels);
      });
  Shape shape(rank, 1);
  shape[1] = channels;
  return b.reshape(values, shape);
}

} // namespace onnxc::importer
