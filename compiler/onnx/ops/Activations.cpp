// Activations whose ONNX definition is missing, slower, or loses digits.
#include "compiler/onnx/OpTable.h"

#include <numbers>

namespace onnxc::importer {

static Tensor lowerRelu(Node &node, Builder &b) { return b.max(node.input(0), 0); }

static Tensor lowerLeakyRelu(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return b.select(x < 0, x * node.floatAttr("alpha", 0.01f), x);
}

static Tensor lowerPRelu(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return b.select(x < 0, x * b.broadcast(node.input(1), x.shape()), x);
}

static Tensor lowerClip(Node &node, Builder &b) {
  Tensor x = node.input(0);
  if (node.version() < 11)
    return b.clamp(x, node.floatAttr("min", std::numeric_limits<float>::lowest()),
                   node.floatAttr("max", std::numeric_limits<float>::max()));
  if (node.hasInput(1))
    x = b.max(x, b.reshape(node.input(1), {}));
  return node.hasInput(2) ? b.min(x, b.reshape(node.input(2), {})) : x;
}

static Tensor lowerElu(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return b.select(x < 0, b.apply(ScalarFn::Expm1, x) * node.floatAttr("alpha", 1), x);
}

static Tensor lowerHardSigmoid(Node &node, Builder &b) {
  return b.clamp(node.input(0) * node.floatAttr("alpha", 0.2f) + node.floatAttr("beta", 0.5f), 0,
                 1);
}

static Tensor lowerSoftplus(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return b.max(x, 0) + b.apply(ScalarFn::Log1p, b.exp(-b.abs(x)));
}

/// `x + amount`, toward zero. Integers keep all their digits.
static Tensor shifted(Tensor x, double amount) {
  Builder &b = x.builder();
  if (x.isFloat())
    return x + amount;
  if (!(std::abs(amount) < 0x1p63))
    fail("its bias is {}, which no integer holds", amount);
  Tensor lower = x + static_cast<int64_t>(std::floor(amount));
  if (amount == std::floor(amount))
    return lower;
  return b.select(b.cast(x, b.ops().getF64Type()) < -amount, lower + 1, lower);
}

// ONNX's bodies of these two round the attributes to the input's type.
static Tensor lowerShrink(Node &node, Builder &b) {
  Tensor x = b.atLeastF32(node.input(0)), real = x.isFloat() ? x : b.cast(x, b.ops().getF64Type());
  float bias = node.floatAttr("bias", 0), limit = node.floatAttr("lambd", 0.5F);
  return b.convert(
      b.select(real < -limit, shifted(x, bias), b.select(real > limit, shifted(x, -bias), 0)),
      node.input(0).elementType());
}

static Tensor lowerThresholdedRelu(Node &node, Builder &b) {
  return b.select(b.atLeastF32(node.input(0)) > node.floatAttr("alpha", 1), node.input(0), 0);
}

static Tensor gelu(Tensor x, bool approximate) {
  Builder &b = x.builder();
  Tensor step = approximate ? b.tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi))
                            : b.apply(ScalarFn::Erf, x * (1 / std::numbers::sqrt2));
  return x * 0.5 * (step + 1);
}

static Tensor lowerGelu(Node &node, Builder &) {
  return gelu(node.input(0), node.choiceAttr("approximate", {"none", "tanh"}) == "tanh");
}

template <bool Approximate>
static Tensor lowerBiasedGelu(Node &node, Builder &) {
  return gelu(node.hasInput(1) ? node.input(0) + node.input(1) : node.input(0), Approximate);
}

static Tensor lowerQuickGelu(Node &node, Builder &b) {
  return node.input(0) * b.sigmoid(node.input(0) * node.floatAttr("alpha", 1.702f));
}

llvm::ArrayRef<OpLowering> activationOps() {
  static const OpLowering rows[] = {
      {"Clip", {6, 11, 12, 13}, lowerClip},
      {"Elu", {6, 22}, lowerElu},
      {"Gelu", {20}, lowerGelu},
      {"HardSigmoid", {6, 22}, lowerHardSigmoid},
      {"LeakyRelu", {6, 16}, lowerLeakyRelu},
      {"PRelu", {7, 9, 16}, lowerPRelu},
      {"Relu", {6, 13, 14}, lowerRelu},
      {"Shrink", {9}, lowerShrink},
      {"Softplus", {1, 22}, lowerSoftplus},
      {"ThresholdedRelu", {1, 10, 22}, lowerThresholdedRelu},
      {"com.microsoft.BiasGelu", {1}, lowerBiasedGelu<false>},
      {"com.microsoft.FastGelu", {1}, lowerBiasedGelu<true>},
      {"com.microsoft.Gelu", {1}, lowerBiasedGelu<false>},
      {"com.microsoft.QuickGelu", {1}, lowerQuickGelu},
  };
  return rows;
}

} // namespace onnxc::importer
