#include "runtime/cudnn/Probe.h"

#include "runtime/cuda/Memory.h"

#include <algorithm>

namespace onnxc::cudnn {
namespace {

using namespace runtime;
using format::ElementType;

// Each of these words means the same as one f32, and as two f16 or bf16.
constexpr uint32_t kSmallPositive = 0x3C003C00, kNaN = 0x7FC07FC0;

uint32_t infinity(ElementType type, bool isNegative) {
  uint32_t half = (type == ElementType::F16 ? 0x7C00 : 0x7F80) | (isNegative ? 0x8000 : 0);
  return half << 16 | (type == ElementType::F32 ? 0 : half);
}

/// In whole words, from the first element to the last.
uint64_t spanOf(const Operand &operand) {
  int64_t elements = 1;
  for (size_t axis = 0; axis < operand.dims.size(); ++axis)
    elements += (operand.dims[axis] - 1) * operand.strides[axis];
  return alignUp(elements * format::bytesOf(operand.type), sizeof(uint32_t));
}

bool isFinite(const std::vector<uint32_t> &words, ElementType type) {
  uint32_t exponents = infinity(type, false);
  return std::ranges::none_of(words, [&](uint32_t word) {
    uint32_t missing = ~word & exponents;
    return missing >> 16 == 0 || (type != ElementType::F32 && (missing & 0xFFFF) == 0);
  });
}

} // namespace

bool keepsNonFinite(const cuda::Plan &plan, const ConvProblem &conv, CUstream stream) {
  auto allocate = [](uint64_t bytes) { return cuda::allocate(bytes, "a trial of a cuDNN engine"); };
  auto fill = [&](const cuda::Allocation &memory, uint64_t bytes, uint32_t word) {
    cuda::check(cuda::driver().cuMemsetD32Async(cuda::toDevice(memory.get()), word,
                                                bytes / sizeof(word), stream),
                "fill device memory");
  };
  const Epilogue &epilogue = conv.epilogue;
  uint64_t othersBytes = std::max({spanOf(conv.w), spanOf(epilogue.bias.value_or(conv.w)),
                                   spanOf(epilogue.residual.value_or(conv.w))});
  cuda::Allocation x = allocate(spanOf(conv.x)), y = allocate(spanOf(conv.y)),
                   others = allocate(othersBytes), workspace = allocate(plan.workspaceBytes);
  Addresses addresses{.inputs = {x.get(), others.get()},
                      .bias = epilogue.bias ? others.get() : nullptr,
                      .residual = epilogue.residual ? others.get() : nullptr,
                      .y = y.get()};
  fill(others, othersBytes, kSmallPositive);

  Operand firstImage = conv.y;
  firstImage.dims[0] = 1;
  std::vector<uint32_t> result(spanOf(firstImage) / sizeof(uint32_t));
  bool passesNegatives = epilogue.activation == format::Activation::None;
  for (uint32_t word : {kNaN, infinity(conv.x.type, passesNegatives)}) {
    fill(x, spanOf(conv.x), word);
    fill(y, spanOf(firstImage), 0);
    plan.enqueue(addresses, workspace.get(), stream);
    cuda::copyAndWait(result.data(), y.get(), spanOf(firstImage), stream);
    if (isFinite(result, conv.y.type))
      return false;
  }
  return true;
}

} // namespace onnxc::cudnn
