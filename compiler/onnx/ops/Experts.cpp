// Mixtures of experts. Kernels gather and widen the weights as they read them, so none are copied.
// Few tokens each meet the rows of their own experts. More are sorted by expert into tiles, for a
// grouped product on tensor cores.
#include "compiler/onnx/Codes.h"
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Quantization.h"
#include "compiler/onnx/ops/Routines.h"
#include "passes/graph/FloatRange.h"
#include "passes/graph/SpareBatches.h"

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
  bool normalizes = node.boolAttr("normalize_routing_weights", false);
  auto normalized = [&](Tensor weights) {
    return Routes{experts, normalizes ? weights / b.sum(weights, {1}) : weights};
  };
  if (node.boolAttr("use_sparse_mixer", false))
    return normalized(sparseMixerWeights(scores, experts));
  if (given)
    return normalized(takeAlong(asFloat32(b.reshape(given, scores.shape())), experts, 1));
  // Normalizing cancels the scores that were not chosen.
  return {experts, normalizes ? b.softmax(takeAlong(scores, experts, 1), {1})
                              : takeAlong(b.softmax(scores, {1}), experts, 1)};
}

std::string activationOf(Node &node) {
  return node.choiceAttr("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
}

Tensor activate(Node &node, Tensor x, Tensor linear) {
  Builder &b = x.builder();
  std::string type = activationOf(node);
  float alpha = node.floatAttr("activation_alpha", 1), beta = node.floatAttr("activation_beta", 0),
        limit = node.floatAttr("swiglu_limit", INFINITY);
  if (type != "swiglu") {
    x = type == "relu"   ? b.max(x, 0)
        : type == "gelu" ? node.apply("com.microsoft.FastGelu", x)
        : type == "silu" ? x * b.sigmoid(x)
                         : x;
    return linear ? x * linear : x;
  }
  if (!std::isinf(limit)) {
    x = b.min(x, limit);
    linear = b.clamp(linear, -limit, limit);
  }
  return x * b.sigmoid(x * alpha) * (linear + beta);
}

/// Gives one of the three layers' weights as [experts' axes..., output, input].
using Weights = llvm::function_ref<Tensor(size_t layer, Tensor experts, const Expr &inputs)>;

/// The routes of some tokens, sorted by expert. An expert's last tile is filled up with zeros,
/// which cost the least power. Tiles that are left over go to the last expert that has any, and
/// products may skip them.
struct Tiles {
  Tiles(Tensor chosen, const Expr &numExperts, int64_t rows) {
    Builder &b = chosen.builder();
    Expr routes = chosen.type().getNumElements();
    Expr count = b.facts().simplify(min(routes, (routes + numExperts * (rows - 1)) / rows));
    count = count.constant() ? count : b.define(count);
    Tensor all = makeRoutine<routine::GroupOp>(b, {routes + count * (rows + 1) + 1},
                                               chosen.elementType(), chosen, numExperts, rows);
    Expr start = 0;
    auto nextPart = [&](llvm::ArrayRef<Expr> shape) {
      Expr size = sym::product(shape);
      return b.reshape(b.slice(all, 0, std::exchange(start, start + size), size), shape);
    };
    places = nextPart(chosen.shape());
    sources = nextPart({count, rows});
    experts = nextPart(count);
    isLive = b.positions(count, 0, 3) < nextPart({});
  }

  /// `x` is [tile, row, feature].
  Tensor liveOf(Tensor x) const {
    Tensor y = x.builder().select(isLive, x, 0);
    if (mlir::Operation *op = mlir::Value(y).getDefiningOp(); mlir::Value(y) != mlir::Value(x))
      op->setAttr(kSpareBatchesAttr, mlir::UnitAttr::get(op->getContext()));
    return y;
  }

  /// [tile], [tile, row] and [token, choice]
  Tensor experts, sources, places;
  /// [tile, 1, 1]
  Tensor isLive;
};

class Mixture {
public:
  /// Each layer has `stride` inputs from the third on, of which its bias is the last. The
  /// layers multiply `element`s.
  Mixture(Node &node, size_t stride, mlir::Type element, Weights weightsOf)
      : node(node), b(node.input(0).builder()), stride(stride), element(element),
        weightsOf(weightsOf), numExperts(node.inputOfRank(2, 3, 3).dim(0)) {}

  /// Each way takes all the tokens or none, and kernels without any are not launched.
  Tensor mix(Tensor givenWeights) {
    constexpr int64_t kShortTile = 32, kLongTile = 128;
    Tensor input = node.inputOfRank(0, 2, 3);
    if (!input.isFloat())
      fail("its input cannot be of type {}", graph::toString(input.elementType()));
    Expr tokens = sym::product(input.shape().drop_back());
    Routes routes = route(node, tokens, numExperts, givenWeights);
    Tensor x = b.reshape(input, {tokens, input.dim(-1)});
    Expr numRoutes = tokens * routes.experts.dim(1);
    sym::Cond isFew = 2 * numRoutes <= numExperts || tokens <= 1;
    sym::Cond isMany = !isFew && numRoutes > numExperts * kShortTile;
    Tensors results;
    for (const auto &[rows, applies] :
         {std::pair(int64_t{1}, isFew), {kShortTile, !isFew && !isMany}, {kLongTile, isMany}}) {
      Expr count = b.facts().simplify(sym::select(applies, tokens, 0));
      if (count.is(0) && (rows > 1 || !tokens.is(0)))
        continue;
      count = count.constant() || count == tokens ? count : b.define(count);
      auto own = [&](Tensor all) { return b.slice(all, 0, 0, count); };
      Tensor each = rows == 1 ? byTokens(own(x), own(routes.experts))
                              : byTiles(own(x), own(routes.experts), rows);
      each = b.sum(asFloat32(each) * b.unsqueeze(own(routes.weights), {2}), {1});
      results.push_back(b.convert(each, input.elementType()));
    }
    return b.reshape(b.concat(results, 0), input.shape());
  }

private:
  Tensor multiply(Tensor rows, Tensor weights) {
    int64_t last = weights.rank() - 1;
    return b.matmul(b.convert(rows, element),
                    b.swapAxes(b.convert(weights, element), last - 1, last));
  }

  /// These two give [token, choice, output].
  Tensor byTokens(Tensor x, Tensor experts) {
    return throughLayers(b.unsqueeze(x, {1}), experts, [&](Tensor rows, Tensor weights) {
      return b.squeeze(multiply(b.unsqueeze(rows, {2}), weights), {2});
    });
  }

  Tensor byTiles(Tensor x, Tensor experts, int64_t rows) {
    Tiles tiles(experts, numExperts, rows);
    Tensor sorted = b.select(b.unsqueeze(tiles.sources >= 0, {2}), b.take(x, tiles.sources, 0), 0);
    auto stored = [&](Tensor y) { return tiles.liveOf(b.convert(y, element)); };
    Tensor y = stored(throughLayers(stored(sorted), tiles.experts,
                                    std::bind_front(&Mixture::multiply, this), stored));
    return b.take(b.regroup(y, 0, 2, y.dim(0) * y.dim(1)), tiles.places, 0);
  }

  Tensor throughLayers(Tensor x, Tensor experts, llvm::function_ref<Tensor(Tensor, Tensor)> apply,
                       llvm::function_ref<Tensor(Tensor)> between = {}) {
    bool hasThird = node.hasInput(2 + 2 * stride), inTurns = node.intAttr("swiglu_fusion", 0) != 2;
    // A product for each half of a fused layer lets one kernel end with the activation.
    auto part = [&](Tensor all, int64_t axis, std::optional<int64_t> half) {
      if (!half)
        return all;
      Expr length = all.dim(axis) / 2;
      return pick(b.regroup(all, axis, axis + 1, inTurns ? Shape{length, 2} : Shape{2, length}),
                  axis + inTurns, *half);
    };
    auto project = [&](size_t layer, Tensor rows, std::optional<int64_t> half = {}) {
      size_t first = 2 + layer * stride, bias = first + stride - 1;
      b.require(eq(node.inputOfRank(first, 3, 3).dim(0), numExperts),
                [] { return "its layers must have one number of experts"; });
      Tensor weights = weightsOf(layer, experts, rows.dim(2));
      Tensor y = asFloat32(apply(rows, part(weights, experts.rank(), half)));
      if (!node.hasInput(bias))
        return y;
      Tensor all = b.reshape(node.input(bias), {numExperts, weights.dim(-2)});
      Tensor own = b.take(part(all, 1, half), experts, 0);
      return y + asFloat32(own.rank() == 2 ? b.unsqueeze(own, {1}) : own);
    };
    bool isFused = !hasThird && activationOf(node) == "swiglu";
    Tensor gate = isFused ? project(0, x, 0) : project(0, x);
    Tensor linear = isFused ? project(0, x, 1) : hasThird ? project(2, x) : Tensor();
    Tensor hidden = activate(node, gate, linear);
    return project(1, between ? between(hidden) : hidden);
  }

  Node &node;
  Builder &b;
  size_t stride;
  mlir::Type element;
  Weights weightsOf;
  Expr numExperts;
};

Tensor lowerMoe(Node &node, Builder &b) {
  node.refuseInputsFrom(8);
  auto weightsOf = [&](size_t layer, Tensor experts, const Expr &inputs) {
    // Older files declare the same bytes as [expert, input, output].
    Tensor all = node.input(2 + 2 * layer);
    return b.take(b.regroup(all, 1, 3, {all.dim(1) * all.dim(2) / inputs, inputs}), experts, 0);
  };
  return Mixture(node, 2, node.input(0).elementType(), weightsOf).mix({});
}

/// The input's type, unless the widened weights would overflow it or lose their digits.
mlir::Type typeThatHoldsWeights(Node &node) {
  mlir::Type own = node.input(0).elementType();
  if (!graph::isNarrowFloat(own))
    return own;
  for (size_t input : {3, 6, 9}) {
    std::optional<graph::Constant> scales =
        node.hasInput(input) ? floatsBehind(node.input(input)) : std::nullopt;
    if (scales && scales->shape().size() == 3)
      scales = scales->reshaped({scales->shape()[0], scales->shape()[1], scales->shape()[2], 1});
    // A subnormal times a whole number needs no finer digits than it has.
    if (scales && (!holdsScales(*scales, own) ||
                   (scales->elementType() != own && !holdsEachScale(*scales, own))))
      return mlir::Float32Type::get(own.getContext());
  }
  return own;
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
  return Mixture(node, 3, typeThatHoldsWeights(node), weightsOf).mix(node.optionalInput(14));
}

} // namespace

llvm::ArrayRef<OpLowering> expertOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.MoE", {1}, lowerMoe},
      {"com.microsoft.QMoE", {1}, lowerQuantizedMoe, "integer weights that are not prepacked"},
  };
  return rows;
}

} // namespace onnxc::importer
