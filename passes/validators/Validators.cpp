// The limits of cuDNN and cuBLASLt. A limit on what is computed is a guard, and so holds for every
// fused form; an op's own validator has only the limits of its epilogue.
#include "passes/validators/LibraryRules.h"

#include <fmt/format.h>

using namespace mlir;

namespace onnxc {
using graph::typeOf;

static Type elementOf(Operation *op) { return typeOf(op->getResult(0)).getElementType(); }

static Refusal checkTypeAndSizes(library::LibraryCall call, const Declared &declared) {
  Type element = elementOf(call);
  if (!isa<FloatType>(element))
    return fmt::format("it takes no {}", graph::toString(element));
  if (element.isBF16() && !declared.target.hasBf16())
    return "bfloat16 needs sm_80";
  if (declared.facts.canProve(!library::sizeGuard(call)))
    return "a tensor is empty, or has 2^31 elements or more";
  return std::nullopt;
}

static Refusal guardConvolution(library::Convolution conv, const Declared &declared) {
  graph::ConvGeometry geometry = conv.getGeometry();
  if (geometry.strides.size() > 3)
    return "it takes at most 3 spatial axes";
  for (const sym::Expr &pad : llvm::concat<sym::Expr>(geometry.low, geometry.high)) {
    if (declared.facts.canProve(pad >= 0))
      continue;
    return fmt::format("cannot prove that the pad {} is not negative", pad);
  }
  auto isHuge = [](int64_t value) { return value > INT32_MAX; };
  if (llvm::any_of(geometry.strides, isHuge) || llvm::any_of(geometry.dilations, isHuge))
    return "a stride or dilation does not fit 32 bits";
  return checkTypeAndSizes(conv, declared);
}

static Refusal guardAttentionSizes(library::Attention attention, const Declared &declared) {
  const Target &target = declared.target;
  if (target.sm < 80)
    return "it needs sm_80";
  if (!graph::isNarrowFloat(elementOf(attention)))
    return "it needs float16 or bfloat16";
  graph::TensorType query = typeOf(attention.getQuery());
  sym::Expr width = query.getDim(3);
  int64_t maxWidth = target.sm == 90 ? 256 : 128;
  for (const sym::Cond &need : {sym::eq(width % 8, 0), width <= maxWidth,
                                sym::eq(width, typeOf(attention.getValue()).getDim(3))})
    if (!declared.facts.canProve(need))
      return fmt::format("it needs one head size, a multiple of 8 up to {}, not {} and {}",
                         maxWidth, width, typeOf(attention.getValue()).getDim(3));
  return checkTypeAndSizes(attention, declared);
}

// cuDNN has precompiled engines only for conv, then residual, then bias, then ReLU.
static Refusal validateConv(library::ConvOp conv, const Declared &) {
  if (!conv.getBias()) {
    if (conv.getResidual() || conv.getActivation() != Activation::None)
      return "a residual or an activation needs a bias";
    return std::nullopt;
  }
  if (conv.getTransposed())
    return "a transposed convolution has no epilogue";
  if (elementOf(conv).isF64())
    return "float64 has no epilogue";
  if (conv.getActivation() == Activation::GeluTanh)
    return "its only activation is ReLU";
  return std::nullopt;
}

static Refusal validateMatmul(library::MatmulOp matmul, const Declared &) {
  if (elementOf(matmul).isF64() && (matmul.getBias() || matmul.getActivation() != Activation::None))
    return "float64 has no epilogue";
  return std::nullopt;
}

static Refusal validateAttention(library::AttentionOp attention, const Declared &declared) {
  if (attention.getNanIsZero())
    return "it gives NaN for a score that is NaN, where the model asks for zeros";
  Value bias = attention.getBias();
  if (bias &&
      !declared.facts.canProveEqual(typeOf(bias).getDim(3), typeOf(attention.getKey()).getDim(2)))
    return "the bias needs a value for each key";
  return std::nullopt;
}

LibraryRules LibraryRules::standard() {
  LibraryRules rules;
  rules.guardConvolutions(guardConvolution);
  rules.guardMatmuls(checkTypeAndSizes);
  rules.guardAttention(guardAttentionSizes);
  rules.registerOp(validateConv);
  rules.registerOp(validateMatmul);
  rules.registerOp(validateAttention);
  return rules;
}

} // namespace onnxc
