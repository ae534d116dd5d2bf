// The builder's ops that combine many elements into one.
#include "ir/graph/Builder.h"

#include <fmt/format.h>

using namespace mlir;
using onnxc::sym::Expr;

namespace onnxc::graph {

ConvGeometry geometryOf(ConvOp conv) {
  return {.strides = SmallVector<int64_t>(conv.getStrides()),
          .dilations = SmallVector<int64_t>(conv.getDilations()),
          .low = Shape(conv.getLow()),
          .high = Shape(conv.getHigh()),
          .groups = static_cast<int64_t>(conv.getGroups()),
          .transposed = conv.getTransposed()};
}

Shape ConvGeometry::resultShape(ArrayRef<Expr> input, ArrayRef<Expr> weight) const {
  Shape shape{input[0], transposed ? weight[1] * groups : weight[0]};
  for (size_t i : llvm::seq(strides.size())) {
    Expr reach = (weight[i + 2] - 1) * dilations[i] + 1;
    Expr pads = low[i] + high[i];
    shape.push_back(transposed ? (input[i + 2] - 1) * strides[i] + reach - pads
                               : (input[i + 2] + pads - reach) / strides[i] + 1);
  }
  return shape;
}

Tensor Builder::reduce(Combiner combiner, Tensor x, Axes axes) {
  Shape shape(x.shape());
  SmallVector<int64_t> sorted(axes);
  llvm::sort(sorted);
  for (int64_t axis : axes)
    shape[axis] = 1;
  if (x.shape() == Exprs(shape))
    return x;
  return create<ReduceOp>(shape, x.elementType(), combiner, x, Axes(sorted));
}

Tensor Builder::mean(Tensor x, Axes axes) {
  Expr count = 1;
  for (int64_t axis : axes)
    count = count * x.dim(axis);
  return count.is(1) ? x : sum(x, axes) / count;
}

Tensor Builder::softmax(Tensor x, Axes axes) {
  Tensor wide = atLeastF32(x); // A long sum in f16 drops its small terms.
  Tensor powers = exp(wide - reduce(Combiner::Max, wide, axes));
  return convert(powers / sum(powers, axes), x.elementType());
}

Tensor Builder::scatter(Combiner combiner, Tensor x, Tensor offsets, Tensor updates) {
  Shape shape = broadcastShapes(offsets.shape(), updates.shape());
  // Atomic operations take whole words.
  Type own = x.elementType(), word = byteWidth(own) >= 4 ? own
                                     : x.isFloat()       ? Type(builder.getF32Type())
                                                         : builder.getI32Type();
  Tensor wide = cast(x, word);
  updates = broadcast(cast(updates, word), shape);
  return cast(create<ScatterOp>(x.shape(), word, CombinerAttr::get(builder.getContext(), combiner),
                                wide, broadcast(offsets, shape), updates),
              own);
}

Tensor Builder::scatter(Tensor x, Tensor offsets, Tensor updates) {
  Shape shape = broadcastShapes(offsets.shape(), updates.shape());
  offsets = broadcast(offsets, shape);
  updates = broadcast(cast(updates, x.elementType()), shape);
  return create<ScatterOp>(x.shape(), x.elementType(), CombinerAttr(), x, offsets, updates);
}

Tensor Builder::pool(Combiner combiner, Tensor x, const PoolGeometry &geometry, Exprs shape) {
  return create<PoolOp>(shape, x.elementType(), combiner, x, Axes(geometry.window),
                        Axes(geometry.strides), Axes(geometry.dilations), Exprs(geometry.low));
}

static Type elementOfProduct(Tensor a, Tensor b, std::optional<Factors> codes) {
  if (codes)
    return sumTypeOf(*codes, a.type().getContext());
  if (a.elementType() != b.elementType())
    throw InvalidOperands(fmt::format("the factors must have one type, but are {} and {}",
                                      toString(a.elementType()), toString(b.elementType())));
  return a.elementType();
}

static FactorsAttr attributeOf(std::optional<Factors> codes, OpBuilder &builder) {
  return codes ? FactorsAttr::get(builder.getContext(), *codes) : FactorsAttr();
}

Tensor Builder::matmul(Tensor lhs, Tensor rhs, std::optional<Factors> codes) {
  Type element = elementOfProduct(lhs, rhs, codes);
  require(eq(lhs.dim(-1), rhs.dim(-2)), [&] {
    return fmt::format("to multiply {} by {}, the inner sizes {} and {} must be equal",
                       toString(lhs.shape()), toString(rhs.shape()), lhs.dim(-1), rhs.dim(-2));
  });
  Shape batch = broadcastShapes(lhs.shape().drop_back(2), rhs.shape().drop_back(2));
  auto batched = [&](const Expr &rows, const Expr &columns) {
    Shape shape = batch;
    shape.append({rows, columns});
    return shape;
  };
  lhs = broadcast(lhs, batched(lhs.dim(-2), lhs.dim(-1)));
  rhs = broadcast(rhs, batched(rhs.dim(-2), rhs.dim(-1)));
  return create<MatmulOp>(batched(lhs.dim(-2), rhs.dim(-1)), element, lhs, rhs,
                          attributeOf(codes, builder));
}

Tensor Builder::conv(Tensor input, Tensor weight, const ConvGeometry &geometry,
                     std::optional<Factors> codes) {
  Type element = elementOfProduct(input, weight, codes);
  int64_t groups = geometry.groups;
  Expr channels = geometry.transposed ? weight.dim(0) : weight.dim(1) * groups;
  require(eq(input.dim(1), channels), [&] {
    return fmt::format("the input has {} channels, but the weight {} with group={} needs {}",
                       input.dim(1), toString(weight.shape()), groups, channels);
  });
  require(eq(weight.dim(0) % groups, 0), [&] {
    return fmt::format("the weight's {} {} channels must be divisible by group={}", weight.dim(0),
                       geometry.transposed ? "input" : "output", groups);
  });
  Shape shape = geometry.resultShape(input.shape(), weight.shape());
  TensorType type = makeType(shape, element);
  for (int64_t axis : llvm::seq<int64_t>(2, input.rank())) {
    const Expr &low = geometry.low[axis - 2];
    const Expr &high = geometry.high[axis - 2];
    require(weight.dim(axis) > 0, [&] {
      return fmt::format("the weight {} must have a kernel that is not empty",
                         toString(weight.shape()));
    });
    require(type.getDim(axis) >= (geometry.transposed ? 0 : 1), [&] {
      if (geometry.transposed)
        return fmt::format("on axis {}, the pads {} and {} leave a negative output size, {}", axis,
                           low, high, shape[axis]);
      return fmt::format("on axis {}, the kernel ({} with dilation {}) must fit in the input ({} "
                         "with pads {} and {})",
                         axis, weight.dim(axis), geometry.dilations[axis - 2], input.dim(axis), low,
                         high);
    });
  }
  return create<ConvOp>(shape, element, input, weight, Axes(geometry.strides),
                        Axes(geometry.dilations), Exprs(geometry.low), Exprs(geometry.high),
                        static_cast<uint64_t>(groups), geometry.transposed,
                        attributeOf(codes, builder));
}

Scoring scoringOf(AttentionOp op) {
  return {op.getScale().convertToFloat(),
          op.getBias(),
          op.getMask(),
          op.getNanIsZero(),
          op.getEarliestAttr(),
          op.getLatestAttr(),
          op.getLengths(),
          op.getCap() ? op.getCap()->convertToFloat() : 0,
          op.getSink()};
}

sym::Cond Scoring::sees(const Expr &distance) const {
  return (earliest ? distance >= earliest.getValue() : sym::Cond()) &&
         (latest ? distance <= latest.getValue() : sym::Cond());
}

Tensor Builder::attention(Tensor query, Tensor key, Tensor value, const Scoring &scoring) {
  Shape shape(query.shape());
  shape.back() = key.dim(2);
  auto spread = [&](Value x) -> Value { return x ? broadcast(tensor(x), shape) : Tensor(); };
  Value bias = spread(scoring.bias), mask = spread(scoring.mask);
  Value sink =
      scoring.sink ? broadcast(tensor(scoring.sink), {shape[0], shape[1], 1, 1}) : Tensor();
  shape.back() = value.dim(3);
  return create<AttentionOp>(shape, value.elementType(), query, key, value, bias, mask, sink,
                             scoring.lengths, llvm::APFloat(scoring.scale), scoring.nanIsZero,
                             scoring.earliest, scoring.latest,
                             scoring.cap != 0 ? ops().getF32FloatAttr(scoring.cap) : FloatAttr());
}

} // namespace onnxc::graph
