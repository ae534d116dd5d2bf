// A product of two quantized tensors -> a product of their codes, with the scales after it.
//
//   sum (x - zx) * (w - zw)  =  sum x * w  -  zx * sum (w - zw)  -  zw * sum x
//
// The input has one scale and zero point, and the weight one for each channel. Integer products
// stay exact. A float one must fit 32 bits, and have channels that fill the tensor cores' packs; if
// a convolution's does not, its weights are widened now, and not at every run.
#include "ir/graph/Weights.h"
#include "ir/interpreter/KnownValues.h"
#include "passes/quantization/Passes.h"
#include "passes/quantization/Quantized.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

constexpr int64_t kCodesOfPack = 16;

Type elementOf(Value value) { return typeOf(value).getElementType(); }

/// A factor's codes. The others have one element, or one for each channel, or are null.
struct Factor {
  Tensor codes, zero, scale;
  Factors format;
};

/// `channels` is the axis along which the parameters may vary, if they are constants.
std::optional<Factor> factorOf(Value value, std::optional<int64_t> channels, graph::Builder &b) {
  SmallVector<Operation *> views;
  for (value = beforeConverts(value);
       isa_and_present<ReshapeOp, TransposeOp, SliceOp, BroadcastOp>(value.getDefiningOp());
       value = beforeConverts(views.back()->getOperand(0)))
    views.push_back(value.getDefiningOp());
  std::optional<Dequantizer> parts = Dequantizer::of(value);
  if (!parts)
    return std::nullopt;
  auto viewed = [&](Value whole) {
    Tensor x = b.tensor(whole);
    for (Operation *view : llvm::reverse(views))
      x = repeatOn(view, x);
    return x;
  };
  Factor factor = {viewed(parts->codes), {}, {}, parts->format};
  for (auto [whole, compact] :
       {std::pair(parts->zero, &factor.zero), {parts->scale, &factor.scale}}) {
    if (!whole)
      continue;
    if (Value single = beforeBroadcast(whole); typeOf(single).getNumElements().is(1)) {
      *compact = b.reshape(b.tensor(single), {1});
      continue;
    }
    std::optional<Constant> known =
        channels ? KnownValues().compactOf(viewed(whole)) : std::nullopt;
    if (!channels || !known || known->size() != known->shape()[*channels])
      return std::nullopt;
    *compact = b.constant(known->reshaped({known->size()}));
  }
  return factor;
}

/// The one value of a known parameter.
std::optional<double> numberOf(Tensor parameter) {
  std::optional<Constant> known = KnownValues().compactOf(parameter);
  return known ? knownOnlyValue(*known) : std::nullopt;
}

class Product {
public:
  Product(Operation *op, Rewriter &r)
      : op(op), conv(dyn_cast<ConvOp>(op)), r(r), b(r.at(op)), i32(b.ops().getI32Type()),
        weightType(typeOf(op->getOperand(1))), type(typeOf(op->getResult(0))),
        isTransposed(conv && conv.getTransposed()),
        groups(conv ? static_cast<int64_t>(conv.getGroups()) : 1),
        channels(conv ? (isTransposed ? 1 : 0) : weightType.getRank() - 1),
        summed(conv ? 1 - channels : channels - 1) {}

  bool rewrite() {
    bool isInteger = type.getElementType().isSignlessInteger(32);
    if (!isInteger && !(isa<FloatType>(type.getElementType()) && fillsPacks()))
      return false;
    std::optional<Factor> input = factorOf(op->getOperand(0), std::nullopt, b);
    std::optional<Factor> weight = input ? factorOf(op->getOperand(1), channels, b) : std::nullopt;
    if (!input || !weight || input->format != weight->format ||
        (isInteger ? input->scale || weight->scale : !input->scale || !weight->scale))
      return false;
    x = *input, w = *weight;
    dropZeroPoints();
    if ((isTransposed && groups > 1) || (groups > 1 && w.zero) || (!isInteger && !fitsSums()) ||
        !typeOf(beforeBroadcast(w.codes)).getStaticShape())
      return false;

    Tensor sums = multiply(x.codes, w.codes, x.format);
    if (x.zero)
      sums = sums - b.cast(x.zero, i32) * sumOfWeights();
    if (w.zero)
      sums = sums - spread(b.cast(w.zero, i32)) * sumOfInputs();
    if (isInteger)
      return r.replace(op, sums);
    Type f32 = b.ops().getF32Type();
    Tensor scale = spread(b.convert(x.scale, f32) * b.convert(w.scale, f32));
    return r.replace(op, b.convert(b.cast(sums, f32) * scale, type.getElementType()));
  }

private:
  sym::Expr terms() const {
    return conv ? sym::product(weightType.getShape().drop_front(2)) * weightType.getDim(summed)
                : weightType.getDim(summed);
  }

  bool fillsPacks() const {
    return !type.getElementType().isF64() && !unpackingOps(op->getOperand(1)).empty() &&
           r.facts().canProve(eq(weightType.getDim(summed) % kCodesOfPack, 0));
  }

  bool fitsSums() const {
    int64_t largestWeight =
        w.zero || w.codes.elementType().isUnsignedInteger() ? UINT8_MAX : -INT8_MIN;
    return x.format != Factors::Int8 ||
           r.facts().canProve(terms() * (largestWeight * UINT8_MAX) <= INT32_MAX);
  }

  void dropZeroPoints() {
    for (Factor *factor : {&x, &w})
      if (factor->zero && numberOf(factor->zero) == 0)
        factor->zero = {};
    if (w.zero && w.codes.elementType().isUnsignedInteger() && numberOf(w.zero) == -INT8_MIN) {
      Tensor compact = b.tensor(beforeBroadcast(w.codes));
      compact = b.binary(ScalarFn::Xor, b.cast(compact, b.ops().getI8Type()), INT8_MIN);
      w = {b.broadcast(compact, w.codes.shape()), {}, w.scale, w.format};
    }
  }

  Tensor multiply(Tensor input, Tensor weight, std::optional<Factors> codes) const {
    return conv ? b.conv(input, weight, geometryOf(conv), codes) : b.matmul(input, weight, codes);
  }

  /// Along the result's channels.
  Tensor spread(Tensor vector) const {
    Shape shape(type.getRank(), 1);
    shape[channelAxis(op)] = vector.dim(0);
    return b.reshape(vector, shape);
  }

  /// Of w - zw, over the taps that meet the input.
  Tensor sumOfWeights() const {
    Tensor codes = b.tensor(beforeBroadcast(w.codes));
    std::optional<Constant> known = KnownValues().wholeOf(codes);
    Tensor sums = known && known->size() > 0 ? b.constant(graph::summed(*known, summed, i32))
                                             : b.sum(b.cast(codes, i32), {summed});
    if (codes.dim(summed) != w.codes.dim(summed))
      sums = sums * w.codes.dim(summed);
    if (w.zero) {
      Shape shape(sums.rank(), 1);
      shape[channels] = w.zero.dim(0);
      sums = sums - b.reshape(b.cast(w.zero, i32), shape) * w.codes.dim(summed);
    }
    if (!conv)
      return sums;
    Shape shape(w.codes.shape());
    shape[summed] = 1;
    sums = b.broadcast(sums, shape);
    ConvGeometry geometry = geometryOf(conv);
    if (!isTransposed && llvm::all_of(llvm::concat<sym::Expr>(geometry.low, geometry.high),
                                      [](const sym::Expr &pad) { return pad.is(0); }))
      return spread(b.reshape(b.sum(sums, llvm::to_vector(llvm::seq<int64_t>(2, sums.rank()))),
                              {shape[channels]}));
    Shape image(x.codes.shape());
    image[0] = image[1] = 1;
    geometry.groups = 1;
    return b.conv(b.broadcast(b.scalar(1, i32), image), sums, geometry);
  }

  Tensor sumOfInputs() const {
    Tensor sums = b.sum(b.cast(x.codes, i32), {conv ? 1 : x.codes.rank() - 1});
    if (!conv)
      return sums;
    Shape window(weightType.getShape());
    window[0] = window[1] = 1;
    return multiply(sums, b.broadcast(b.scalar(1, i32), window), std::nullopt);
  }

  Operation *op;
  ConvOp conv;
  Rewriter &r;
  graph::Builder &b;
  Type i32;
  graph::TensorType weightType, type;
  bool isTransposed;
  /// The last two are axes of the weight.
  int64_t groups, channels, summed;
  Factor x = {}, w = {};
};

bool followsCodes(Value value) {
  constexpr size_t kMaxOps = 48;
  auto ops = opsBehind<ElementwiseOp, ReshapeOp, TransposeOp>(value, kMaxOps);
  return llvm::any_of(ops, [](Operation *op) { return codesOf(op).has_value(); });
}

/// Whether each is positive, and too moderate to make a scale or a bias overflow.
bool isModerate(const Constant &factors) {
  constexpr double kLimit = 1 << 12;
  Type flag = IntegerType::get(factors.elementType().getContext(), 1);
  auto filled = [&](double x) {
    return Constant::ofFloats(factors.elementType(), factors.shape(),
                              std::vector(factors.size(), x));
  };
  return holdsThroughout(
             Constant::elementwise(ScalarFn::Lt, flag, {filled(1 / kLimit), factors})) &&
         holdsThroughout(Constant::elementwise(ScalarFn::Lt, flag, {factors, filled(kLimit)}));
}

/// quantize(relu(sums * scale + bias) * factor), as smoothing writes it, with or without the relu
/// and the bias. The factor goes into the scale and the bias, which spares the epilogue a vector.
bool foldSmoothing(ElementwiseOp op, Rewriter &r) {
  std::optional<Quantizer> quantize = Quantizer::of(op);
  ElementwiseOp smooth = quantize ? definedBy(quantize->input, ScalarFn::Mul) : nullptr;
  if (!smooth)
    return false;
  Value rest = smooth.getOperand(0);
  auto take = [&](ScalarFn fn) -> ElementwiseOp {
    ElementwiseOp found = rest.hasOneUse() ? definedBy(rest, fn) : nullptr;
    rest = found ? found.getOperand(0) : rest;
    return found;
  };
  ElementwiseOp relu = take(ScalarFn::Max), shift = take(ScalarFn::Add),
                scale = take(ScalarFn::Mul);
  ElementwiseOp sums = definedBy(rest, ScalarFn::Cast);
  Operation *product = (sums ? sums.getOperand(0) : rest).getDefiningOp();
  if (!scale || !product || !codesOf(product) || !smooth->hasOneUse() ||
      (relu && splatValue(relu.getOperand(1)) != 0))
    return false;
  auto vectorOf = [&](ElementwiseOp user) {
    std::optional<Constant> known = KnownValues().compactOf(user.getOperand(1));
    bool isByChannel =
        known && known->size() > 0 && known->size() == known->shape()[channelAxis(product)];
    return isByChannel ? known : std::nullopt;
  };
  std::optional<Constant> factors = vectorOf(smooth), scales = vectorOf(scale);
  std::optional<Constant> biases = shift ? vectorOf(shift) : std::nullopt;
  if (!factors || !scales || (shift && !biases) || !isModerate(*factors))
    return false;
  graph::Builder &b = r.at(smooth, {relu, shift, scale});
  Tensor result = b.tensor(rest) * (b.constant(*scales) * b.constant(*factors));
  if (biases)
    result = result + b.constant(*biases) * b.constant(*factors);
  return r.replace(smooth, relu ? b.binary(ScalarFn::Max, result, 0) : result);
}

/// The sums already differ from the float product's in the last digit, so a quantizer in their
/// epilogue may multiply, and round once.
bool requantize(ElementwiseOp op, Rewriter &r) {
  std::optional<Quantizer> quantize = Quantizer::of(op);
  if (!quantize || !std::isnormal(static_cast<float>(1 / quantize->scale)) ||
      !followsCodes(quantize->input))
    return false;
  Value input = quantize->input;
  bool hasZeroPoint = quantize->zero.value_or(0) != 0;
  ElementwiseOp relu = definedBy(input, ScalarFn::Max);
  bool saturationRectifies = relu && splatValue(relu.getOperand(1)) == 0 && !hasZeroPoint &&
                             quantize->fn == ScalarFn::Saturate &&
                             quantize->code.isUnsignedInteger();
  graph::Builder &b =
      r.at(op, {op.getOperand(0).getDefiningOp(), saturationRectifies ? relu : nullptr});
  Tensor scaled =
      b.tensor(saturationRectifies ? relu.getOperand(0) : input) * (1 / quantize->scale);
  return r.replace(op, b.recode(quantize->fn,
                                hasZeroPoint ? scaled + quantize->zero.value_or(0) : scaled,
                                quantize->code));
}

bool widenFilter(ConvOp conv, Rewriter &r) {
  Operation *weight = conv.getWeight().getDefiningOp();
  if (conv.getCodes() || !isa<FloatType>(elementOf(conv)) || unpackingOps(conv.getWeight()).empty())
    return false;
  std::optional<Constant> widened = KnownValues().wholeOf(conv.getWeight());
  return widened &&
         r.replace(weight,
                   r.at(weight, unpackingOps(conv.getWeight()).getArrayRef()).constant(*widened));
}

void multiplyCodes(Rewriter &r) {
  for (Operation *op : r.ops())
    if (isa<MatmulOp, ConvOp>(op) && !codesOf(op))
      Product(op, r).rewrite();
  r.applyUntilStable([](Operation *op, Rewriter &r) {
    return tryRule(foldSmoothing, op, r) || tryRule(requantize, op, r) ||
           tryRule(widenFilter, op, r);
  });
}

} // namespace

std::unique_ptr<Pass> createMultiplyCodesPass() {
  return createRewritePass("multiply-codes", "Multiply the codes of quantized tensors",
                           multiplyCodes);
}

} // namespace onnxc
