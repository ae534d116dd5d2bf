// A convolution of few channels -> one whose channels hold neighbouring pixels (a partial im2col).
//
// Tensor cores need 8 channels, so a network's first 7x7 convolution of 3 channels with stride 2
// would sum 7 * 7 * 8 products. As 3x3 of windows of 3x3 pixels it sums 3 * 3 * 32, and reads whole
// lines. A patch embedding becomes a plain 1x1 convolution. The copy that this needs replaces the
// one that would pad the channels.
//
// No tap is added, since its weight of zero would spread a NaN. Where the stride does not divide
// the kernel the windows overlap instead, and a pixel that is in two has half its weight in each.
#include "ir/interpreter/KnownValues.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// For each spatial axis, how many pixels become channels. With 1, the axis stays as it is.
using Widths = SmallVector<int64_t>;

static int64_t tapsLeft(int64_t size, int64_t stride, int64_t width) {
  return width == 1 ? size : (size - width) / stride + 1;
}

/// In half the time to load a channel, for each result.
static int64_t costOf(ArrayRef<int64_t> filter, ArrayRef<int64_t> strides, const Widths &widths) {
  constexpr int64_t kLoadCost = 2, kCopyCost = 6, kTapCost = 1, kInstructionDepth = 16;
  int64_t channels = filter[1], taps = 1, copies = 1, loads = 1;
  for (auto [size, stride, width] : llvm::zip(filter.drop_front(2), strides, widths)) {
    channels *= width;
    // Neighbours along the last axis share their loads, unless it is strided.
    loads = taps * (width == 1 && stride > 1 ? size : 1);
    taps *= tapsLeft(size, stride, width);
    copies *= width == 1 ? stride : 1;
  }
  channels = llvm::alignToPowerOf2(channels, kChannelMultiple);
  return std::max(channels, kInstructionDepth) * (taps + kLoadCost * loads) +
         channels * kCopyCost * copies + taps * kTapCost;
}

static Widths chooseWidths(ArrayRef<int64_t> filter, ArrayRef<int64_t> strides) {
  SmallVector<Widths> choices = {{}};
  for (auto [size, stride] : llvm::zip(filter.drop_front(2), strides))
    for (const Widths &before : std::exchange(choices, {}))
      for (int64_t width : {int64_t{1}, std::min(stride + size % stride, size), size})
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

/// Divides each weight among the windows that hold its tap.
static Tensor sharedAmongWindows(Tensor weight, ArrayRef<int64_t> strides, const Widths &widths) {
  graph::Builder &b = weight.builder();
  SmallVector<int64_t> filter = *weight.type().getStaticShape();
  for (auto [index, stride, width] : llvm::enumerate(strides, widths)) {
    int64_t size = filter[index + 2];
    if (width <= stride || width == size)
      continue;
    std::vector<double> shares(size, 1);
    for (int64_t start = stride; start + width <= size; start += stride)
      std::fill_n(shares.begin() + start, width - stride, 0.5);
    SmallVector<int64_t> shape(filter.size(), 1);
    shape[index + 2] = size;
    weight = weight * b.constant(Constant::ofFloats(weight.elementType(), shape, shares));
  }
  return weight;
}

static bool foldStrides(ConvOp conv, Rewriter &r) {
  constexpr size_t kMaxSpatialAxes = 3;
  ArrayRef<int64_t> strides = conv.getStrides();
  if (!suitsTensorCores(conv) || conv.getGroups() != 1 || conv.getTransposed() ||
      !isConstant(conv.getWeight()) || strides.size() > kMaxSpatialAxes ||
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
  Shape taps(ArrayRef(filter).drop_front(2));
  for (auto [index, width] : llvm::enumerate(widths)) {
    if (width == 1)
      continue;
    auto axis = static_cast<int64_t>(index + 2);
    taps[index] = tapsLeft(filter[axis], strides[index], width);
    counts[index] = typeOf(conv).getDim(axis) + taps[index] - 1;
    low[axis] = geometry.low[index];
    high[axis] = geometry.high[index];
    geometry.low[index] = geometry.high[index] = 0;
    geometry.strides[index] = 1;
  }
  graph::Builder &b = r.at(conv);
  Tensor padded = b.padWithZeros(b.tensor(conv.getInput()), low, high);
  Tensor input = windowsToChannels(padded, counts, strides, widths);
  Tensor weight = sharedAmongWindows(b.tensor(conv.getWeight()), strides, widths);
  std::optional<Constant> folded =
      KnownValues().wholeOf(windowsToChannels(weight, taps, strides, widths));
  return folded && r.replace(conv, b.conv(input, b.constant(*folded), geometry));
}

std::unique_ptr<Pass> createFoldStridesPass() {
  return createRulesPass<foldStrides>("fold-strides",
                                      "Fold the taps of few-channel convolutions into channels");
}

} // namespace onnxc
