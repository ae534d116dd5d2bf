#include "runtime/executor/Problem.h"

#include "runtime/executor/Failure.h"
#include "runtime/executor/Frame.h"

#include <algorithm>
#include <fmt/ranges.h>
#include <numeric>

namespace onnxc::runtime {
namespace {

bool hasNoElement(const Operand &operand) { return std::ranges::count(operand.dims, 0) > 0; }

bool fits(const Operand &operand, int64_t offset, int64_t elements) {
  int64_t last = offset;
  for (size_t i = 0; i < operand.dims.size(); ++i) {
    int64_t span = 0;
    if (operand.dims[i] < 0 || (operand.strides[i] < 0 && operand.dims[i] > 1) ||
        __builtin_mul_overflow(operand.dims[i] - 1, operand.strides[i], &span) ||
        __builtin_add_overflow(last, span, &last))
      return false;
  }
  return offset >= 0 && last < elements;
}

struct Resolver {
  const format::ProgramT &program;
  Sizes sizes;

  Dims values(const std::vector<uint32_t> &indices) const {
    Dims result(indices.size());
    std::ranges::transform(indices, result.begin(), [&](uint32_t index) { return sizes[index]; });
    return result;
  }

  Operand operand(const format::ViewT &view) const {
    const format::BufferT &buffer = *program.buffers[view.buffer];
    int64_t width = format::bytesOf(view.type);
    int64_t offset = sizes[view.offset];
    Operand result{view.type, values(view.dims), values(view.strides), kTensorAlignment};
    if (hasNoElement(result))
      return result;
    if (!fits(result, offset, sizes[buffer.bytes] / width))
      fail(ONNXC_BAD_FILE, "a view of shape {} and strides {} at {} leaves its buffer of {} bytes",
           result.dims, result.strides, offset, sizes[buffer.bytes]);
    result.alignment = std::gcd(kTensorAlignment, offsetOf(buffer, sizes) + offset * width);
    return result;
  }

  std::optional<Operand> ifPresent(const std::unique_ptr<format::ViewT> &view) const {
    return view ? std::optional(operand(*view)) : std::nullopt;
  }

  template <typename Call>
  Epilogue epilogue(const Call &call) const {
    return {ifPresent(call.bias), ifPresent(call.residual), call.activation};
  }
};

} // namespace

Problem resolve(const format::ProgramT &program, const format::CallUnion &libraryCall,
                Sizes sizes) {
  Resolver resolver{program, sizes};
  if (const auto *call = libraryCall.AsConvCall())
    return ConvProblem{.x = resolver.operand(*call->x),
                       .w = resolver.operand(*call->w),
                       .y = resolver.operand(*call->y),
                       .epilogue = resolver.epilogue(*call),
                       .transposed = call->transposed,
                       .groups = call->groups,
                       .strides = call->strides,
                       .dilations = call->dilations,
                       .padsLow = resolver.values(call->pads_low),
                       .padsHigh = resolver.values(call->pads_high),
                       .allowTf32 = call->allow_tf32};
  if (const auto *call = libraryCall.AsMatmulCall())
    return MatmulProblem{.a = resolver.operand(*call->a),
                         .b = resolver.operand(*call->b),
                         .y = resolver.operand(*call->y),
                         .epilogue = resolver.epilogue(*call),
                         .allowTf32 = call->allow_tf32};
  const format::AttentionCallT &call = *libraryCall.AsAttentionCall();
  return AttentionProblem{.q = resolver.operand(*call.q),
                          .k = resolver.operand(*call.k),
                          .v = resolver.operand(*call.v),
                          .y = resolver.operand(*call.y),
                          .bias = resolver.ifPresent(call.bias),
                          .scaleBits = std::bit_cast<uint32_t>(call.scale)};
}

bool hasEmptyInput(const Problem &problem) {
  if (const auto *conv = std::get_if<ConvProblem>(&problem))
    return hasNoElement(conv->x) || hasNoElement(conv->w);
  if (const auto *matmul = std::get_if<MatmulProblem>(&problem))
    return hasNoElement(matmul->a);
  return hasNoElement(std::get<AttentionProblem>(problem).k);
}

} // namespace onnxc::runtime
