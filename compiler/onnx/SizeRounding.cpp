#include "compiler/onnx/SizeRounding.h"

namespace onnxc::importer {
using sym::Expr;

Expr wrapToInt32(const Expr &value) {
  if (std::optional<int64_t> number = value.constant())
    return static_cast<int32_t>(*number);
  return (value - INT32_MIN) % (int64_t{1} << 32) + INT32_MIN;
}

/// The distance between the float32 numbers around `magnitude`, or 1 if that is more.
static Expr spacingAt(const Expr &magnitude, int64_t most) {
  Expr spacing = 1;
  for (int bit = 24; bit < 63 && (int64_t{1} << bit) <= most; ++bit)
    spacing = spacing + min(magnitude / (int64_t{1} << bit), 1) * (int64_t{1} << (bit - 24));
  return spacing;
}

Expr roundToFloat32(graph::Builder &b, const Expr &value) {
  const sym::Analyzer &facts = b.facts();
  if (facts.canProve(value <= kExactInFloat32 && value >= -kExactInFloat32))
    return value;
  bool hasSign = !facts.canProve(value >= 0);
  Expr magnitude = hasSign ? max(value, -value) : value;
  auto name = [&](const Expr &ifSmall, const Expr &ifLarge) {
    Expr chosen = sym::select(magnitude <= kExactInFloat32, ifSmall, ifLarge);
    return chosen.symbols().empty() ? chosen : b.define(chosen);
  };
  Expr spacing = name(1, spacingAt(magnitude, facts.range(magnitude).max.value_or(INT64_MAX)));
  Expr nearest = (magnitude + spacing / 2 - 1 + magnitude / spacing % 2) / spacing * spacing;
  // This last one is simple enough for proofs, such as that it is 1 only if `value` is.
  Expr rounded = name(magnitude, kExactInFloat32 + name(0, nearest - kExactInFloat32));
  return hasSign ? sym::select(value >= 0, rounded, -rounded) : rounded;
}

} // namespace onnxc::importer
