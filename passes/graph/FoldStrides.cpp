// A convolution of few channels -> one whose channels hold neighbouring pixels (a partial im2col).
//
// Tensor cores need 8 channels, so a network's first 7x7 convolution of 3 channels would sum
// 7 * 7 * 8 products. As 7x1 of 21 channels it sums 7 * 24, and reads whole lines. A patch
// embedding becomes a plain 1x1 convolution. The copy that this needs replaces the one that would
// pad the channels.
//
// No tap is added: its weight of zero would spread a NaN to a result that does not depend on it.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// For each spatial axis, how many taps become channels: 1, the stride, or all of them.
using Widths = SmallVector<int64_t>;

/// In products for each result. Writing a channel and reading it again costs as much as a few.
/// Fewer taps break a tie.
static std::pair<int64_t, int64_t> costOf(ArrayRef<int64_t> filter, ArrayRef<int64_t> strides,
                                          const Widths &widths) {
  constexpr int64_t kCopyCost = 3;
  int64_t channels = filter[1], taps = 1, copies = 1;
  for (auto [size, stride, width] : llvm::zip(filter.drop_front(2), strides, widths)) {
    channels *= width;
    taps *= size / width;
    copies *= width == 1 ? stride : 1;
  }
  return {llvm::alignToPowerOf2(channels, kChannelMultiple) * (taps + kCopyCost * copies), taps};
}

static Widths chooseWidths(ArrayRef<int64_t> filter, ArrayRef<int64_t> strides) {
  SmallVector<Widths> choices = {{}};
  for (auto [size, stride] : llvm::zip(filter.drop_front(2), strides))
    for (const Widths &before : std::exchange(choices, {}))
      for (int64_t width : {int64_t{1}, size % stride == 0 ? stride : 1, size})
        choices.emplace_back(before).push_back(width);
  return *llvm::min_element(choices, [&](const Widths &a, const Widths &b) {
    return costOf(filter, strides, a) < costOf(filter, strides, b);
  });
}

/// [n, c, sizes...] -> [n, c * widths..., counts...], where window i starts at i * step.
static Tensor windowsToChannels(Tensor x, ArrayRef<sym::Expr> counts, ArrayRef<int64_t> steps,
                                const Widths &widths) {
  graph::Builder &b = x.builder();
  int64_t spatial = std::ssize(widths), rank = 2 + 2 * spatial;
  // Channels last, as it will be stored.
  Shape shape{x.dim(0)};
  llvm::append_range(shape, counts);
  shape.push_back(x.dim(1));
  shape.append(widths.begin(), widths.end());
  SmallVector<Tensor> positions;
  SmallVector<int64_t> axes{0, spatial + 1}, order{0, spatial + 1};
  for (int64_t axis : llvm::seq(spatial)) {
    order.push_back(axis + 1);
    axes.push_back(widths[axis] == 1 ? axis + 1 : -1);
    if (widths[axis] > 1)
      positions.push_back(b.positions(counts[axis], axis + 1, rank) * steps[axis] +
                          b.positions(widths[axis], spatial + 2 + axis, rank));
  }
  Tensor windows = b.gather(x, positions, axes, shape);
  sym::Expr channels = sym::product(ArrayRef(shape).drop_front(spatial + 1));
  return b.transpose(b.regroup(windows, spatial + 1, rank, channels), order);
}

/// [k, c, a * s, b * t] -> [k, c * s * t, a, b], for widths s and t.
static Tensor tapsToChannels(Tensor weight, const Widths &widths) {
  Shape split{weight.dim(0), weight.dim(1)}, merged = split;
  SmallVector<int64_t> order{0, 1}, taps;
  for (auto [size, width] : llvm::zip(weight.shape().drop_front(2), widths)) {
    taps.push_back(std::ssize(split));
    order.push_back(std::ssize(split) + 1);
    split.append({size / width, width});
    merged[1] = merged[1] * width;
    merged.push_back(size / width);
  }
  order.append(taps);
  graph::Builder &b = weight.builder();
  return b.reshape(b.transpose(b.reshape(weight, split), order), merged);
}

static bool foldStrides(ConvOp conv, Rewriter &r) {
  constexpr size_t kMaxSpatialAxes = 3;
  ArrayRef<int64_t> strides = conv.getStrides();
  if (!isNarrowFloat(typeOf(conv).getElementType()) || conv.getGroups() != 1 ||
      conv.getTransposed() || !isConstant(conv.getWeight()) || strides.size() > kMaxSpatialAxes ||
      llvm::any_of(conv.getDilations(), [](int64_t dilation) { return dilation != 1; }))
    return false;
  SmallVector<int64_t> filter = *typeOf(conv.getWeight()).getStaticShape();
  if (filter[1] < 1 || filter[1] >= kChannelMultiple)
    return false;
  Widths widths = chooseWidths(filter, strides);
  if (llvm::all_of(widths, [](int64_t width) { return width == 1; }))
    return false;

  ConvGeometry geometry = geometryOf(conv);
  Shape low(filter.size(), 0), high = low, counts(typeOf(conv.getInput()).getShape().drop_front(2));
  for (auto [index, width] : llvm::enumerate(widths)) {
    if (width == 1)
      continue;
    auto axis = static_cast<int64_t>(index + 2);
    counts[index] = typeOf(conv).getDim(axis) + filter[axis] / width - 1;
    low[axis] = geometry.low[index];
    high[axis] = geometry.high[index];
    geometry.low[index] = geometry.high[index] = 0;
    geometry.strides[index] = 1;
  }
  graph::Builder &b = r.at(conv);
  Tensor padded = b.padWithZeros(b.tensor(conv.getInput()), low, high);
  Tensor input = windowsToChannels(padded, counts, strides, widths);
  return r.replace(conv,
                   b.conv(input, tapsToChannels(b.tensor(conv.getWeight()), widths), geometry));
}

std::unique_ptr<Pass> createFoldStridesPass() {
  return createRulesPass<foldStrides>("fold-strides",
                                      "Fold the taps of few-channel convolutions into channels");
}

} // namespace onnxc
