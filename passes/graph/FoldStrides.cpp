// A strided convolution of few channels -> an unstrided one whose channels hold a stride's pixels.
//
// Tensor cores need 8 channels, so a network's first 7x7 convolution of 3 channels with stride 2
// would sum 7 * 7 * 8 products. As 4x4 of 12 channels it sums 4 * 4 * 16, and reads whole lines. A
// patch embedding becomes a plain 1x1 convolution. The copy that this needs replaces the one that
// would pad the channels.
//
// Taps that round the kernel up to a multiple of the stride have zero weights, so an infinite input
// spreads NaN one position further. Hence that needs the user's --precision.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

/// [n, c, a * s, b * t] -> [n, s * t * c, a, b], for strides s and t.
static Tensor stridesToChannels(Tensor x, ArrayRef<int64_t> strides) {
  Shape split{x.dim(0), x.dim(1)}, merged = split;
  SmallVector<int64_t> phases, positions;
  for (auto [size, stride] : llvm::zip(x.shape().drop_front(2), strides)) {
    positions.push_back(std::ssize(split));
    phases.push_back(std::ssize(split) + 1);
    split.append({size / stride, stride});
    merged[1] = merged[1] * stride;
    merged.push_back(size / stride);
  }
  SmallVector<int64_t> order{0};
  order.append(phases);
  order.push_back(1);
  order.append(positions);
  graph::Builder &b = x.builder();
  return b.reshape(b.transpose(b.reshape(x, split), order), merged);
}

static bool savesProducts(ArrayRef<int64_t> filter, ArrayRef<int64_t> strides) {
  int64_t taps = 1, foldedTaps = 1, foldedChannels = filter[1];
  for (auto [size, stride] : llvm::zip(filter.drop_front(2), strides)) {
    if (stride > size)
      return false;
    taps *= size;
    foldedTaps *= llvm::divideCeilSigned(size, stride);
    foldedChannels *= stride;
  }
  auto padded = [](int64_t channels) { return llvm::alignTo(channels, kChannelMultiple); };
  return filter[1] < kChannelMultiple &&
         foldedTaps * padded(foldedChannels) < taps * padded(filter[1]);
}

static bool foldStrides(ConvOp conv, Rewriter &r, bool approximate) {
  if (!isNarrowFloat(typeOf(conv).getElementType()) || conv.getGroups() != 1 ||
      conv.getTransposed() || !isConstant(conv.getWeight()) ||
      llvm::any_of(conv.getDilations(), [](int64_t dilation) { return dilation != 1; }))
    return false;
  SmallVector<int64_t> filter = *typeOf(conv.getWeight()).getStaticShape();
  ArrayRef<int64_t> strides = conv.getStrides();
  bool addsTaps =
      !std::ranges::equal(ArrayRef(filter).drop_front(2), strides,
                          [](int64_t size, int64_t stride) { return size % stride == 0; });
  if (!savesProducts(filter, strides) || (addsTaps && !approximate))
    return false;

  ConvGeometry geometry = geometryOf(conv);
  Shape none(filter.size(), 0), low = none, high = none, moreTaps = none;
  for (auto [index, stride] : llvm::enumerate(strides)) {
    if (stride == 1)
      continue;
    auto axis = static_cast<int64_t>(index + 2);
    int64_t taps = llvm::divideCeilSigned(filter[axis], stride);
    sym::Expr read = (typeOf(conv).getDim(axis) + taps - 1) * stride;
    moreTaps[axis] = taps * stride - filter[axis];
    low[axis] = geometry.low[index];
    high[axis] = read - low[axis] - typeOf(conv.getInput()).getDim(axis);
    geometry.low[index] = geometry.high[index] = 0;
    geometry.strides[index] = 1;
  }
  graph::Builder &b = r.at(conv);
  Tensor input = stridesToChannels(b.padWithZeros(b.tensor(conv.getInput()), low, high), strides);
  Tensor weight =
      stridesToChannels(b.padWithZeros(b.tensor(conv.getWeight()), none, moreTaps), strides);
  return r.replace(conv, b.conv(input, weight, geometry));
}

std::unique_ptr<Pass> createFoldStridesPass(bool approximate) {
  return createRewritePass("fold-strides",
                           "Fold the strides of few-channel convolutions into channels",
                           [=](Rewriter &rewriter) {
                             rewriter.applyUntilStable([&](Operation *op, Rewriter &r) {
                               auto conv = dyn_cast<ConvOp>(op);
                               return conv && foldStrides(conv, r, approximate);
                             });
                           });
}

} // namespace onnxc
