// A library call with numbers for its sizes and no addresses. Equal problems share a plan.
// model.fbs says what each computes.
#pragma once

#include "runtime/executor/Binding.h"

#include <compare>
#include <optional>
#include <variant>

namespace onnxc::runtime {

using Dims = std::vector<int64_t>;

struct Operand {
  format::ElementType type;
  Dims dims, strides;
  /// Of its first element, in bytes, up to kTensorAlignment.
  int64_t alignment;

  auto operator<=>(const Operand &) const = default;
};

struct Epilogue {
  std::optional<Operand> bias, residual;
  format::Activation activation = format::Activation::None;

  auto operator<=>(const Epilogue &) const = default;
};

struct ConvProblem {
  Operand x, w, y;
  Epilogue epilogue;
  bool transposed = false;
  int64_t groups = 1;
  Dims strides, dilations, padsLow, padsHigh;
  bool allowTf32 = false;

  auto operator<=>(const ConvProblem &) const = default;
};

struct MatmulProblem {
  Operand a, b, y;
  Epilogue epilogue;
  bool allowTf32 = false;

  auto operator<=>(const MatmulProblem &) const = default;
};

struct AttentionProblem {
  Operand q, k, v, y;
  std::optional<Operand> bias;
  /// A float's bits, which unlike floats are totally ordered.
  uint32_t scaleBits = 0;

  float scale() const { return std::bit_cast<float>(scaleBits); }
  auto operator<=>(const AttentionProblem &) const = default;
};

using Problem = std::variant<ConvProblem, MatmulProblem, AttentionProblem>;

/// Throws Failure if a view leaves its buffer.
Problem resolve(const format::ProgramT &program, const format::CallUnion &libraryCall, Sizes sizes);

/// The result is then made of padding and the epilogue alone, which libraries refuse to compute.
bool hasEmptyInput(const Problem &problem);

} // namespace onnxc::runtime
