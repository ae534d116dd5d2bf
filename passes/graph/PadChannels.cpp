// Pads a narrow convolution's channels with zeros to a multiple of 8, which tensor cores need.
// Otherwise cuDNN makes padded copies of its own on every run, the weights' included.
//
// Grouped convolutions and weights given at run time stay, as do channels too few to be worth it.
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static int64_t missingChannels(int64_t channels) {
  return llvm::alignToPowerOf2(channels, kChannelMultiple) - channels;
}

static bool padChannels(ConvOp conv, Rewriter &r) {
  if (!isNarrowFloat(typeOf(conv).getElementType()) || conv.getGroups() != 1 ||
      !isConstant(conv.getWeight()))
    return false;
  SmallVector<int64_t> filter = *typeOf(conv.getWeight()).getStaticShape();
  int64_t inputAxis = conv.getTransposed() ? 0 : 1, outputAxis = 1 - inputAxis;
  // A single channel would grow eightfold, and is better off without tensor cores.
  if (filter[inputAxis] <= 1 || filter[outputAxis] <= 1)
    return false;
  int64_t moreInputs = missingChannels(filter[inputAxis]);
  int64_t moreOutputs = missingChannels(filter[outputAxis]);
  if (moreInputs == 0 && moreOutputs == 0)
    return false;

  // The bias comes along, or the slice would keep it out of the call.
  Biased layer = withConstantBias(conv, r);
  Operation *last = layer.result().getDefiningOp();
  graph::Builder &b = r.at(last, {conv});
  Shape none(filter.size(), 0), afterInput = none, afterWeight = none;
  afterInput[1] = afterWeight[inputAxis] = moreInputs;
  afterWeight[outputAxis] = moreOutputs;
  Tensor input = b.padWithZeros(b.tensor(conv.getInput()), none, afterInput);
  Tensor weight = b.padWithZeros(b.tensor(conv.getWeight()), none, afterWeight);
  Tensor padded = b.conv(input, weight, geometryOf(conv));
  if (layer.bias) {
    Tensor bias = asVector(b.tensor(layer.bias), filter[outputAxis]);
    Shape perChannel(filter.size(), 1);
    perChannel[1] = padded.dim(1);
    padded = padded + b.reshape(b.padWithZeros(bias, {0}, {moreOutputs}), perChannel);
  }
  return r.replace(last, b.slice(padded, 1, 0, filter[outputAxis]));
}

std::unique_ptr<Pass> createPadChannelsPass() {
  return createRulesPass<padChannels>("pad-channels",
                                      "Pad narrow convolutions' channels to multiples of 8");
}

} // namespace onnxc
