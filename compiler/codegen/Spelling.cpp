#include "compiler/codegen/Spelling.h"

#include "llvm/ADT/StringExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

using namespace mlir;

namespace onnxc::codegen {
namespace {

std::string spellInteger(IntegerAttr attr) {
  Type type = attr.getType();
  const APInt &value = attr.getValue();
  if (type.isInteger(1))
    return value.isZero() ? "false" : "true";
  if (type.isUnsignedInteger())
    return fmt::format("{}({}u)", spellType(type), value.getZExtValue());
  // The lowest value has no literal: its magnitude does not fit.
  if (value.isMinSignedValue())
    return fmt::format("{}({} - 1)", spellType(type), value.getSExtValue() + 1);
  if (value.isNegative() || value.getBitWidth() < 32)
    return fmt::format("{}({})", spellType(type), value.getSExtValue());
  return fmt::format("{}{}", value.getSExtValue(), type.isInteger(64) ? "ll" : "");
}

std::string spellFloat(FloatAttr attr) {
  Type type = attr.getType();
  if (graph::isNarrowFloat(type))
    return fmt::format("{}{{{:#x}}}", spellType(type),
                       attr.getValue().bitcastToAPInt().getZExtValue());
  double value = attr.getValueAsDouble();
  if (!std::isfinite(value))
    return fmt::format("{}({}{})", spellType(type), value < 0 ? "-" : "",
                       std::isnan(value) ? "kNan" : "kInfinity");
  // fmt writes the shortest digits that read back as the same value.
  std::string digits = type.isF32() ? fmt::to_string(float(value)) : fmt::to_string(value);
  if (digits.find_first_of(".e") == std::string::npos)
    digits += ".0";
  if (type.isF32())
    digits += 'f';
  return std::signbit(value) ? "(" + digits + ")" : digits;
}

/// The C++ operator that has the function's meaning on that type, if there is one.
const char *operatorFor(ScalarFn fn, Type type, bool isOffset) {
  bool isFloat = isa<FloatType>(type);
  bool isPlain =
      isFloat || (type.getIntOrFloatBitWidth() >= 32 && (isOffset || type.isUnsignedInteger()));
  switch (fn) {
  case ScalarFn::Neg:
    return isPlain ? "-" : nullptr;
  case ScalarFn::Add:
    return isPlain ? "+" : nullptr;
  case ScalarFn::Sub:
    return isPlain ? "-" : nullptr;
  case ScalarFn::Mul:
    return isPlain ? "*" : nullptr;
  case ScalarFn::Div:
    return isFloat ? "/" : nullptr;
  case ScalarFn::Not:
    return type.isInteger(1) ? "!" : "~";
  case ScalarFn::And:
    return "&";
  case ScalarFn::Or:
    return "|";
  case ScalarFn::Xor:
    return "^";
  case ScalarFn::Eq:
    return "==";
  case ScalarFn::Lt:
    return "<";
  case ScalarFn::Le:
    return "<=";
  default:
    return nullptr;
  }
}

std::string functionFor(ScalarFn fn) {
  switch (fn) {
  case ScalarFn::IsNan:
    return "isNan";
  case ScalarFn::IsInf:
    return "isInf";
  case ScalarFn::FloorDiv:
    return "floorDiv";
  case ScalarFn::RoundF16:
    return "roundF16";
  case ScalarFn::RoundBF16:
    return "roundBF16";
  case ScalarFn::ToE4M3:
    return "toE4M3";
  case ScalarFn::FromE4M3:
    return "fromE4M3";
  default:
    return stringifyScalarFn(fn).str();
  }
}

} // namespace

bool hasReciprocal(Value value) {
  auto constant = value.getDefiningOp<kernel::ConstantOp>();
  return constant &&
         std::isnormal(1 / float(cast<FloatAttr>(constant.getValue()).getValueAsDouble()));
}

std::string spellType(Type type) {
  if (auto buffer = dyn_cast<kernel::BufferType>(type)) {
    bool readOnly = buffer.getAccess() == Access::Read || buffer.getAccess() == Access::Weight;
    return fmt::format("{}{} *", readOnly ? "const " : "",
                       spellStoredType(buffer.getElementType()));
  }
  if (type.isInteger(1))
    return "bool";
  const char *kind = type.isBF16()              ? "bf"
                     : isa<FloatType>(type)     ? "f"
                     : type.isUnsignedInteger() ? "u"
                                                : "i";
  return fmt::format("{}{}", kind, type.getIntOrFloatBitWidth());
}

std::string spellStoredType(Type element) {
  return element.isInteger(1) ? "u8" : spellType(element);
}

std::string spellConstant(TypedAttr value) {
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return spellInteger(integer);
  return spellFloat(cast<FloatAttr>(value));
}

std::string spellApply(kernel::ApplyOp op, ArrayRef<std::string> inputs, ApplyStyle style) {
  ScalarFn fn = op.getFn();
  Type type = op.getInputs().front().getType();
  if (fn == ScalarFn::Select)
    return fmt::format("{} ? {} : {}", inputs[0], inputs[1], inputs[2]);
  if (fn == ScalarFn::Cast || fn == ScalarFn::Convert)
    return fmt::format("cast<{}>({})", spellType(op.getType()), inputs[0]);
  if (fn == ScalarFn::Saturate)
    return fmt::format("fn::saturate<{}>({})", spellType(op.getType()), inputs[0]);
  if (auto angle = op.getInputs().front().getDefiningOp<kernel::ApplyOp>();
      (fn == ScalarFn::Sin || fn == ScalarFn::Cos) && angle && angle.getFn() == ScalarFn::RoundF16)
    return fmt::format("fn::waveOfF16<{}>({})", fn == ScalarFn::Cos, inputs[0]);
  if (style.approximate && type.isF32() && graph::hasApproximateForm(fn)) {
    if (fn == ScalarFn::Div && hasReciprocal(op.getInputs()[1]))
      return fmt::format("{} * (1 / {})", inputs[0], inputs[1]);
    return fmt::format("fast::{}({})", functionFor(fn), fmt::join(inputs, ", "));
  }
  using enum ScalarFn;
  if (isa<IntegerType>(type) && llvm::is_contained({Floor, Ceil, Round, Trunc}, fn))
    return inputs[0];
  if (const char *symbol = operatorFor(fn, type, style.isOffset))
    return inputs.size() == 1 ? symbol + inputs[0]
                              : fmt::format("{} {} {}", inputs[0], symbol, inputs[1]);
  return fmt::format("fn::{}({})", functionFor(fn), fmt::join(inputs, ", "));
}

std::string spellKernelName(StringRef name) {
  constexpr size_t kMaxLength = 80;
  std::string identifier = "k_";
  for (char c : name.take_front(kMaxLength))
    identifier += llvm::isAlnum(c) ? c : '_';
  return identifier;
}

std::string spellComment(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printEscapedString(text, stream);
  return '"' + escaped + '"';
}

} // namespace onnxc::codegen
