// What ONNX Runtime's optimizers make of several operators, taken apart again.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

Tensor silu(Tensor x) { return x * x.builder().sigmoid(x); }

Tensor lowerFusedConv(Node &node, Builder &b) {
  std::string activation = node.choiceAttr("activation", {"", "Clip", "HardSigmoid", "HardSwish",
                                                          "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  std::vector<float> given = node.floatsAttr("activation_params", std::vector<float>());
  Tensor y = node.become("Conv", node.optionalInputs({0, 1, 2}));
  y = node.hasInput(3) ? y + node.input(3) : y;
  if (activation == "Clip") {
    checkLength("activation_params", given.size(), 2);
    return b.clamp(y, given[0], given[1]);
  }
  Attributes attributes;
  if (activation == "LeakyRelu" || activation == "HardSigmoid")
    for (auto [name, value] : llvm::zip(std::array{"alpha", "beta"}, given))
      attributes[name] = value;
  return activation.empty() ? y : node.apply(activation, y, attributes);
}

Tensor lowerFusedGemm(Node &node, Builder &) {
  std::string activation =
      node.choiceAttr("activation", {"", "Celu", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu",
                                     "ParametricSoftplus", "Relu", "ScaledTanh", "Selu", "Sigmoid",
                                     "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  Attributes attributes;
  for (std::string name : {"alpha", "beta", "gamma"})
    if (node.hasAttr("activation_" + name))
      attributes[name] = node.floatAttr("activation_" + name);
  Tensor y = node.become("Gemm", node.optionalInputs({0, 1, 2}));
  return activation.empty() ? y : node.apply(activation, y, attributes);
}

Tensor lowerGemmFastGelu(Node &node, Builder &) {
  return node.apply("com.microsoft.FastGelu",
                    {node.apply("MatMul", node.optionalInputs({0, 1})), node.optionalInput(2)});
}

Tensor lowerNhwcConv(Node &node, Builder &) {
  auto operand = [&](size_t index) { return channelsFirstIf(true, node.inputOfRank(index, 3)); };
  return channelsLastIf(true, node.become("Conv", {operand(0), operand(1), node.optionalInput(2)}));
}

Tensor lowerNhwcMaxPool(Node &node, Builder &) {
  return channelsLastIf(true,
                        node.become("MaxPool", channelsFirstIf(true, node.inputOfRank(0, 3))));
}

template <bool Skips>
Tensor lowerGroupNorm(Node &node, Builder &b) {
  bool isLast = node.boolAttr("channels_last", true);
  Tensor x = channelsFirstIf(isLast, node.inputOfRank(0, 3));
  if (Skips) {
    Tensor skip = node.inputOfRank(3, 2);
    skip = skip.rank() == 2 ? b.unsqueeze(skip, axisRange(2, x.rank()))
                            : channelsFirstIf(isLast, skip);
    x = x + b.broadcast(skip, x.shape());
    x = node.hasInput(4) ? x + perChannel(node.input(4), x.dim(1), x.rank()) : x;
    node.setOutput(1, channelsLastIf(isLast, x));
  }
  // The scale and shift may be float32 beside a float16 input.
  Tensor wide = b.atLeastF32(x);
  Tensor y = node.apply(
      "GroupNormalization", {wide, b.atLeastF32(node.input(1)), b.atLeastF32(node.input(2))},
      {{"num_groups", node.positiveAttr("groups")}, {"epsilon", node.floatAttr("epsilon", 1e-5F)}});
  int64_t activation = node.intAttr("activation");
  if (activation != 0 && activation != 1)
    fail("its attribute activation is {}, and must be 0 or 1", activation);
  return channelsLastIf(isLast, b.convert(activation == 1 ? silu(y) : y, x.elementType()));
}

Tensor lowerBiasAdd(Node &node, Builder &) { return node.input(0) + node.input(1) + node.input(2); }

Tensor lowerBiasSplitGelu(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 1) + node.input(1);
  int64_t last = x.rank() - 1;
  Tensor halves = b.regroup(x, last, last + 1, {2, x.dim(last) / 2});
  return pick(halves, last, 0) * node.apply("Gelu", pick(halves, last, 1));
}

/// Each row of the bias serves neighbouring rows of the data, or else the rows take turns.
Tensor lowerBiasSoftmax(Node &node, Builder &b) {
  Tensor x = node.input(0), bias = node.input(1);
  Expr length = sym::product(x.shape().drop_front(node.axisAttr("axis", x.rank(), 1))),
       rows = bias.type().getNumElements() / length,
       repeats = x.type().getNumElements() / bias.type().getNumElements();
  bool isInner = node.intAttr("is_inner_broadcast") != 0;
  Tensor sum = b.reshape(x, isInner ? Shape{rows, repeats, length} : Shape{repeats, rows, length}) +
               b.reshape(bias, isInner ? Shape{rows, 1, length} : Shape{1, rows, length});
  return b.reshape(node.apply("Softmax", sum), x.shape());
}

/// T5's buckets: one for each near distance, and then ever wider ones.
Tensor lowerRelativePositionBias(Node &node, Builder &b) {
  Tensor table = node.inputOfRank(0, 2, 2);
  std::optional<int64_t> rows = table.dim(0).constant();
  bool isBidirectional = node.boolAttr("is_bidirectional", false);
  int64_t buckets = rows.value_or(0) / (isBidirectional ? 2 : 1), exact = buckets / 2,
          farthest = node.positiveAttr("max_distance");
  if (exact == 0 || farthest <= exact)
    fail("its table must have a fixed number of buckets, which max_distance exceeds");
  Tensor ahead = b.positions(node.sizeInput(2), 1, 2) - b.positions(node.sizeInput(1), 0, 2),
         distance = isBidirectional ? b.abs(ahead) : b.max(-ahead, 0);
  // In float32 the logarithm would put some distances into the bucket before.
  constexpr double kRoundingSlack = 1e-9;
  Tensor far = b.log(asFloat64(b.max(distance, exact)) / exact) *
                   (static_cast<double>(buckets - exact) /
                    std::log(static_cast<double>(farthest) / static_cast<double>(exact))) +
               kRoundingSlack;
  Tensor bucket = b.select(distance < exact, distance, b.min(asInt64(far) + exact, buckets - 1));
  bucket = isBidirectional ? b.select(ahead > 0, bucket + buckets, bucket) : bucket;
  // The table is declared as [bucket, head], but holds its transpose.
  return b.unsqueeze(b.take(b.reshape(table, {table.dim(1), table.dim(0)}), bucket, 1), {0});
}

Tensor lowerGatedAdd(Node &node, Builder &) {
  return node.input(0) + node.input(1) * node.input(2);
}

Tensor lowerGatedRmsNorm(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 1), scale = node.inputOfRank(1, 1, 1);
  Tensor heads = b.regroup(x, x.rank() - 1, x.rank(), {x.dim(-1) / scale.dim(0), scale.dim(0)});
  Tensor y = node.become("RMSNormalization", {b.atLeastF32(heads), b.atLeastF32(scale)});
  return b.convert(b.reshape(y, x.shape()) * silu(b.atLeastF32(node.input(2))), x.elementType());
}

Tensor lowerLinearAttentionGate(Node &node, Builder &b) {
  if (node.hasInput(3))
    node.setOutput(1, node.apply("Sigmoid", node.input(3)));
  return b.convert(node.apply("Softplus", b.atLeastF32(node.input(0)) + node.input(1)) *
                       node.input(2),
                   node.input(0).elementType());
}

Tensor lowerLinearAttention(Node &node, Builder &) {
  node.requireAttr("state_window", 0);
  return node.become("LinearAttention", node.optionalInputs({0, 1, 2, 3, 4, 5}));
}

Tensor lowerCausalConvWithState(Node &node, Builder &) {
  node.requireAttr("channels_last", 0);
  node.requireAttr("dilation", 1);
  node.requireAttr("ndim", 1);
  node.requireAttr("state_window", 0);
  return node.become("CausalConvWithState", node.optionalInputs({0, 1, 2, 3}));
}

Tensor lowerCopy(Node &node, Builder &) { return node.input(0); }

} // namespace

llvm::ArrayRef<OpLowering> fusionOps() {
  static const OpLowering rows[] = {
      {"MemcpyFromHost", {1}, lowerCopy},
      {"MemcpyToHost", {1}, lowerCopy},
      {"com.microsoft.BiasAdd", {1}, lowerBiasAdd},
      {"com.microsoft.BiasSoftmax", {1}, lowerBiasSoftmax},
      {"com.microsoft.BiasSplitGelu", {1}, lowerBiasSplitGelu},
      {"com.microsoft.CausalConvWithState",
       {1},
       lowerCausalConvWithState,
       "one axis, channels first, no dilation or state window"},
      {"com.microsoft.FusedConv", {1}, lowerFusedConv},
      {"com.microsoft.FusedGemm", {1}, lowerFusedGemm},
      {"com.microsoft.GatedAdd", {1}, lowerGatedAdd},
      {"com.microsoft.GatedRMSNorm", {1}, lowerGatedRmsNorm},
      {"com.microsoft.GemmFastGelu", {1}, lowerGemmFastGelu},
      {"com.microsoft.GroupNorm", {1}, lowerGroupNorm<false>},
      {"com.microsoft.LinearAttention", {1}, lowerLinearAttention, "no state window"},
      {"com.microsoft.LinearAttentionGate", {1}, lowerLinearAttentionGate},
      {"com.microsoft.NhwcConv", {1}, lowerNhwcConv},
      {"com.microsoft.NhwcMaxPool", {1}, lowerNhwcMaxPool},
      {"com.microsoft.RelativePositionBias", {1}, lowerRelativePositionBias},
      {"com.microsoft.SkipGroupNorm", {1}, lowerGroupNorm<true>},
  };
  return rows;
}

} // namespace onnxc::importer
