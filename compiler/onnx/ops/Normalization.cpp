// Norms and softmax. Their statistics are taken in at least f32.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Reduction.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

/// Centring first keeps the variance's digits when the mean is large.
struct Standardized {
  Standardized(Tensor input, llvm::ArrayRef<int64_t> axes, float epsilon) {
    Builder &b = input.builder();
    Tensor x = b.atLeastF32(input);
    mean = b.mean(x, axes);
    Tensor centred = x - mean;
    variance = b.mean(centred * centred, axes);
    inverseDeviation = b.rsqrt(variance + epsilon);
    values = centred * inverseDeviation;
  }

  Tensor mean, variance, inverseDeviation, values;
};

float epsilonOf(Node &node) { return node.floatAttr("epsilon", 1e-5f); }

/// The result has the type of `like`. `shift` may be null.
Tensor scaleAndShift(Tensor values, Tensor scale, Tensor shift, Tensor like) {
  Builder &b = values.builder();
  auto fitted = [&](Tensor x) {
    return b.broadcast(b.convert(x, values.elementType()), values.shape());
  };
  values = values * fitted(scale);
  return b.convert(shift ? values + fitted(shift) : values, like.elementType());
}

Tensor channelInput(Node &node, size_t index, Tensor x) {
  return perChannel(node.input(index), x.dim(1), x.rank());
}

Tensor lowerBatchNormalization(Node &node, Builder &b) {
  Tensor input = node.inputOfRank(0, 1);
  Tensor x = input.rank() == 1 ? b.unsqueeze(input, {1}) : input;
  float momentum = node.floatAttr("momentum", 0.9f);
  bool isPerChannel = node.boolAttr("spatial", true);
  mlir::Type wide = b.atLeastF32(x).elementType();
  auto parameter = [&](size_t index) {
    return b.convert(isPerChannel ? channelInput(node, index, x) : node.input(index), wide);
  };
  if (!node.boolAttr("training_mode", false)) {
    Tensor scale = parameter(1) / b.sqrt(parameter(4) + epsilonOf(node));
    Tensor shift = parameter(2) - parameter(3) * scale;
    return b.reshape(x * b.convert(scale, x.elementType()) + b.convert(shift, x.elementType()),
                     input.shape());
  }
  Ints axes = axisRange(1, x.rank());
  axes[0] = 0;
  Standardized batch(x, axes, epsilonOf(node));
  for (auto [index, current] : {std::pair(3, batch.mean), std::pair(4, batch.variance)}) {
    Tensor running = parameter(index) * momentum + current * (1 - momentum);
    node.setOutput(index - 2, b.convert(b.reshape(running, node.input(index).shape()),
                                        node.input(index).elementType()));
  }
  return b.reshape(scaleAndShift(batch.values, parameter(1), parameter(2), x), input.shape());
}

Tensor lowerInstanceNormalization(Node &node, Builder &) {
  Tensor x = node.inputOfRank(0, 2);
  return scaleAndShift(Standardized(x, axisRange(2, x.rank()), epsilonOf(node)).values,
                       channelInput(node, 1, x), channelInput(node, 2, x), x);
}

Tensor lowerGroupNormalization(Node &node, Builder &b) {
  node.ignoreAttrs({"stash_type"});
  Tensor x = node.inputOfRank(0, 2);
  int64_t groups = node.positiveAttr("num_groups");
  Tensor grouped = b.regroup(x, 1, 2, {groups, x.dim(1) / groups});
  Tensor values = Standardized(grouped, axisRange(2, grouped.rank()), epsilonOf(node)).values;
  // Version 18 has a scale for each group, not each channel.
  if (node.version() >= 21)
    values = b.reshape(values, x.shape());
  return b.reshape(
      scaleAndShift(values, channelInput(node, 1, values), channelInput(node, 2, values), x),
      x.shape());
}

Ints trailingAxes(Node &node, Tensor x) {
  node.ignoreAttrs({"stash_type"});
  return axisRange(node.axisAttr("axis", x.rank(), -1), x.rank());
}

Tensor lowerLayerNormalization(Node &node, Builder &b) {
  Tensor x = node.input(0);
  mlir::Type stash = node.typeAttr("stash_type", b.ops().getF32Type());
  Standardized norm(x, trailingAxes(node, x), epsilonOf(node));
  node.setOutput(1, b.cast(norm.mean, stash));
  node.setOutput(2, b.cast(norm.inverseDeviation, stash));
  return scaleAndShift(norm.values, node.input(1), node.optionalInput(2), x);
}

struct DividedByRms {
  DividedByRms(Tensor input, llvm::ArrayRef<int64_t> axes, float epsilon) {
    Builder &b = input.builder();
    Tensor x = b.atLeastF32(input);
    inverseDeviation = b.rsqrt(b.mean(x * x, axes) + epsilon);
    values = x * inverseDeviation;
  }

  Tensor inverseDeviation, values;
};

Tensor lowerRmsNormalization(Node &node, Builder &) {
  Tensor x = node.input(0), scale = node.input(1);
  DividedByRms norm(x, trailingAxes(node, x), epsilonOf(node));
  node.setOutput(1, norm.inverseDeviation);
  return scaleAndShift(norm.values, scale, {}, scale);
}

template <bool Centres>
Tensor lowerSkipLayerNormalization(Node &node, Builder &b) {
  size_t bias = Centres ? 4 : 3;
  Tensor sum = node.inputOfRank(0, 1) + node.input(1);
  if (node.hasInput(bias))
    sum = sum + node.input(bias);
  std::conditional_t<Centres, Standardized, DividedByRms> norm(sum, sum.rank() - 1,
                                                               node.floatAttr("epsilon", 1e-12f));
  if constexpr (Centres)
    node.setOutput(1, norm.mean);
  else
    node.setOutput(1,
                   b.broadcast(b.scalar(0, b.ops().getF32Type()), norm.inverseDeviation.shape()));
  node.setOutput(2, norm.inverseDeviation);
  node.setOutput(3, sum);
  return scaleAndShift(norm.values, node.input(2), Centres ? node.optionalInput(3) : Tensor(), sum);
}

Tensor lowerLpNormalization(Node &node, Builder &b) {
  Tensor x = b.atLeastF32(node.input(0));
  int64_t axis = node.axisAttr("axis", x.rank(), -1), p = node.intAttr("p", 2);
  if (p != 1 && p != 2)
    fail("its attribute p is {}, and must be 1 or 2", p);
  Tensor norm = p == 1 ? b.sum(b.abs(x), axis) : b.sqrt(b.sum(x * x, axis));
  return b.convert(b.select(b.equal(norm, 0), 0, x / norm), node.input(0).elementType());
}

Tensor lowerLrn(Node &node, Builder &b) {
  Tensor x = b.atLeastF32(node.inputOfRank(0, 2));
  int64_t size = node.positiveAttr("size");
  Ints ones(x.rank(), 1);
  graph::PoolGeometry neighbours = {ones, ones, ones, Shape(x.rank(), 0)};
  neighbours.window[1] = size;
  neighbours.low[1] = (size - 1) / 2;
  Tensor squares = b.pool(Combiner::Add, x * x, neighbours, x.shape());
  Tensor base = squares * (node.floatAttr("alpha", 1e-4f) / static_cast<double>(size)) +
                node.floatAttr("bias", 1);
  return b.convert(x * b.binary(ScalarFn::Pow, base, -node.floatAttr("beta", 0.75f)),
                   node.input(0).elementType());
}

/// Before version 13, these run over all axes from `axis` on, not over that one alone.
Ints softmaxAxes(Node &node) {
  int64_t rank = node.input(0).rank();
  bool oneAxis = node.version() >= 13;
  int64_t axis = node.axisAttr("axis", rank, oneAxis ? -1 : 1);
  return axisRange(axis, oneAxis ? axis + 1 : rank);
}

Tensor lowerSoftmax(Node &node, Builder &b) { return b.softmax(node.input(0), softmaxAxes(node)); }

Tensor lowerLogSoftmax(Node &node, Builder &b) {
  Ints axes = softmaxAxes(node);
  Tensor x = b.atLeastF32(node.input(0));
  Tensor shifted = x - b.reduce(Combiner::Max, x, axes);
  return b.convert(shifted - b.log(b.sum(b.exp(shifted), axes)), node.input(0).elementType());
}

Tensor lowerHardmax(Node &node, Builder &b) {
  Ints axes = softmaxAxes(node);
  Tensor x = node.input(0);
  int64_t axis = axes.front();
  Tensor rows =
      b.regroup(x, axis, axes.back() + 1, {sym::product(x.shape().slice(axis, axes.size()))});
  Tensor isFirst = b.equal(b.positions(rows.dim(axis), axis, rows.rank()),
                           positionOfExtreme(Combiner::Max, rows, axis, /*last=*/false));
  return b.reshape(b.cast(isFirst, x.elementType()), x.shape());
}

} // namespace

llvm::ArrayRef<OpLowering> normalizationOps() {
  static const OpLowering rows[] = {
      {"BatchNormalization", {7, 9, 14, 15}, lowerBatchNormalization},
      {"GroupNormalization", {18, 21}, lowerGroupNormalization},
      {"Hardmax", {1, 11, 13}, lowerHardmax},
      {"InstanceNormalization", {6, 22}, lowerInstanceNormalization},
      {"LRN", {1, 13}, lowerLrn},
      {"LayerNormalization", {1, 17}, lowerLayerNormalization},
      {"LogSoftmax", {1, 11, 13}, lowerLogSoftmax},
      {"LpNormalization", {1, 22}, lowerLpNormalization},
      {"RMSNormalization", {23}, lowerRmsNormalization},
      {"SimplifiedLayerNormalization", {1}, lowerRmsNormalization},
      {"Softmax", {1, 11, 13}, lowerSoftmax},
      {"com.microsoft.SkipLayerNormalization", {1}, lowerSkipLayerNormalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", {1}, lowerSkipLayerNormalization<false>},
  };
  return rows;
}

} // namespace onnxc::importer
