// Pads a narrow convolution's channels with zeros to a multiple of 8, which tensor cores need.
// Otherwise cuDNN makes padded copies of its own on every run, the weights' included. The padding
// stays through elementwise work, so that it is not cut off and added again between two
// convolutions.
//
// A large matmul's terms are padded too, so that its tiles are copied in whole packs.
//
// Grouped convolutions and weights given at run time stay, as do channels too few to be worth it.
#include "ir/target/Target.h"
#include "passes/graph/Gathered.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static int64_t missingChannels(int64_t channels) {
  return llvm::alignToPowerOf2(channels, kChannelMultiple) - channels;
}

static bool padChannels(ConvOp conv, Rewriter &r) {
  if (!suitsTensorCores(conv) || conv.getGroups() != 1 || !isConstant(conv.getWeight()))
    return false;
  SmallVector<int64_t> filter = *typeOf(conv.getWeight()).getStaticShape();
  int64_t inputAxis = conv.getTransposed() ? 0 : 1, outputAxis = 1 - inputAxis;
  // A single channel grows eightfold. That pays only in the result, and only where a window would
  // otherwise load a large input again for each tap.
  constexpr int64_t kLeastProducts = 1 << 24;
  int64_t terms = *typeOf(conv.getWeight()).getNumElements().constant();
  if (filter[inputAxis] <= 1 ||
      (filter[outputAxis] <= 1 &&
       (conv.getTransposed() || terms <= filter[inputAxis] ||
        !isNarrowFloat(conv.getType().getElementType()) ||
        (conv.getType().getNumElements() * terms).constant().value_or(kLeastProducts) <
            kLeastProducts)))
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

static bool padTerms(MatmulOp op, Rewriter &r) {
  // Below these, gathering the factors takes less time than a padded copy's launch, or its bytes.
  constexpr int64_t kLeastProducts = 1 << 26, kLeastSide = 128;
  Value left = op.getLhs(), right = op.getRhs();
  int64_t terms = typeOf(left).getDim(-1).constant().value_or(0);
  if (!suitsTensorCores(op) || terms < kChannelMultiple ||
      terms * byteWidth(typeOf(left).getElementType()) % Target::kMaxAccessBytes == 0)
    return false;
  auto reaches = [](const sym::Expr &size, int64_t least) {
    return size.constant().value_or(least) >= least;
  };
  TensorType type = op.getType();
  bool isWeight = isConstant(right);
  if (!reaches(type.getNumElements() * terms, kLeastProducts) ||
      !reaches(type.getDim(-2), isWeight ? kMaxGemvRows + 1 : kLeastSide) ||
      !reaches(type.getDim(-1), isWeight ? kChannelMultiple : kLeastSide) ||
      !unpackingOps(right).empty() || GatheredOperand::of(op->getOpOperand(1)) ||
      beforeBroadcast(left) != left || beforeBroadcast(right) != right)
    return false;
  graph::Builder &b = r.at(op);
  auto padded = [&](Value factor, int64_t fromEnd) {
    Shape none(type.getRank(), 0), after = none;
    after[type.getRank() - fromEnd] = missingChannels(terms);
    return b.padWithZeros(b.tensor(factor), none, after);
  };
  return r.replace(op, b.matmul(padded(left, 1), padded(right, 2)));
}

/// The padded convolution, or work on it, whose real channels `value` is; or null.
static Value beforeCut(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || typeOf(value).getRank() < 3 || !typeOf(value).getDim(1).constant() ||
      !llvm::all_of(slice.getStarts(), [](const sym::Expr &start) { return start.is(0); }) ||
      !llvm::all_of(slice.getSteps(), [](int64_t step) { return step == 1; }))
    return nullptr;
  Shape padded(typeOf(value).getShape());
  int64_t missing = missingChannels(padded[1].constant().value_or(0));
  padded[1] = padded[1] + missing;
  return missing > 0 && ArrayRef(padded) == typeOf(slice.getInput()).getShape() ? slice.getInput()
                                                                                : Value();
}

// f(slice(x), slice(y)) -> slice(f(x, y))
static bool cutLater(ElementwiseOp op, Rewriter &r) {
  auto cut = llvm::find_if(op.getInputs(), beforeCut);
  if (cut == op.getInputs().end() || !llvm::all_of(op.getInputs(), [](Value input) {
        return beforeCut(input) || typeOf(beforeBroadcast(input)).getNumElements().is(1);
      }))
    return false;
  ArrayRef<sym::Expr> shape = typeOf(beforeCut(*cut)).getShape();
  graph::Builder &b = r.at(op);
  auto inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) -> Value {
    return beforeCut(input) ? beforeCut(input)
                            : b.broadcast(b.tensor(beforeBroadcast(input)), shape);
  });
  Value padded = r.create<ElementwiseOp>(
      graph::TensorType::get(shape, op.getType().getElementType()), op.getFn(), inputs);
  return r.replace(op, b.slice(b.tensor(padded), 1, 0, op.getType().getDim(1)));
}

// pad(slice(x)) -> select(channel is real, x, fill), which the convolution's own kernel can do.
static bool keepPadding(PadOp op, Rewriter &r) {
  Value padded = beforeCut(op.getInput());
  if (!padded || op.getMode() != PadMode::Constant || padded.getType() != op.getType() ||
      !llvm::all_of(op.getLow(), [](const sym::Expr &low) { return low.is(0); }))
    return false;
  graph::Builder &b = r.at(op);
  Tensor channel = b.positions(op.getType().getDim(1), 1, op.getType().getRank());
  return r.replace(op, b.select(channel < typeOf(op.getInput()).getDim(1), b.tensor(padded),
                                b.tensor(op.getFill())));
}

std::unique_ptr<Pass> createPadChannelsPass() {
  return createRulesPass<padChannels, padTerms, cutLater, keepPadding>(
      "pad-channels", "Pad channels, and the terms of sums, to multiples of 8");
}

} // namespace onnxc
