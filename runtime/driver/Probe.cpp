#include "runtime/driver/Probe.h"

#include "runtime/driver/Memory.h"
#include "runtime/host/Elements.h"

#include <algorithm>
#include <cmath>

namespace onnxc::cuda {
namespace {

using namespace runtime;
using format::ElementType;

// Each of these words means the same as one f32, and as two f16 or bf16.
constexpr uint32_t kSmallPositive = 0x3C003C00, kNaN = 0x7FC07FC0;

uint32_t infinity(ElementType type, bool isNegative) {
  uint32_t half = (type == ElementType::F16 ? 0x7C00 : 0x7F80) | (isNegative ? 0x8000 : 0);
  return half << 16 | (type == ElementType::F32 ? 0 : half);
}

/// From the first element to the last.
int64_t spanOf(const Operand &operand) {
  int64_t elements = 1;
  for (size_t axis = 0; axis < operand.dims.size(); ++axis)
    elements += (operand.dims[axis] - 1) * operand.strides[axis];
  return elements;
}

using Test = bool (*)(float);

/// A plan's operands, of which the first is filled with what is not finite.
class Trial {
public:
  Trial(const Plan &plan, const Operand &first, const Operand &second, const Epilogue &epilogue,
        const Operand &result, CUstream stream)
      : plan(plan), stream(stream), type(result.type),
        passesNegatives(epilogue.activation == format::Activation::None), x(bytesOf(first)),
        y(bytesOf(result)),
        others(std::max({bytesOf(second), bytesOf(epilogue.bias.value_or(second)),
                         bytesOf(epilogue.residual.value_or(second))})),
        workspace(plan.workspaceBytes),
        addresses{.inputs = {x.startOf(first), others.startOf(second)},
                  .bias = epilogue.bias ? others.startOf(*epilogue.bias) : nullptr,
                  .residual = epilogue.residual ? others.startOf(*epilogue.residual) : nullptr,
                  .y = y.startOf(result)} {
    others.fill(kSmallPositive, stream);
  }

  /// Whether `judge` accepts the result both of NaN and of infinity. It is given a test of whether
  /// an element has kept what went in.
  bool passes(const std::function<bool(Test isKept)> &judge) const {
    run(kNaN);
    if (!judge([](float value) { return std::isnan(value); }))
      return false;
    run(infinity(type, passesNegatives));
    return judge([](float value) { return !std::isfinite(value); });
  }

  /// `count` consecutive elements of the result.
  std::vector<float> read(int64_t first, int64_t count) const {
    std::vector<std::byte> bytes(count * format::bytesOf(type));
    copyAndWait(bytes.data(), addresses.y + first * format::bytesOf(type), bytes.size(), stream);
    std::vector<float> values(count);
    host::Elements{type, bytes.data()}.load(0, 1, count, values.data());
    return values;
  }

private:
  struct Block {
    explicit Block(uint64_t bytes)
        : memory(allocate(bytes, "a trial of a library's kernel")), bytes(bytes) {}

    /// No better aligned than in the model, since that may decide which kernel runs.
    std::byte *startOf(const Operand &operand) const {
      return memory.get() + operand.alignment % kTensorAlignment;
    }
    void fill(uint32_t word, CUstream on) const {
      check(driver().cuMemsetD32Async(toDevice(memory.get()), word, bytes / sizeof(word), on),
            "fill device memory");
    }

    Allocation memory;
    uint64_t bytes;
  };

  void run(uint32_t word) const {
    x.fill(word, stream);
    y.fill(0, stream);
    plan.enqueue(addresses, workspace.memory.get(), stream);
  }

  static uint64_t bytesOf(const Operand &operand) {
    return alignUp(kTensorAlignment + spanOf(operand) * format::bytesOf(operand.type));
  }

  const Plan &plan;
  CUstream stream;
  ElementType type;
  bool passesNegatives;
  Block x, y, others, workspace;
  Addresses addresses;
};

} // namespace

bool keepsNonFinite(const Plan &plan, const ConvProblem &conv, CUstream stream) {
  Trial trial(plan, conv.x, conv.w, conv.epilogue, conv.y, stream);
  Operand firstImage = conv.y;
  firstImage.dims[0] = 1;
  // A window that sees only padding is finite.
  return trial.passes(
      [&](Test isKept) { return std::ranges::any_of(trial.read(0, spanOf(firstImage)), isKept); });
}

bool keepsNonFinite(const Plan &plan, const MatmulProblem &matmul, CUstream stream) {
  Trial trial(plan, matmul.a, matmul.b, matmul.epilogue, matmul.y, stream);
  int64_t columns = matmul.y.dims[2];
  // Tiles at the edges may run other code, so this reads the first row and the last.
  return trial.passes([&](Test isKept) {
    return std::ranges::all_of(trial.read(0, columns), isKept) &&
           std::ranges::all_of(trial.read(spanOf(matmul.y) - columns, columns), isKept);
  });
}

} // namespace onnxc::cuda
