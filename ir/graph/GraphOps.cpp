#include "ir/graph/GraphOps.h"

#include "llvm/ADT/SetVector.h"

#include <cmath>

using namespace mlir;

namespace onnxc::graph {

func::FuncOp functionIn(ModuleOp module) { return *module.getOps<func::FuncOp>().begin(); }

int64_t byteWidth(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

bool isNarrowFloat(Type element) { return element.isF16() || element.isBF16(); }

Constant identityOf(Combiner combiner, Type element) {
  if (combiner == Combiner::Add || combiner == Combiner::Mul)
    return Constant::ofInts(element, {}, combiner == Combiner::Mul ? 1 : 0);
  bool isLeast = combiner == Combiner::Max;
  if (isa<FloatType>(element))
    return Constant::ofFloats(element, {}, isLeast ? -HUGE_VAL : HUGE_VAL);
  unsigned bits = element.getIntOrFloatBitWidth();
  if (bits == 1 || element.isUnsignedInteger())
    return Constant::ofInts(element, {}, isLeast ? 0 : static_cast<int64_t>(llvm::maxUIntN(bits)));
  return Constant::ofInts(element, {}, isLeast ? llvm::minIntN(bits) : llvm::maxIntN(bits));
}

unsigned arityOf(ScalarFn fn) {
  if (fn == ScalarFn::Select || fn == ScalarFn::Fma)
    return 3;
  return fn >= ScalarFn::Add && fn <= ScalarFn::Le ? 2 : 1;
}

bool isPredicate(ScalarFn fn) {
  using enum ScalarFn;
  return llvm::is_contained({IsNan, IsInf, Eq, Lt, Le}, fn);
}

bool hasApproximateForm(ScalarFn fn) {
  using enum ScalarFn;
  return llvm::is_contained({Div, Erf, Exp, Rsqrt, Sigmoid, Sqrt, Tanh}, fn);
}

std::optional<Factors> codesOf(Operation *op) {
  if (auto conv = dyn_cast_if_present<ConvOp>(op))
    return conv.getCodes();
  auto matmul = dyn_cast_if_present<MatmulOp>(op);
  return matmul ? matmul.getCodes() : std::nullopt;
}

Type sumTypeOf(Factors codes, MLIRContext *context) {
  return codes == Factors::Int8 ? Type(IntegerType::get(context, 32)) : Float32Type::get(context);
}

SmallVector<StringRef> nodeNames(Location location) {
  llvm::SmallSetVector<StringRef, 8> names;
  location->walk([&](Location part) {
    if (auto named = dyn_cast<NameLoc>(part))
      names.insert(named.getName().getValue());
    return WalkResult::advance();
  });
  return SmallVector<StringRef>(names.getArrayRef());
}

std::optional<Constant> constantOf(Value value) {
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return constant.getValue();
  return std::nullopt;
}

static bool keepsValues(Operation *op) {
  if (auto elementwise = dyn_cast_or_null<ElementwiseOp>(op))
    return elementwise.getFn() == ScalarFn::Convert;
  return isa_and_present<BroadcastOp, ReshapeOp, TransposeOp>(op);
}

std::optional<Constant> splatOf(Value value) {
  while (keepsValues(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  std::optional<Constant> constant = constantOf(value);
  if (!constant || constant->size() == 0 || !constant->isSplat())
    return std::nullopt;
  Type element = constant->elementType();
  return isa<FloatType>(element) ? Constant::ofFloats(element, {}, constant->floatAt(0))
                                 : Constant::ofInts(element, {}, constant->intAt(0));
}

} // namespace onnxc::graph
