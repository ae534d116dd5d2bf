// Mixtures of experts. Each token is multiplied with the rows of its own experts, which the kernel
// gathers and widens as it reads them, so no weights are copied.
#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Quantization.h"

#include <cmath>

namespace onnxc::importer {
namespace {

/// Both are [token, choice].
struct Routes {
  Tensor experts, weights;
};

/// Phi-MoE's weights: a softmax over the scores that are nearly as high as the chosen one.
Tensor sparseMixerWeights(Tensor scores, Tensor experts) {
  constexpr double kJitter = 0.01;
  Builder &b = scores.builder();
  if (!experts.dim(1).is(2))
    fail("use_sparse_mixer needs k=2");
  // The axes are [token, choice, expert].
  Tensor chosen = b.unsqueeze(takeAlong(scores, experts, 1), {2}), all = b.unsqueeze(scores, {1});
  Tensor isTaken = b.equal(b.unsqueeze(b.slice(experts, 1, 0, 1), {2}), b.iota(scores.dim(1))) &
                   (b.positions(2, 1, 3) > 0);
  Tensor isFar = (chosen - all) / b.max(b.abs(all), chosen) > 2 * kJitter;
  return 1.0 / b.squeeze(b.sum(b.select(isTaken | isFar, 0, b.exp(all - chosen)), {2}), {2});
}

Routes route(Node &node, const Expr &tokens, const Expr &count, Tensor given) {
  Builder &b = node.input(1).builder();
  Tensor scores = asFloat32(b.reshape(node.input(1), {tokens, count}));
  int64_t k = node.positiveAttr("k", 1);
  b.require(k <= count, [&] { return fmt::format("its k must be at most its {} experts", count); });
  Tensor experts = sortedPositions(scores, /*descending=*/true, k);
  Tensor weights =
      node.boolAttr("use_sparse_mixer", false)
          ? sparseMixerWeights(scores, experts)
          : takeAlong(given ? asFloat32(b.reshape(given, scores.shape())) : b.softmax(scores, {1}),
                      experts, 1);
  return {experts, node.boolAttr("normalize_routing_weights", false) ? weights / b.sum(weights, {1})
                                                                     : weights};
}

Tensor activate(Node &node, Tensor x, Tensor linear) {
  Builder &b = x.builder();
  std::string type =
      node.choiceAttr("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  int64_t fusion = node.intAttr("swiglu_fusion", 0);
  float alpha = node.floatAttr("activation_alpha", 1), beta = node.floatAttr("activation_beta", 0),
        limit = node.floatAttr("swiglu_limit", INFINITY);
  if (type != "swiglu") {
    x = type == "relu"   ? b.max(x, 0)
        : type == "gelu" ? node.apply("com.microsoft.FastGelu", x)
        : type == "silu" ? x * b.sigmoid(x)
                         : x;
    return linear ? x * linear : x;
  }
  if (!linear) {
    Expr half = x.dim(2) / 2;
    int64_t axis = fusion == 2 ? 2 : 3;
    Tensor pairs = b.regroup(x, 2, 3, fusion == 2 ? Shape{2, half} : Shape{half, 2});
    x = pick(pairs, axis, 0);
    linear = pick(pairs, axis, 1);
  }
  if (!std::isinf(limit)) {
    x = b.min(x, limit);
    linear = b.clamp(linear, -limit, limit);
  }
  return x * b.sigmoid(x * alpha) * (linear + beta);
}

/// Gives one of the three layers' weights as [token, choice, output, input], or null.
using Weights = llvm::function_ref<Tensor(size_t layer, Tensor experts, const Expr &inputs)>;

/// Each layer has `stride` inputs from the third on, of which its bias is the last.
Tensor mix(Node &node, Builder &b, size_t stride, Tensor givenWeights, Weights weightsOf) {
  Tensor input = node.inputOfRank(0, 2, 3);
  if (!input.isFloat())
    fail("its input cannot be of type {}", graph::toString(input.elementType()));
  Expr tokens = sym::product(input.shape().drop_back());
  Routes routes = route(node, tokens, node.inputOfRank(2, 3, 3).dim(0), givenWeights);
  auto project = [&](size_t layer, Tensor x) {
    size_t first = 2 + layer * stride, bias = first + stride - 1;
    b.require(eq(node.inputOfRank(first, 3, 3).dim(0), node.input(2).dim(0)),
              [] { return "its layers must have one number of experts"; });
    Tensor weights = asFloat32(weightsOf(layer, routes.experts, x.dim(2)));
    Tensor y = b.squeeze(b.sum(b.unsqueeze(x, {2}) * weights, {3}), {3});
    return node.hasInput(bias)
               ? y + asFloat32(b.take(b.reshape(node.input(bias), {node.input(2).dim(0), y.dim(2)}),
                                      routes.experts, 0))
               : y;
  };
  Tensor x = asFloat32(b.reshape(input, {tokens, 1, input.dim(-1)}));
  Tensor hidden =
      activate(node, project(0, x), node.hasInput(2 + 2 * stride) ? project(2, x) : Tensor());
  Tensor y = b.sum(project(1, hidden) * b.unsqueeze(routes.weights, {2}), {1});
  return b.convert(b.reshape(y, input.shape()), input.elementType());
}

Tensor lowerMoe(Node &node, Builder &b) {
  node.refuseInputsFrom(8);
  return mix(node, b, 2, {}, [&](size_t layer, Tensor experts, const Expr &inputs) {
    // Older files declare the same bytes as [expert, input, output].
    Tensor all = node.input(2 + 2 * layer);
    return b.take(b.regroup(all, 1, 3, {all.dim(1) * all.dim(2) / inputs, inputs}), experts, 0);
  });
}

Tensor lowerQuantizedMoe(Node &node, Builder &b) {
  node.refuseInputsFrom(15);
  node.requireAttr("quant_type", "int");
  int64_t bits = node.intAttr("expert_weight_bits", 4);
  // The scales' shape says what the blocks are.
  node.ignoreAttrs({"block_size"});
  constexpr const char *kPrepacked =
      "its weights must be plain rows, [expert, output, packed input], and not laid out for "
      "CUTLASS; export them with weights_prepacked=0";
  if (node.intAttr("weights_prepacked", -1) > 0)
    fail("{}", kPrepacked);
  auto weightsOf = [&](size_t layer, Tensor experts, const Expr &inputs) {
    Tensor bytes = packedInput(node, 2 + 3 * layer, bits),
           scales = node.inputOfRank(3 + 3 * layer, 2, 3);
    Expr count = bytes.dim(0), outputs = scales.dim(1), perByte = 8 / bits,
         blocks = scales.rank() == 3 ? scales.dim(2) : 1;
    b.require(eq(bytes.dim(1), outputs) && eq(bytes.dim(2) * perByte, inputs),
              [&] { return kPrepacked; });
    // Fusion may store what is broadcast after a gather, which would be for each token.
    auto chosen = [&](Tensor all) {
      all = b.broadcast(b.reshape(all, {count, outputs, blocks, 1}),
                        {count, outputs, blocks, inputs / blocks});
      return b.take(b.regroup(all, 2, 4, inputs), experts, 0);
    };
    Tensor zero = b.scalar(1 << (bits - 1), b.ops().getF32Type());
    if (node.hasInput(11 + layer)) {
      Tensor all = unpackBits(packedInput(node, 11 + layer, bits), bits);
      Expr length = scales.dim(-1);
      b.require(length <= all.dim(-1), [] { return "it has too few zero points"; });
      zero = asFloat32(chosen(b.slice(all, all.rank() - 1, 0, length)));
    }
    return (asFloat32(b.take(unpackBits(bytes, bits), experts, 0)) - zero) *
           asFloat32(chosen(scales));
  };
  return mix(node, b, 3, node.optionalInput(14), weightsOf);
}

} // namespace

llvm::ArrayRef<OpLowering> expertOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.MoE", {1}, lowerMoe, "without tensor cores"},
      {"com.microsoft.QMoE",
       {1},
       lowerQuantizedMoe,
       "integer weights that are not prepacked; without tensor cores"},
  };
  return rows;
}

} // namespace onnxc::importer
