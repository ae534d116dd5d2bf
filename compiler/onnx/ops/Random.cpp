// Random operators. Each number is a hash of the seeds, the draw and its own position.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Reduction.h"
#include "compiler/onnx/ops/Window.h"

#include <llvm/Support/xxhash.h>
#include <numbers>

namespace onnxc::importer {
namespace {

/// The finalizer of SplitMix64, in which every bit of the input reaches every bit of the result.
Tensor mix(Tensor state, Tensor counter) {
  Builder &b = state.builder();
  auto word = [&](uint64_t bits) {
    return b.constant(graph::Constant::ofInts(state.elementType(), {}, static_cast<int64_t>(bits)));
  };
  auto fold = [&](Tensor x, int shift) {
    return b.binary(ScalarFn::Xor, x, b.binary(ScalarFn::Shr, x, shift));
  };
  Tensor x = state + (b.cast(counter, state.elementType()) + 1) * word(0x9e3779b97f4a7c15);
  return fold(fold(fold(x, 30) * word(0xbf58476d1ce4e5b9), 27) * word(0x94d049bb133111eb), 31);
}

/// In (0, 1), as float64 so that no precision setting coarsens it. Each call is a new draw.
Tensor uniform(Node &node, Builder &b, llvm::ArrayRef<Expr> shape, std::optional<double> seed) {
  mlir::Type i64 = b.ops().getI64Type();
  auto own = std::bit_cast<int64_t>(seed ? std::bit_cast<uint64_t>(*seed)
                                         : llvm::xxh3_64bits(node.name()));
  auto [callers, draw, copy] = node.flow.draw(node.name());
  Tensor key =
      b.constant(graph::Constant::ofInts(b.ops().getIntegerType(64, /*isSigned=*/false), {}, own));
  key = mix(mix(key, b.sizes(callers, {}, i64)), b.sizes(draw, {}, i64));
  if (copy > 0)
    key = mix(key, b.sizes(Expr(copy), {}, i64));
  Tensor bits = mix(key, b.reshape(b.iota(sym::product(shape)), shape));
  return (asFloat64(b.binary(ScalarFn::Shr, bits, 12)) + 0.5) * 0x1p-52;
}

Tensor uniform(Node &node, Builder &b, llvm::ArrayRef<Expr> shape) {
  return uniform(node, b, shape,
                 node.hasAttr("seed") ? std::optional<double>(node.floatAttr("seed"))
                                      : std::nullopt);
}

Shape shapeOf(Node &node) {
  if (node.hasInput(0))
    return Shape(node.input(0).shape());
  Ints shape = node.intsAttr("shape");
  return Shape(llvm::ArrayRef(boundedListAttr(node, "shape", shape.size(), 0)));
}

Tensor asResult(Node &node, Tensor values) {
  Builder &b = values.builder();
  return b.cast(values, node.typeAttr("dtype", node.hasInput(0) ? node.input(0).elementType()
                                                                : b.ops().getF32Type()));
}

Tensor lowerRandomUniform(Node &node, Builder &b) {
  double low = node.floatAttr("low", 0), high = node.floatAttr("high", 1);
  return asResult(node, uniform(node, b, shapeOf(node)) * (high - low) + low);
}

/// By the Box-Muller transform.
Tensor lowerRandomNormal(Node &node, Builder &b) {
  Shape pairs = shapeOf(node);
  pairs.insert(pairs.begin(), 2);
  Tensor u = uniform(node, b, pairs);
  Tensor normal = b.sqrt(b.log(pick(u, 0, 0)) * -2) *
                  b.apply(ScalarFn::Cos, pick(u, 0, 1) * (2 * std::numbers::pi));
  return asResult(node, normal * node.floatAttr("scale", 1) + node.floatAttr("mean", 0));
}

Tensor lowerBernoulli(Node &node, Builder &b) {
  Tensor p = asFloat64(node.input(0));
  Tensor valid =
      node.checks.that((p >= 0) & (p <= 1), p, "the probability {value} must be from 0 to 1");
  return orPoison(valid, asResult(node, uniform(node, b, shapeOf(node)) < p));
}

/// The largest of the logits plus Gumbel noise has the distribution of their softmax.
Tensor lowerMultinomial(Node &node, Builder &b) {
  Tensor logits = node.inputOfRank(0, 2, 2);
  Tensor u = uniform(node, b, {logits.dim(0), node.positiveAttr("sample_size", 1), logits.dim(1)});
  Tensor noisy = b.unsqueeze(asFloat64(logits), {1}) - b.log(-b.log(u));
  Tensor top = b.reduce(Combiner::Max, noisy, {2});
  Tensor valid = node.checks.that(top > -HUGE_VAL, top,
                                  "a row has no class to draw: its largest logit is {value}");
  return b.cast(
      b.squeeze(orPoison(valid, positionOfExtreme(Combiner::Max, noisy, 2, /*last=*/false)), {2}),
      node.typeAttr("dtype", b.ops().getI32Type()));
}

Tensor lowerDropout(Node &node, Builder &b) {
  node.ignoreAttrs({"ratio", "seed"});
  Tensor x = node.input(0);
  if (!node.hasInput(2) || node.knownSizes(2) == Shape{0}) {
    node.setOutput(
        1, b.broadcast(b.scalar(1, node.version() < 10 ? x.elementType() : b.ops().getI1Type()),
                       x.shape()));
    return x;
  }
  Tensor ratio = node.hasInput(1) ? asFloat64(b.reshape(node.input(1), {}))
                                  : b.scalar(0.5, b.ops().getF64Type());
  ratio = b.select(b.reshape(node.input(2), {}), ratio, 0);
  ratio = orPoison(node.checks.that((ratio >= 0) & (ratio < 1), ratio,
                                    "the ratio {value} must be at least 0 and below 1"),
                   ratio);
  Tensor keeps = uniform(node, b, x.shape(),
                         node.hasAttr("seed") ? std::optional<double>(node.intAttr("seed"))
                                              : std::nullopt) >= ratio;
  node.setOutput(1, keeps);
  return x * b.cast(keeps, x.elementType()) * b.cast(1.0 / (1.0 - ratio), x.elementType());
}

} // namespace

llvm::ArrayRef<OpLowering> randomOps() {
  static const OpLowering rows[] = {
      {"Bernoulli", {15, 22}, lowerBernoulli},
      {"Dropout", {7, 10, 12, 13, 22}, lowerDropout},
      {"Multinomial", {7, 22}, lowerMultinomial},
      {"RandomNormal", {1, 22}, lowerRandomNormal},
      {"RandomNormalLike", {1, 22}, lowerRandomNormal},
      {"RandomUniform", {1, 22}, lowerRandomUniform},
      {"RandomUniformLike", {1, 22}, lowerRandomUniform},
  };
  return rows;
}

} // namespace onnxc::importer
