#include "compiler/codegen/Lookalikes.h"

using namespace mlir;

namespace onnxc::codegen {
namespace {

/// Fewer keep their constants, which fold into instructions.
constexpr size_t kMinVariants = 16;
/// Each takes 8 bytes, and every driver allows 4 KiB. The rest is left for tensor maps.
constexpr size_t kMaxParameters = 448;

/// A kernel as a pattern with holes.
struct Pattern {
  loop::KernelOp kernel;
  /// Of all but the holes. Kernels that collide only gain parameters to no purpose.
  size_t hash = 0;
  SmallVector<OpOperand *> holes;
  std::vector<int64_t> values;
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

Pattern patternOf(loop::KernelOp kernel) {
  Pattern pattern{kernel};
  DenseMap<Value, size_t> numbers;
  auto mix = [&](const auto &part) { pattern.hash = llvm::hash_combine(pattern.hash, part); };
  for (Type type : kernel.getBody()->getArgumentTypes()) {
    auto buffer = dyn_cast<kernel::BufferType>(type);
    mix(buffer ? buffer.getElementType() : type);
  }
  mix(kernel.getBlockAttr());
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
  return b.create<kernel::ApplyOp>(kernel.getLoc(), type, ScalarFn::Cast, size);
}

void parameterize(ArrayRef<Pattern> family) {
  std::set<std::vector<int64_t>> variants;
  for (const Pattern &member : family)
    variants.insert(member.values);
  if (variants.size() < kMinVariants)
    return;

  // Holes that have the same value in each member share a parameter.
  std::map<std::pair<unsigned, std::vector<int64_t>>, size_t> parameterOf;
  SmallVector<SmallVector<size_t>> holesOfParameter;
  for (auto [hole, use] : llvm::enumerate(family.front().holes)) {
    std::vector<int64_t> column;
    for (const Pattern &member : family)
      column.push_back(member.values[hole]);
    if (llvm::all_equal(column))
      continue;
    auto [entry, isNew] = parameterOf.try_emplace(
        {use->get().getType().getIntOrFloatBitWidth(), std::move(column)}, parameterOf.size());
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
      for (size_t hole : holes)
        member.holes[hole]->set(size);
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
  for (const auto &[key, family] : families)
    parameterize(family);
}

} // namespace onnxc::codegen
