// Makes codes what passes between quantized layers. No value changes.
//
// A quantizer becomes one saturating conversion. Signed codes with a zero point of -128 are
// unsigned ones without any, and the reverse for 128, so their padding is 0 and their products need
// no correction. A quantizer moves before concats and max pools, where it may cancel a dequantizer.
#include "passes/quantization/Passes.h"
#include "passes/quantization/Quantized.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

static Type elementOf(Value value) { return typeOf(value).getElementType(); }

static Type withOtherSign(Type byte) {
  return IntegerType::get(byte.getContext(), 8,
                          byte.isUnsignedInteger() ? IntegerType::Signless : IntegerType::Unsigned);
}

/// The code that a 0 with the other sign becomes.
static int64_t flippedZero(Type byte) { return byte.isUnsignedInteger() ? -INT8_MIN : INT8_MIN; }

/// It keeps the order of the codes.
static Tensor flip(Tensor codes) {
  graph::Builder &b = codes.builder();
  Type other = withOtherSign(codes.elementType());
  return b.binary(ScalarFn::Xor, b.cast(codes, other), flippedZero(other));
}

/// What `flip` was given, or null.
static Value beforeFlip(Value value) {
  ElementwiseOp flipped = definedBy(value, ScalarFn::Xor);
  ElementwiseOp cast = flipped ? definedBy(flipped.getOperand(0), ScalarFn::Cast) : nullptr;
  bool isFlip = cast && elementOf(value).isInteger(8) &&
                elementOf(cast.getOperand(0)) == withOtherSign(elementOf(value)) &&
                splatValue(flipped.getOperand(1)) == flippedZero(elementOf(value));
  return isFlip ? cast.getOperand(0) : nullptr;
}

// cast(clamp(round(x) + zero)) -> saturate(x), or saturate(round(x) + zero)
static bool formSaturate(ElementwiseOp op, Rewriter &r) {
  Type code = elementOf(op);
  if (op.getFn() != ScalarFn::Cast || !code.isInteger(8) || !elementOf(op.getOperand(0)).isF32())
    return false;
  int64_t least = code.isUnsignedInteger() ? 0 : INT8_MIN;
  ElementwiseOp upper = definedBy(op.getOperand(0), ScalarFn::Min);
  ElementwiseOp lower = upper ? definedBy(upper.getOperand(0), ScalarFn::Max) : nullptr;
  if (!lower || splatValue(lower.getOperand(1)) != least ||
      splatValue(upper.getOperand(1)) != least + UINT8_MAX)
    return false;
  Value shifted = lower.getOperand(0);
  ElementwiseOp shift = definedBy(shifted, ScalarFn::Add);
  ElementwiseOp round = definedBy(shift ? shift.getOperand(0) : shifted, ScalarFn::Round);
  std::optional<double> zero = shift ? splatValue(shift.getOperand(1)) : 0;
  if (!round || !zero || *zero != std::floor(*zero))
    return false;
  graph::Builder &b = r.at(op, {upper, lower});
  Tensor exact = b.tensor(round.getOperand(0));
  if (zero == flippedZero(code))
    return r.replace(op, flip(b.recode(ScalarFn::Saturate, exact, withOtherSign(code))));
  return r.replace(op, b.recode(ScalarFn::Saturate, zero == 0 ? exact : b.tensor(shifted), code));
}

// cast(flip(x)) - its zero -> cast(x)
static bool cancelFlip(ElementwiseOp op, Rewriter &r) {
  ElementwiseOp cast =
      op.getFn() == ScalarFn::Sub ? definedBy(op.getOperand(0), ScalarFn::Cast) : nullptr;
  Value source = cast ? beforeFlip(cast.getOperand(0)) : nullptr;
  if (!source || splatValue(op.getOperand(1)) != flippedZero(elementOf(cast.getOperand(0))) ||
      byteWidth(elementOf(op)) < 2 || elementOf(op).isUnsignedInteger())
    return false;
  graph::Builder &b = r.at(op, {cast});
  return r.replace(op, b.cast(b.tensor(source), elementOf(op)));
}

static bool isMaxPool(Operation *op) {
  auto pool = dyn_cast_if_present<PoolOp>(op);
  return pool && pool.getCombiner() == Combiner::Max;
}

// f(flip(x)) -> flip(f(x)), so that it meets its dequantizer.
static bool flipLater(Operation *op, Rewriter &r) {
  if ((!isa<ReshapeOp, TransposeOp, SliceOp, ConcatOp>(op) && !isMaxPool(op)) ||
      !llvm::all_of(op->getOperands(), beforeFlip))
    return false;
  graph::Builder &b = r.at(op);
  auto sources =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return b.tensor(beforeFlip(v)); });
  return r.replace(op, flip(repeatOn(op, sources)));
}

/// Whether it is codes times one finite, positive number, and so has no NaN.
static bool isInt8Tensor(Value value) {
  std::optional<Dequantizer> source = Dequantizer::of(value);
  std::optional<double> scale = source && source->scale ? splatValue(source->scale) : std::nullopt;
  return source && source->format == Factors::Int8 && scale > 0 && std::isfinite(scale.value_or(0));
}

// quantize(f(x)) -> f(quantize(x))
static bool quantizeEarlier(ElementwiseOp op, Rewriter &r) {
  std::optional<Quantizer> quantize = Quantizer::of(op);
  Operation *before = quantize ? quantize->input.getDefiningOp() : nullptr;
  if (!quantize || !before || !before->hasOneUse())
    return false;
  bool keepsOrder = isMaxPool(before) && quantize->fn == ScalarFn::Saturate;
  if (!isa<ConcatOp>(before) && !((keepsOrder || isa<ReshapeOp, TransposeOp, SliceOp>(before)) &&
                                  isInt8Tensor(before->getOperand(0))))
    return false;
  graph::Builder &b = r.at(op, {before});
  auto codes =
      llvm::map_to_vector(before->getOperands(), [&](Value v) { return (*quantize)(b.tensor(v)); });
  return r.replace(op, repeatOn(before, codes));
}

// quantize(dequantize(codes)) -> codes
static bool cancelPair(ElementwiseOp op, Rewriter &r) {
  std::optional<Quantizer> quantize = Quantizer::of(op);
  std::optional<Dequantizer> source = quantize ? Dequantizer::of(quantize->input) : std::nullopt;
  if (!quantize || !source || quantize->fn != ScalarFn::Saturate ||
      !isInt8Tensor(quantize->input) || beforeConverts(quantize->input) != quantize->input ||
      elementOf(source->codes) != quantize->code)
    return false;
  return splatValue(source->scale) == quantize->scale &&
         std::isfinite(static_cast<float>(quantize->scale * UINT8_MAX)) &&
         (source->zero ? splatValue(source->zero) : 0) == quantize->zero.value_or(0) &&
         r.replace(op, source->codes);
}

// A sum joins the kernel of its later layer, and the other's result is stored. That must be the one
// with codes.
static bool storeQuantizedTerm(ElementwiseOp op, Rewriter &) {
  if (op.getFn() != ScalarFn::Add)
    return false;
  for (unsigned term : {0, 1}) {
    std::optional<Dequantizer> coded = Dequantizer::of(op.getOperand(term));
    Operation *quantizer = coded ? coded->codes.getDefiningOp() : nullptr;
    SmallVector<Operation *> chain = {op.getOperand(1 - term).getDefiningOp()};
    if (!quantizer || Dequantizer::of(op.getOperand(1 - term)))
      continue;
    while (applies(chain.back(), {ScalarFn::Add, ScalarFn::Sub, ScalarFn::Mul}))
      chain.push_back(chain.back()->getOperand(0).getDefiningOp());
    if (!isContraction(chain.back()) || quantizer->isBeforeInBlock(chain.back()) ||
        !llvm::all_of(chain, std::mem_fn(&Operation::hasOneUse)))
      continue;
    for (Operation *moved : llvm::reverse(chain))
      moved->moveBefore(op);
    return true;
  }
  return false;
}

std::unique_ptr<Pass> createStoreCodesPass() {
  return createRulesPass<formSaturate, cancelFlip, flipLater, cancelPair, quantizeEarlier,
                         storeQuantizedTerm>("store-codes",
                                             "Make codes what passes between quantized layers");
}

} // namespace onnxc
