// Gives a matmul's quantized weight the one form that kernels widen in registers, which is
// MatMulNBits's: transpose(reshape((codes - zero) * scale)), with the codes of a column side by
// side in [columns, blocks, terms of a block]. Those of 4 bits are unsigned, two in a byte.
//
// A weight stays as it is if its blocks do not divide its terms, or run along its columns.
#include "ir/graph/Weights.h"
#include "ir/interpreter/KnownValues.h"
#include "passes/quantization/Passes.h"
#include "passes/quantization/Quantized.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

constexpr int64_t kNibbleBits = 4, kLowNibble = 0x0f, kHighNibble = 0xf0, kNibbleSigns = 0x88;
constexpr int64_t kNibbleZero = 8;

Constant withNumber(ScalarFn fn, const Constant &x, int64_t number) {
  Type element = x.elementType();
  return Constant::elementwise(fn, element, {x, Constant::ofInts(element, x.shape(), number)});
}

/// Codes of 4 bits, in the order of a row-major tensor.
struct Nibbles {
  Constant bytes;
  bool isSigned;

  /// From (byte >> 4 * half) & 15, and then (code ^ 8) - 8 for signed ones.
  static std::optional<Nibbles> of(Value codes) {
    auto inside = [&](ScalarFn fn, int64_t number) {
      ElementwiseOp op = definedBy(codes, fn);
      bool matches = op && splatValue(op.getOperand(1)) == number;
      codes = matches ? op.getOperand(0) : codes;
      return matches;
    };
    bool isSigned = inside(ScalarFn::Sub, kNibbleZero);
    if (isSigned != inside(ScalarFn::Xor, kNibbleZero))
      return std::nullopt;
    while (codes.getDefiningOp<ReshapeOp>() ||
           (definedBy(codes, ScalarFn::Cast) && typeOf(codes).getElementType().isInteger(8)))
      codes = codes.getDefiningOp()->getOperand(0);
    ElementwiseOp shift =
        inside(ScalarFn::And, kLowNibble) ? definedBy(codes, ScalarFn::Shr) : nullptr;
    KnownValues known;
    std::optional<Constant> bytes = shift ? known.compactOf(shift.getOperand(0)) : std::nullopt;
    std::optional<Constant> bits = shift ? known.compactOf(shift.getOperand(1)) : std::nullopt;
    if (!bytes || !bits || !bytes->elementType().isUnsignedInteger(8) || bits->size() != 2 ||
        bits->shape().back() != 2 || bits->ints() != std::vector<int64_t>{0, kNibbleBits} ||
        bytes->shape().back() != 1 || !typeOf(codes).getNumElements().is(2 * bytes->size()))
      return std::nullopt;
    return Nibbles{*bytes, isSigned};
  }

  /// As [columns, terms / 2], from [terms, columns].
  Constant transposed(int64_t terms, int64_t columns) const {
    auto termsFrom = [&](int64_t first) {
      return bytes.reshaped({terms, 1, columns / 2})
          .sliced({first, 0, 0}, {2, 1, 1}, {terms / 2, 1, columns / 2})
          .transposed({2, 1, 0});
    };
    auto joined = [](const Constant &low, const Constant &high) {
      return Constant::elementwise(ScalarFn::Or, low.elementType(), {low, high});
    };
    Constant even = termsFrom(0), odd = termsFrom(1);
    return Constant::concat({joined(withNumber(ScalarFn::And, even, kLowNibble),
                                    withNumber(ScalarFn::Shl, odd, kNibbleBits)),
                             joined(withNumber(ScalarFn::Shr, even, kNibbleBits),
                                    withNumber(ScalarFn::And, odd, kHighNibble))},
                            1);
  }
};

class Weight {
public:
  Weight(const Dequantizer &parts, bool hasTermsFirst)
      : parts(parts), hasTermsFirst(hasTermsFirst), shape(*typeOf(parts.codes).getStaticShape()),
        terms(shape[hasTermsFirst ? 0 : 1]), columns(shape[hasTermsFirst ? 1 : 0]) {}

  /// As [columns, terms]. Null if it has no such form.
  Tensor build(graph::Builder &b, Type element) {
    std::optional<Nibbles> nibbles = Nibbles::of(parts.codes);
    std::optional<Constant> scale = parameterOf(parts.scale), codes = known.wholeOf(parts.codes);
    std::optional<Constant> zero = parts.zero ? parameterOf(parts.zero) : std::nullopt;
    if (!scale || !codes || (parts.zero && !zero))
      return {};
    int64_t count = nibbles ? 1 << kNibbleBits : 1 << CHAR_BIT;
    bool isSigned = nibbles ? nibbles->isSigned : !codes->elementType().isUnsignedInteger();
    if (zero && !areCodes(*zero, isSigned ? -count / 2 : 0, count))
      return {};
    // A narrow model's scales were widened only to be multiplied.
    if (Constant narrow = Constant::elementwise(ScalarFn::Cast, element, *scale);
        isNarrowFloat(element) &&
        areEqual(Constant::elementwise(ScalarFn::Cast, scale->elementType(), narrow), *scale))
      scale = narrow;
    int64_t blocks = std::max(scale->shape()[1], zero ? zero->shape()[1] : 1),
            block = terms / blocks;
    if (blocks > 1 && (scale->shape()[1] != blocks ||
                       (zero && !llvm::is_contained({int64_t{1}, blocks}, zero->shape()[1]))))
      return {};
    if (nibbles && (block % 2 != 0 || (hasTermsFirst && columns % 2 != 0)))
      return {};

    Tensor bytes = nibbles ? unpack(*nibbles, blocks, b)
                           : b.constant((hasTermsFirst ? codes->transposed({1, 0}) : *codes)
                                            .reshaped({columns, blocks, block}));
    Type real = scale->elementType();
    Tensor weight = parts.format == Factors::E4M3 ? b.recode(ScalarFn::FromE4M3, bytes, real)
                                                  : b.cast(bytes, real);
    int64_t shift = nibbles && nibbles->isSigned ? kNibbleZero : 0;
    if (zero && !zero->isSplat())
      weight = weight -
               b.cast(b.constant(Constant::elementwise(ScalarFn::Cast, bytes.elementType(),
                                                       withNumber(ScalarFn::Add, *zero, shift))),
                      real);
    else if (int64_t only = (zero ? std::lround(zero->floatAt(0)) : 0) + shift)
      weight = weight - only;
    return b.reshape(b.convert(weight * b.constant(*scale), element), {columns, terms});
  }

private:
  /// Whether its elements are codes of that range.
  static bool areCodes(const Constant &zero, int64_t least, int64_t count) {
    Type f64 = Float64Type::get(zero.elementType().getContext());
    Constant wide = Constant::elementwise(ScalarFn::Cast, f64, zero);
    Constant whole = Constant::elementwise(ScalarFn::Floor, f64, wide);
    return areEqual(
        withNumber(ScalarFn::Min, withNumber(ScalarFn::Max, whole, least), least + count - 1),
        wide);
  }

  static bool areEqual(const Constant &a, const Constant &b) {
    Type flag = IntegerType::get(a.elementType().getContext(), 1);
    return holdsThroughout(Constant::elementwise(ScalarFn::Eq, flag, {a, b}));
  }

  /// As [columns or 1, blocks, 1].
  std::optional<Constant> parameterOf(Value value) {
    auto regrouped = value.getDefiningOp<ReshapeOp>();
    bool isBlocked = regrouped && typeOf(regrouped.getInput()).getRank() == 3;
    value = isBlocked ? regrouped.getInput() : value;
    ArrayRef<sym::Expr> whole = typeOf(value).getShape();
    if (isBlocked && !whole[hasTermsFirst ? 2 : 0].is(columns))
      return std::nullopt;
    std::optional<Constant> found = known.compactOf(value);
    if (!found ||
        found->shape()[isBlocked ? (hasTermsFirst ? 1 : 2) : (hasTermsFirst ? 0 : 1)] != 1)
      return std::nullopt;
    if (!isBlocked)
      return found->reshaped({found->size(), 1, 1});
    return hasTermsFirst ? found->transposed({2, 0, 1}) : *found;
  }

  Tensor unpack(const Nibbles &nibbles, int64_t blocks, graph::Builder &b) const {
    Constant bytes = hasTermsFirst ? nibbles.transposed(terms, columns) : nibbles.bytes;
    if (nibbles.isSigned)
      bytes = withNumber(ScalarFn::Xor, bytes, kNibbleSigns);
    Tensor packed = b.constant(bytes.reshaped({columns, blocks, terms / blocks / 2, 1}));
    Tensor shifts = b.cast(b.iota(2) * kNibbleBits, packed.elementType());
    return b.regroup(b.binary(ScalarFn::Shr, packed, shifts) & kLowNibble, 2, 4, {terms / blocks});
  }

  const Dequantizer &parts;
  bool hasTermsFirst;
  SmallVector<int64_t> shape;
  int64_t terms, columns;
  KnownValues known;
};

bool packWeight(MatmulOp op, Rewriter &r) {
  Value weight = op.getRhs();
  auto transpose = weight.getDefiningOp<TransposeOp>();
  std::optional<Dequantizer> parts = Dequantizer::of(transpose ? transpose.getInput() : weight);
  if (!parts || !parts->scale || typeOf(weight).getRank() != 2 || unpackingOps(weight).empty() ||
      !isa<FloatType>(op.getType().getElementType()))
    return false;
  graph::Builder &b = r.at(op, unpackingOps(weight).getArrayRef());
  Tensor packed = Weight(*parts, !transpose).build(b, op.getType().getElementType());
  return packed && r.replace(op, b.matmul(b.tensor(op.getLhs()), b.swapAxes(packed, 0, 1)));
}

} // namespace

std::unique_ptr<Pass> createPackWeightsPass() {
  return createRewritePass("pack-weights", "Lay quantized weights out along the terms",
                           [](Rewriter &r) {
                             for (Operation *op : r.ops())
                               tryRule(packWeight, op, r);
                           });
}

} // namespace onnxc
