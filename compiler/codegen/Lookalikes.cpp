#include "compiler/codegen/Lookalikes.h"

#include "compiler/codegen/Spelling.h"

#include <bit>

using namespace mlir;

namespace onnxc::codegen {
namespace {

/// Fewer keep their integers, which fold into instructions. A float costs as little as a parameter.
constexpr size_t kMinVariants = 16;
/// Each takes 8 bytes, and every driver allows 4 KiB. The rest is left for tensor maps.
constexpr size_t kMaxParameters = 448;

/// A kernel as a pattern with holes.
struct Pattern {
  loop::KernelOp kernel;
  /// Of all but the holes. Kernels that collide only gain parameters to no purpose.
  size_t hash = 0;
  SmallVector<OpOperand *> holes;
  /// A float is its bits.
  std::vector<int64_t> values, integers;
};

/// Divisors, shifts and the counts of loops are worth far more as constants.
bool mayBeParameter(OpOperand &use) {
  using enum ScalarFn;
  Type type = use.get().getType();
  if (!type.isSignlessInteger(32) && !type.isSignlessInteger(64))
    return false;
  if (auto apply = dyn_cast<kernel::ApplyOp>(use.getOwner()))
    return llvm::is_contained({Add, Sub, Mul, Min, Max, Eq, Lt, Le, Select}, apply.getFn());
  return !isa<loop::ForOp, loop::IntrinsicOp>(use.getOwner());
}

/// The number by which the use multiplies or divides, as a quantized layer does by its scales. An
/// approximate division multiplies by the inverse.
std::optional<float> factorAt(OpOperand &use, loop::KernelOp kernel) {
  auto apply = dyn_cast<kernel::ApplyOp>(use.getOwner());
  auto number = dyn_cast<FloatAttr>(use.get().getDefiningOp<kernel::ConstantOp>().getValue());
  if (!apply || !number || !number.getType().isF32())
    return std::nullopt;
  if (apply.getFn() == ScalarFn::Mul ||
      (apply.getFn() == ScalarFn::Div && !kernel.getApproximate()))
    return number.getValue().convertToFloat();
  if (apply.getFn() == ScalarFn::Div && use.getOperandNumber() == 1 && hasReciprocal(use.get()))
    return 1 / number.getValue().convertToFloat();
  return std::nullopt;
}

Pattern patternOf(loop::KernelOp kernel) {
  Pattern pattern{kernel};
  DenseMap<Value, size_t> numbers;
  auto mix = [&](const auto &part) { pattern.hash = llvm::hash_combine(pattern.hash, part); };
  for (Type type : kernel.getBody()->getArgumentTypes()) {
    auto buffer = dyn_cast<kernel::BufferType>(type);
    mix(buffer ? buffer.getElementType() : type);
  }
  mix(kernel.getBlockAttr());
  mix(kernel.getApproximate());
  kernel.getBody()->walk([&](Operation *op) {
    if (isa<kernel::ConstantOp>(op))
      return;
    mix(op->getName());
    mix(op->getAttrDictionary());
    for (OpOperand &use : op->getOpOperands()) {
      auto constant = use.get().getDefiningOp<kernel::ConstantOp>();
      if (!constant) {
        mix(numbers.try_emplace(use.get(), numbers.size()).first->second);
      } else if (mayBeParameter(use)) {
        mix(use.get().getType());
        pattern.holes.push_back(&use);
        pattern.values.push_back(cast<IntegerAttr>(constant.getValue()).getInt());
        pattern.integers.push_back(pattern.values.back());
      } else if (std::optional<float> factor = factorAt(use, kernel)) {
        mix(use.get().getType());
        pattern.holes.push_back(&use);
        pattern.values.push_back(std::bit_cast<int32_t>(*factor));
      } else {
        mix(constant.getValue());
      }
    }
  });
  return pattern;
}

Value addSize(loop::KernelOp kernel, Type type) {
  OpBuilder b = OpBuilder::atBlockBegin(kernel.getBody());
  Value size = kernel.getBody()->addArgument(b.getI64Type(), kernel.getLoc());
  if (type == size.getType())
    return size;
  size = b.create<kernel::ApplyOp>(kernel.getLoc(), b.getI32Type(), ScalarFn::Cast, size);
  if (!type.isF32())
    return size;
  return b.create<loop::IntrinsicOp>(kernel.getLoc(), type, "Types.cuh", "bitCast<f32>", size, 0)
      .getResult(0);
}

void parameterize(ArrayRef<Pattern> family) {
  // Holes that have the same value in each member share a parameter.
  std::map<std::pair<const void *, std::vector<int64_t>>, size_t> parameterOf;
  SmallVector<SmallVector<size_t>> holesOfParameter;
  for (auto [hole, use] : llvm::enumerate(family.front().holes)) {
    std::vector<int64_t> column;
    for (const Pattern &member : family)
      column.push_back(member.values[hole]);
    if (llvm::all_equal(column))
      continue;
    auto [entry, isNew] = parameterOf.try_emplace(
        {use->get().getType().getAsOpaquePointer(), std::move(column)}, parameterOf.size());
    (isNew ? holesOfParameter.emplace_back() : holesOfParameter[entry->second]).push_back(hole);
  }
  loop::KernelOp first = family.front().kernel;
  if (first.getBody()->getNumArguments() + holesOfParameter.size() > kMaxParameters)
    return;

  for (const Pattern &member : family) {
    loop::KernelOp kernel = member.kernel;
    graph::Shape sizes(kernel.getSizes());
    for (ArrayRef<size_t> holes : holesOfParameter) {
      sizes.push_back(member.values[holes.front()]);
      Value size = addSize(kernel, member.holes[holes.front()]->get().getType());
      for (size_t hole : holes) {
        member.holes[hole]->set(size);
        if (size.getType().isF32() && kernel.getApproximate())
          cast<kernel::ApplyOp>(member.holes[hole]->getOwner()).setFn(ScalarFn::Mul);
      }
    }
    kernel.setSizes(sizes);
  }
}

} // namespace

void parameterizeLookalikes(ArrayRef<loop::KernelOp> kernels) {
  std::map<std::pair<size_t, size_t>, std::vector<Pattern>> families;
  for (loop::KernelOp kernel : kernels) {
    Pattern pattern = patternOf(kernel);
    std::vector<Pattern> &family = families[{pattern.hash, pattern.holes.size()}];
    family.push_back(std::move(pattern));
  }
  for (const auto &[key, family] : families) {
    std::map<std::vector<int64_t>, std::vector<Pattern>> byIntegers;
    for (const Pattern &member : family)
      byIntegers[member.integers].push_back(member);
    if (byIntegers.size() >= kMinVariants)
      parameterize(family);
    else
      llvm::for_each(llvm::make_second_range(byIntegers), parameterize);
  }
}

} // namespace onnxc::codegen
