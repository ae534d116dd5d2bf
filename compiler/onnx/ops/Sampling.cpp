// Operators that read an image between its pixels.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/TensorRt.h"
#include "compiler/onnx/ops/Window.h"

#include <cmath>

namespace onnxc::importer {
namespace {

/// Positions along one axis, each with its weight.
using Taps = llvm::SmallVector<std::pair<Tensor, Tensor>>;

Taps linearTaps(Tensor at) {
  Tensor low = at.builder().floor(at), share = at - low;
  return {{low, 1.0 - share}, {low + 1, share}};
}

Taps cubicTaps(Tensor at) {
  constexpr double kSlope = -0.75;
  Tensor low = at.builder().floor(at), share = at - low;
  auto near = [](Tensor d) { return (d * (kSlope + 2) - (kSlope + 3)) * d * d + 1; };
  auto far = [](Tensor d) { return (((d - 5) * d + 8) * d - 4) * kSlope; };
  return {{low - 1, far(share + 1)},
          {low, near(share)},
          {low + 1, near(1.0 - share)},
          {low + 2, far(2.0 - share)}};
}

/// The weighted value at each combination of the spatial axes' taps; 0 outside the image. `images`
/// and `channels` index the first two axes.
Tensors weightedCorners(Tensor x, Tensor images, Tensor channels, llvm::ArrayRef<Taps> taps) {
  Builder &b = x.builder();
  Tensors terms;
  std::function<void(Tensors, Tensor, Tensor)> descend = [&](Tensors index, Tensor weight,
                                                             Tensor isInside) {
    auto axis = static_cast<int64_t>(index.size());
    if (axis == x.rank()) {
      Shape shape;
      for (Tensor each : index)
        shape = b.broadcastShapes(shape, each.shape());
      terms.push_back(
          b.select(isInside,
                   b.gather(x, index, Ints(axis, -1), shape) * b.cast(weight, x.elementType()), 0));
      return;
    }
    index.emplace_back();
    for (auto [at, share] : taps[axis - 2]) {
      index.back() = asInt64(at);
      descend(index, weight ? weight * share : share, isInside & (at >= 0) & (at < x.dim(axis)));
    }
  };
  descend({images, channels}, {}, b.scalar(1, b.ops().getI1Type()));
  return terms;
}

Tensor combineAll(ScalarFn fn, llvm::ArrayRef<Tensor> terms) {
  return std::accumulate(
      terms.begin() + 1, terms.end(), terms.front(),
      [&](Tensor all, Tensor next) { return all.builder().binary(fn, all, next); });
}

Tensor checkBatchIndices(Node &node, Tensor indices, const Expr &batch) {
  return node.checks.inRange(indices, 0, batch - 1, batch,
                             "the batch index {value} must be one of the {size} images");
}

Tensor asReal(Tensor x) { return x.isFloat() ? x.builder().atLeastF32(x) : asFloat32(x); }

/// ONNX's own definition squeezes every axis of size 1, and so fails for a batch of one.
Tensor lowerAffineGrid(Node &node, Builder &b) {
  Tensor theta = b.atLeastF32(node.inputOfRank(0, 3, 3));
  Shape size = node.sizesInput(1);
  int64_t spatial = std::ssize(size) - 2;
  b.require(
      sym::Cond::constant(spatial == 2 || spatial == 3) && eq(theta.dim(1), spatial) &&
          eq(theta.dim(2), spatial + 1),
      [] { return "its size must have 4 or 5 entries, and theta be [n, 2, 3] or [n, 3, 4]"; });
  bool aligns = node.boolAttr("align_corners", false);
  auto column = [&](int64_t index) {
    return b.unsqueeze(pick(theta, 2, index), axisRange(1, spatial + 1));
  };
  Tensor grid = column(spatial);
  for (int64_t axis : llvm::seq(spatial)) {
    const Expr &length = size[axis + 2];
    Tensor at = b.cast(b.positions(length, axis + 1, spatial + 2), theta.elementType());
    Tensor unit = aligns ? at * 2 / max(length - 1, 1) - 1 : (at * 2 + 1) / length - 1;
    grid = grid + unit * column(spatial - 1 - axis);
  }
  return b.convert(grid, node.input(0).elementType());
}

Tensor lowerGridSample(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 6),
         grid = b.atLeastF32(node.inputOfRank(1, x.rank(), x.rank()));
  std::string mode = node.choiceAttr("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
              padding = node.choiceAttr("padding_mode", {"zeros", "border", "reflection"});
  bool aligns = node.boolAttr("align_corners", false);
  std::vector<Taps> taps;
  Tensor isPoint;
  for (int64_t axis : llvm::seq<int64_t>(2, x.rank())) {
    Tensor last = b.materialize(x.dim(axis) - 1, grid.elementType()),
           unit = b.unsqueeze(pick(grid, x.rank() - 1, x.rank() - 1 - axis), {1});
    isPoint = both(isPoint, b.equal(unit, unit));
    auto bringInside = [&](Tensor at) {
      double margin = aligns ? 0 : 0.5;
      Tensor span = last + 2 * margin;
      if (padding == "reflection")
        at = b.select(
            span > 0,
            span - b.abs(b.binary(ScalarFn::Rem, b.abs(at + margin), span * 2) - span) - margin, 0);
      return padding == "zeros" ? at : b.clamp(at, 0, last);
    };
    Tensor at = aligns ? (unit + 1) / 2 * last : ((unit + 1) * (last + 1) - 1) / 2;
    if (mode == "nearest")
      taps.push_back({{b.apply(ScalarFn::Round, bringInside(at)), b.scalar(1, at.elementType())}});
    else
      taps.push_back(mode.ends_with("linear") ? linearTaps(bringInside(at)) : cubicTaps(at));
    if (mode.ends_with("cubic"))
      for (auto &[position, weight] : taps.back())
        position = bringInside(position);
  }
  Tensor y =
      combineAll(ScalarFn::Add, weightedCorners(asReal(x), b.positions(x.dim(0), 0, x.rank()),
                                                b.positions(x.dim(1), 1, x.rank()), taps));
  return b.cast(orPoison(isPoint, y), x.elementType());
}

/// The axes are [region, channel, row, column, sample's row, sample's column].
Tensor lowerRoiAlign(Node &node, Builder &b) {
  constexpr int64_t kRank = 6;
  Tensor x = node.inputOfRank(0, 4, 4),
         regions = b.atLeastF32(node.inputOfRank(1, 2, 2)) * node.floatAttr("spatial_scale", 1);
  bool isCentred =
      node.version() >= 16 && node.choiceAttr("coordinate_transformation_mode",
                                              {"half_pixel", "output_half_pixel"}) == "half_pixel";
  int64_t ratio = node.intAttr("sampling_ratio", 0);
  mlir::Type real = regions.elementType();
  Tensor counts = b.scalar(1, real), isSample = b.scalar(1, b.ops().getI1Type()),
         isInside = isSample, isRegion;
  std::vector<Taps> taps;
  for (int64_t side : {0, 1}) {
    auto corner = [&](int64_t first) {
      return b.unsqueeze(pick(regions, 1, first + 1 - side), axisRange(1, kRank));
    };
    int64_t bins = node.positiveAttr(side == 0 ? "output_height" : "output_width", 1);
    Tensor bin = (isCentred ? corner(2) - corner(0) : b.max(corner(2) - corner(0), 1)) / bins;
    Tensor samples =
        ratio > 0 ? b.scalar(static_cast<double>(ratio), real) : b.apply(ScalarFn::Ceil, bin);
    Expr most = ratio > 0 ? ratio
                          : node.flow
                                .sizesOf(asInt64(b.max(b.reduce(Combiner::Max, samples, {0}), 1)),
                                         Sign::NotNegative)
                                .front();
    Tensor sample = b.cast(b.positions(most, 4 + side, kRank), real);
    Tensor at = corner(0) - (isCentred ? 0.5 : 0) +
                b.cast(b.positions(bins, 2 + side, kRank), real) * bin +
                (sample + 0.5) * bin / samples;
    Tensor length = corner(2) - corner(0);
    isRegion = both(isRegion, b.equal(length, length));
    isSample = isSample & (sample < samples);
    isInside = isInside & (at >= -1) & (at <= x.dim(2 + side));
    counts = counts * samples;
    taps.push_back(linearTaps(b.clamp(at, 0, x.dim(2 + side) - 1)));
  }
  Tensors corners =
      weightedCorners(b.atLeastF32(x), b.unsqueeze(node.inputOfRank(2, 1, 1), axisRange(1, kRank)),
                      b.positions(x.dim(1), 1, kRank), taps);
  Tensor y =
      node.choiceAttr("mode", {"avg", "max"}) == "avg"
          ? b.sum(b.select(isSample & isInside, combineAll(ScalarFn::Add, corners), 0), {4, 5}) /
                b.max(counts, 1)
          : b.select(counts > 0,
                     b.reduce(Combiner::Max,
                              b.select(isSample,
                                       b.select(isInside, combineAll(ScalarFn::Max, corners), 0),
                                       -HUGE_VAL),
                              {4, 5}),
                     0);
  return orPoison(checkBatchIndices(node, node.input(2), x.dim(0)),
                  b.convert(b.squeeze(orPoison(isRegion, y), {4, 5}), x.elementType()));
}

Tensor lowerMaxRoiPool(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 4, 4), regions = asFloat32(node.inputOfRank(1, 2, 2));
  Ints bins = boundedListAttr(node, "pooled_shape", 2, 1);
  Tensor scaled = regions * node.floatAttr("spatial_scale", 1),
         pixels = b.apply(ScalarFn::Trunc, scaled + b.apply(ScalarFn::Sign, scaled) / 2);
  Tensor images = asInt64(pick(regions, 1, 0)), y = b.take(x, images, 0),
         hasPixels = b.scalar(1, b.ops().getI1Type());
  for (int64_t axis : {2, 3}) {
    // The axis becomes [bin, pixel].
    auto corner = [&](int64_t column) {
      return b.unsqueeze(pick(pixels, 1, column), axisRange(1, 5));
    };
    Tensor start = corner(4 - axis), size = b.max(corner(6 - axis) - start + 1, 1) / bins[axis - 2];
    Tensor bin = asFloat32(b.positions(bins[axis - 2], axis, 5)),
           pixel = asFloat32(b.positions(x.dim(axis), axis + 1, 5)) - start;
    Tensor isInBin =
        (pixel >= b.floor(bin * size)) & (pixel < b.apply(ScalarFn::Ceil, (bin + 1) * size));
    y = b.squeeze(
        b.reduce(Combiner::Max, b.select(isInBin, b.unsqueeze(y, axis), -HUGE_VAL), axis + 1),
        axis + 1);
    hasPixels = hasPixels & b.squeeze(b.reduce(Combiner::Max, isInBin, axis + 1), axis + 1);
  }
  return orPoison(checkBatchIndices(node, images, x.dim(0)), b.select(hasPixels, y, 0));
}

/// Samples [image, offset group, channel in it, tap, outputs...], and multiplies that by the
/// weights.
Tensor lowerDeformConv(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 3, 6), weight = node.inputOfRank(1, x.rank(), x.rank()),
         offsets = node.inputOfRank(2, x.rank(), x.rank());
  node.ignoreAttrs({"kernel_shape"});
  Window window(node, weight.shape().drop_front(2));
  int64_t spatial = x.rank() - 2, rank = 4 + spatial, groups = node.positiveAttr("group", 1),
          offsetGroups = node.positiveAttr("offset_group", 1);
  Expr numTaps = sym::product(window.kernel), channels = x.dim(1) / offsetGroups;
  offsets = b.regroup(b.atLeastF32(offsets), 1, 2, {offsetGroups, 1, numTaps, spatial});
  std::vector<Taps> taps;
  for (int64_t axis : llvm::seq(spatial)) {
    Tensor tap = b.binary(ScalarFn::Mod,
                          b.positions(numTaps, 3, rank) /
                              sym::product(llvm::ArrayRef(window.kernel).drop_front(axis + 1)),
                          window.kernel[axis]);
    Tensor usual = b.positions(offsets.dim(5 + axis), 4 + axis, rank) * window.strides[axis] -
                   window.low[axis] + tap * window.dilations[axis];
    taps.push_back(linearTaps(b.cast(usual, offsets.elementType()) + pick(offsets, 4, axis)));
  }
  Tensor channel = b.positions(offsetGroups, 1, rank) * channels + b.positions(channels, 2, rank);
  Tensor columns = b.convert(
      combineAll(ScalarFn::Add,
                 weightedCorners(b.atLeastF32(x), b.positions(x.dim(0), 0, rank), channel, taps)),
      x.elementType());
  if (node.hasInput(4))
    columns = columns *
              b.regroup(node.inputOfRank(4, x.rank(), x.rank()), 1, 2, {offsetGroups, 1, numTaps});
  Shape shape = {x.dim(0), weight.dim(0)};
  llvm::append_range(shape, columns.shape().drop_front(4));
  Expr terms = weight.dim(1) * numTaps;
  Tensor y = b.reshape(b.matmul(b.reshape(weight, {groups, weight.dim(0) / groups, terms}),
                                b.reshape(columns, {x.dim(0), groups, terms,
                                                    sym::product(columns.shape().drop_front(4))})),
                       shape);
  return node.hasInput(3) ? y + perChannel(node.input(3), y.dim(1), y.rank()) : y;
}

} // namespace

llvm::ArrayRef<OpLowering> samplingOps() {
  static const OpLowering rows[] = {
      {"AffineGrid", {20}, lowerAffineGrid},
      {"DeformConv", {19, 22}, lowerDeformConv, "up to 4 spatial axes"},
      {"GridSample", {16, 20, 22}, lowerGridSample, "up to 4 spatial axes"},
      {"MaxRoiPool", {1, 22}, lowerMaxRoiPool},
      {"MultiscaleDeformableAttnPlugin_TRT", {1}, lowerDeformableAttention, "in any domain"},
      {"RoiAlign", {10, 16, 22}, lowerRoiAlign},
  };
  return rows;
}

} // namespace onnxc::importer
