// Operators that make a tensor from attributes or sizes.
#include "compiler/onnx/OpTable.h"

#include <cmath>

namespace onnxc::importer {
using graph::Constant;

static Tensor lowerConstant(Node &node, Builder &b) {
  mlir::Type f32 = b.ops().getF32Type(), i64 = b.ops().getI64Type();
  if (node.hasAttr("value_float"))
    return b.scalar(node.floatAttr("value_float"), f32);
  if (node.hasAttr("value_int"))
    return b.constant(Constant::ofInts(i64, {}, node.intAttr("value_int")));
  if (node.hasAttr("value_floats")) {
    auto values = llvm::to_vector_of<double>(node.floatsAttr("value_floats"));
    return b.constant(Constant::ofFloats(f32, {std::ssize(values)}, values));
  }
  if (node.hasAttr("value_ints")) {
    Ints values = node.intsAttr("value_ints");
    return b.constant(Constant::ofInts(i64, {std::ssize(values)}, values));
  }
  return node.tensorAttr("value");
}

static Tensor lowerConstantOfShape(Node &node, Builder &b) {
  Shape shape = node.sizesInput(0);
  for (const Expr &size : shape)
    b.require(size >= 0, [&] {
      return fmt::format("its sizes {} must not be negative", graph::toString(shape));
    });
  Tensor value =
      node.hasAttr("value") ? node.tensorAttr("value") : b.scalar(0, b.ops().getF32Type());
  return node.flow.retype(b.broadcast(b.reshape(value, {}), shape), node.flow.typeOf(value));
}

static Tensor lowerShape(Node &node, Builder &b) {
  Tensor x = node.input(0);
  auto bound = [&](llvm::StringRef name, int64_t ifAbsent) {
    int64_t axis = std::clamp(node.intAttr(name, ifAbsent), -x.rank(), x.rank());
    return axis < 0 ? axis + x.rank() : axis;
  };
  int64_t start = bound("start", 0), count = std::max<int64_t>(bound("end", x.rank()) - start, 0);
  return b.sizes(x.shape().slice(start, count), {count}, b.ops().getI64Type());
}

static Tensor lowerSize(Node &node, Builder &b) {
  return b.sizes(node.input(0).type().getNumElements(), {}, b.ops().getI64Type());
}

static constexpr const char *kZeroDelta = "its delta must not be 0";

static Expr rangeLength(Node &node, Builder &b) {
  if (node.input(0).isFloat() &&
      !(node.knownConstant(0) && node.knownConstant(1) && node.knownConstant(2))) {
    auto number = [&](size_t index) {
      return b.cast(b.reshape(node.input(index), {}), b.ops().getF64Type());
    };
    Tensor delta = number(2);
    delta = orElse(node.checks.that(~b.equal(delta, 0), delta, kZeroDelta), delta, 1);
    Tensor count = b.apply(ScalarFn::Ceil, (number(1) - number(0)) / delta);
    if (!node.checks.followFromSizes(count))
      count = orElse(node.checks.that(count < 0x1p62, count, "it would have {value} elements"),
                     count, 0);
    return max(node.flow.sizesOf(b.cast(count, b.ops().getI64Type()), Sign::Any).front(), 0);
  }
  if (node.input(0).isFloat()) {
    auto number = [&](size_t index) {
      b.reshape(node.input(index), {});
      return node.floatsInput(index).front();
    };
    if (!node.checks.expect(sym::Cond::constant(number(2) != 0), [] { return kZeroDelta; }))
      return 0;
    double count = std::ceil((number(1) - number(0)) / number(2));
    if (!(count < 0x1p62))
      fail("it would have {} elements", count);
    return static_cast<int64_t>(std::max(count, 0.0));
  }
  Expr span = node.sizeInput(1, Sign::Any) - node.sizeInput(0, Sign::Any),
       delta = node.sizeInput(2, Sign::Any);
  return node.checks.expect(ne(delta, 0), [] { return kZeroDelta; }) ? max(-(-span / delta), 0) : 0;
}

static Tensor lowerRange(Node &node, Builder &b) {
  node.ignoreAttrs({"stash_type"});
  Tensor start = b.atLeastF32(b.reshape(node.input(0), {})),
         delta = b.atLeastF32(b.reshape(node.input(2), {}));
  Tensor steps = b.cast(b.iota(rangeLength(node, b)), start.elementType());
  return b.cast(steps * delta + start, node.input(0).elementType());
}

static Tensor lowerEyeLike(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 2, 2);
  Tensor diagonal = b.positions(x.dim(1), 1, 2) - b.positions(x.dim(0), 0, 2);
  return b.cast(b.equal(diagonal, node.intAttr("k", 0)), node.typeAttr("dtype", x.elementType()));
}

llvm::ArrayRef<OpLowering> generatorOps() {
  static const OpLowering rows[] = {
      {"Constant", {1, 9, 11, 12, 13, 19, 21, 23, 24, 25}, lowerConstant, "no sparse tensors"},
      {"ConstantOfShape", {9, 20, 21, 23, 24, 25}, lowerConstantOfShape},
      {"EyeLike", {9, 22}, lowerEyeLike},
      {"Range", {11, 27}, lowerRange},
      {"Shape", {1, 13, 15, 19, 21, 23, 24, 25}, lowerShape},
      {"Size", {1, 13, 19, 21, 23, 24, 25}, lowerSize},
  };
  return rows;
}

} // namespace onnxc::importer
