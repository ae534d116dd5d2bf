#include "schedules/tiles/Views.h"

#include "schedules/tiles/Packs.h"

using namespace mlir;

namespace onnxc::schedules {
using tile::View;

static bool canCopy(Schedule &s, kernel::LoadOp load, Type element, AxisSet contiguous) {
  return load && load.getBuffer().getType().getElementType() == element &&
         loadsPacks(s, load, contiguous);
}

Viewed findView(Schedule &s, Value value, Type element, AxisSet contiguous) {
  View view = View::Gathered;
  for (const MemoryAccess &access : s.kernel().loadsBehind(value)) {
    auto load = cast<kernel::LoadOp>(access.op);
    if (access.axes != s.axes().of(value))
      continue;
    if (canCopy(s, load, element, contiguous))
      return {load == Kernel::loadOf(value) ? View::Copied : View::Rewritten, value, load};
    if (s.kernel().contiguousAxis(access) == contiguous.members().back())
      view = View::Computed;
  }
  return {view, value};
}

kernel::TestOp testForNewRow(Value value, kernel::LoadOp cache) {
  kernel::ApplyOp select = Kernel::applied(value, ScalarFn::Select);
  auto test = select ? select.getOperand(0).getDefiningOp<kernel::TestOp>() : nullptr;
  return test && cache && Kernel::loadOf(select.getOperand(2)) == cache ? test : nullptr;
}

Viewed findAppendedView(Schedule &s, Value value, Type element, AxisSet rows, AxisSet contiguous) {
  Viewed computed = {View::Appended, value, nullptr, 0};
  if (kernel::LoadOp load = Kernel::loadOf(value))
    return canCopy(s, load, element, contiguous) ? Viewed{View::Copied, value, load} : computed;

  kernel::ApplyOp select = Kernel::applied(value, ScalarFn::Select);
  kernel::LoadOp old = select ? Kernel::loadOf(select.getOperand(2)) : nullptr;
  if (kernel::TestOp isNew = testForNewRow(value, old);
      isNew && !isNew.getSubscripts().empty() &&
      !s.axes().of(isNew.getResult()).intersects(contiguous) &&
      !s.axes().of(select.getOperand(1)).intersects(rows) && canCopy(s, old, element, contiguous))
    return {View::Appended, value, old, 0};

  // A cache with new rows after it is `row < count ? cache : new`.
  auto test = select ? select.getOperand(0).getDefiningOp<kernel::TestOp>() : nullptr;
  kernel::LoadOp load = select ? Kernel::loadOf(select.getOperand(1)) : nullptr;
  if (!test || !load || rows.size() != 1 || test.getCond().kind() != sym::Cond::Kind::NonNegative)
    return computed;
  sym::Expr count = test.getCond().expr() + s.axes().symbol(rows.members().front()) + 1;
  if (!s.axes().in(count).empty() || !test.getSubscripts().empty() ||
      load.getMask() != test.getCond() ||
      !s.facts().canProve(count >= 0 && count <= s.axes().extent(rows)) ||
      !canCopy(s, load, element, contiguous))
    return computed;
  return {View::Appended, select.getOperand(2), load, count};
}

static Value operandOf(Value value, ScalarFn fn, unsigned number = 0) {
  kernel::ApplyOp apply = value ? Kernel::applied(value, fn) : nullptr;
  return apply ? apply.getOperand(number) : nullptr;
}

/// The byte that a float was cast from, or null.
static Value byteBehind(Value value) {
  Value byte = operandOf(value, ScalarFn::Cast);
  return byte && byte.getType().isInteger(8) ? byte : nullptr;
}

/// Whether it is a whole number that is as small as a code.
static bool isZeroPoint(Value value) {
  auto constant = value.getDefiningOp<kernel::ConstantOp>();
  double number = constant ? cast<FloatAttr>(constant.getValue()).getValueAsDouble() : NAN;
  return byteBehind(value) || (number == std::floor(number) && std::abs(number) <= UINT8_MAX);
}

static std::optional<Viewed> findCodes(Schedule &s, Value code, AxisSet terms) {
  if (kernel::LoadOp load = Kernel::loadOf(code))
    return loadsPacks(s, load, terms) ? std::optional(Viewed{View::Copied, code, load})
                                      : std::nullopt;
  // (byte >> 4 * half) & 15
  Value shifted = operandOf(code, ScalarFn::And), byte = operandOf(shifted, ScalarFn::Shr);
  Value shift = operandOf(operandOf(shifted, ScalarFn::Shr, 1), ScalarFn::Cast);
  Value half = operandOf(shift, ScalarFn::Mul);
  auto index = half ? half.getDefiningOp<kernel::IndexOp>() : nullptr;
  unsigned last = terms.members().back();
  if (!index || index.getExpr() != s.axes().symbol(last) || !s.axes().extent(last).is(2) ||
      !Kernel::isInteger(operandOf(code, ScalarFn::And, 1), 15) ||
      !Kernel::isInteger(operandOf(shift, ScalarFn::Mul, 1), 4) ||
      !byte.getType().isUnsignedInteger(8) || s.axes().of(byte).contains(last) ||
      !loadsPacks(s, Kernel::loadOf(byte), terms - AxisSet::of(last)))
    return std::nullopt;
  return Viewed{View::Copied, byte, Kernel::loadOf(byte), std::nullopt, /*nibbles=*/true};
}

std::optional<Widening> findWidening(Schedule &s, Value value, AxisSet terms) {
  constexpr int64_t kTermsOfInstruction = 16;
  for (ScalarFn rounding : {ScalarFn::RoundF16, ScalarFn::RoundBF16})
    if (Value exact = operandOf(value, rounding))
      value = exact;
  Value centred = operandOf(value, ScalarFn::Mul), scale = operandOf(value, ScalarFn::Mul, 1);
  Value zero = operandOf(centred, ScalarFn::Sub, 1);
  Value code = byteBehind(zero ? operandOf(centred, ScalarFn::Sub) : centred);
  if (!code || (zero && !isZeroPoint(zero)))
    return std::nullopt;

  AxisSet varying = (s.axes().of(scale) | (zero ? s.axes().of(zero) : AxisSet())) & terms;
  sym::Expr block = 1;
  for (unsigned axis : terms.members())
    block = varying.contains(axis) ? 1 : block * s.axes().extent(axis);
  if (!varying.empty() && !s.facts().canProve(eq(block % kTermsOfInstruction, 0)))
    return std::nullopt;
  std::optional<Viewed> codes = findCodes(s, code, terms);
  if (!codes)
    return std::nullopt;
  return Widening{*codes, scale, zero, varying.empty() ? std::nullopt : std::optional(block)};
}

} // namespace onnxc::schedules
