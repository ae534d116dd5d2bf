// ONNX's experimental operators, which it dropped in opset 10 and ONNX Runtime still runs.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

Tensor floatInput(Node &node, int64_t leastRank = 0) {
  Tensor x = node.inputOfRank(0, leastRank);
  if (!x.isFloat())
    fail("its input cannot be of type {}", graph::toString(x.elementType()));
  return x;
}

Tensor lowerAffine(Node &node, Builder &) {
  return floatInput(node) * node.floatAttr("alpha", 1) + node.floatAttr("beta", 0);
}

Tensor lowerScale(Node &node, Builder &) { return floatInput(node) * node.floatAttr("scale", 1); }

Tensor lowerScaledTanh(Node &node, Builder &b) {
  return b.tanh(floatInput(node) * node.floatAttr("beta")) * node.floatAttr("alpha");
}

Tensor lowerParametricSoftplus(Node &node, Builder &) {
  return node.apply("Softplus", floatInput(node) * node.floatAttr("beta")) *
         node.floatAttr("alpha");
}

Tensor lowerImageScaler(Node &node, Builder &b) {
  Tensor y = floatInput(node, 2) * node.floatAttr("scale", 1);
  std::vector<float> bias = node.floatsAttr("bias", std::vector<float>());
  if (bias.empty())
    return y;
  Tensor values = b.constant(graph::Constant::ofFloats(
      b.ops().getF32Type(), {std::ssize(bias)}, std::vector<double>(bias.begin(), bias.end())));
  return y + perChannel(b.convert(values, y.elementType()), y.dim(1), y.rank());
}

/// The border is left, top, right and bottom. A scale is the result's height and width.
Tensor lowerCrop(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 4, 4);
  Ints border = boundedListAttr(node, "border", 4, 0), scale = node.intsAttr("scale", Ints());
  if (!scale.empty())
    scale = boundedListAttr(node, "scale", 2, 0);
  for (int64_t axis : {2, 3}) {
    Expr start = border[3 - axis],
         size = scale.empty() ? x.dim(axis) - start - border[5 - axis] : Expr(scale[axis - 2]);
    b.require(size >= 0 && start + size <= x.dim(axis), [&] {
      return fmt::format("what it keeps of axis {} must lie within its size, {}", axis,
                         x.dim(axis));
    });
    x = b.slice(x, axis, start, size);
  }
  return x;
}

Tensor lowerDynamicSlice(Node &node, Builder &) {
  return node.become("Slice", node.optionalInputs({0, 1, 2, 3}));
}

} // namespace

llvm::ArrayRef<OpLowering> retiredOps() {
  static const OpLowering rows[] = {
      {"Affine", {1}, lowerAffine},
      {"Crop", {1}, lowerCrop},
      {"DynamicSlice", {1}, lowerDynamicSlice},
      {"ImageScaler", {1}, lowerImageScaler},
      {"ParametricSoftplus", {1}, lowerParametricSoftplus},
      {"Scale", {1}, lowerScale},
      {"ScaledTanh", {1}, lowerScaledTanh},
  };
  return rows;
}

} // namespace onnxc::importer
