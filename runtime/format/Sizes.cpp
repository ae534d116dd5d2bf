#include "runtime/format/Sizes.h"

#include <algorithm>

namespace onnxc::format {
namespace {

[[noreturn]] void overflow() { throw Error("a size overflows 64 bits"); }

int64_t add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    overflow();
  return sum;
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    overflow();
  return product;
}

int64_t floorDivide(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return b == 0 ? a : 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t apply(SizeOp op, int64_t a, int64_t b) {
  switch (op) {
  case SizeOp::Add:
    return add(a, b);
  case SizeOp::Mul:
    return multiply(a, b);
  case SizeOp::FloorDiv:
    return floorDivide(a, b);
  case SizeOp::Mod:
    return modulo(a, b);
  case SizeOp::Min:
    return std::min(a, b);
  case SizeOp::Max:
    return std::max(a, b);
  case SizeOp::Equal:
    return a == b;
  case SizeOp::LessEqual:
    return a <= b;
  case SizeOp::And:
    return a != 0 && b != 0;
  default:
    return a != 0 || b != 0;
  }
}

/// `inputDim(i)` is the value of instruction `i`, an InputDim or a Variable.
template <typename InputDim>
std::vector<int64_t> evaluate(const ModelT &model, InputDim inputDim) {
  std::vector<int64_t> values(model.sizes.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const SizeInstruction &size = model.sizes[i];
    switch (size.op()) {
    case SizeOp::Constant:
      values[i] = size.immediate();
      break;
    case SizeOp::InputDim:
    case SizeOp::Variable:
      values[i] = inputDim(i);
      break;
    case SizeOp::Select:
      values[i] = values[values[size.a()] != 0 ? size.b() : size.c()];
      break;
    case SizeOp::Not:
      values[i] = values[size.a()] == 0;
      break;
    default:
      values[i] = apply(size.op(), values[size.a()], values[size.b()]);
    }
  }
  return values;
}

} // namespace

int operandCount(SizeOp op) {
  switch (op) {
  case SizeOp::Constant:
  case SizeOp::InputDim:
  case SizeOp::Variable:
    return 0;
  case SizeOp::Not:
    return 1;
  case SizeOp::Select:
    return 3;
  default:
    return 2;
  }
}

Shape roomOf(const TensorT &tensor, std::span<const int64_t> sizes) {
  Shape room;
  for (uint32_t dim : tensor.dims)
    room.push_back(sizes[dim]);
  if (tensor.sharing)
    room[tensor.sharing->axis] = sizes[tensor.sharing->capacity];
  return room;
}

std::vector<int64_t> evaluateSizes(const ModelT &model, std::span<const Shape> inputShapes,
                                   std::span<const int64_t> variables) {
  return evaluate(model, [&](size_t i) {
    const SizeInstruction &size = model.sizes[i];
    if (size.op() == SizeOp::InputDim)
      return inputShapes[size.a()][size.b()];
    return variables.empty() ? 0 : variables[size.a()];
  });
}

std::vector<int64_t> typicalSizes(const ModelT &model) {
  return evaluate(model, [&](size_t i) {
    auto symbol = std::ranges::find(model.symbols, i, [](const auto &s) { return s->size; });
    return symbol == model.symbols.end() ? int64_t{1} : (*symbol)->typical;
  });
}

bool dependsOnData(const ModelT &model, const TensorT &tensor) {
  return tensor.is_sequence || tensor.is_optional ||
         std::ranges::any_of(
             tensor.dims, [&](uint32_t dim) { return model.sizes[dim].op() == SizeOp::Variable; });
}

std::vector<bool> varyingSizes(const ModelT &model) {
  std::vector<bool> varies;
  for (const SizeInstruction &size : model.sizes) {
    uint32_t operands[] = {size.a(), size.b(), size.c()};
    varies.push_back(size.op() == SizeOp::InputDim || size.op() == SizeOp::Variable ||
                     std::any_of(operands, operands + operandCount(size.op()),
                                 [&](uint32_t operand) -> bool { return varies[operand]; }));
  }
  return varies;
}

} // namespace onnxc::format
