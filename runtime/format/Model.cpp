#include "runtime/format/Model.h"

namespace onnxc::format {
namespace {

struct TypeFacts {
  const char *name;
  int64_t bits;
};

constexpr TypeFacts kTypes[] = {
    {"bool", 8},
    {"int8", 8},
    {"int16", 16},
    {"int32", 32},
    {"int64", 64},
    {"uint8", 8},
    {"uint16", 16},
    {"uint32", 32},
    {"uint64", 64},
    {"float16", 16},
    {"bfloat16", 16},
    {"float32", 32},
    {"float64", 64},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float4_e2m1fn", 4},
    {"int4", 4},
    {"uint4", 4},
    {"int2", 2},
    {"uint2", 2},
};
static_assert(std::size(kTypes) == static_cast<size_t>(ElementType::MAX) + 1);

} // namespace

int64_t bitsOf(ElementType type) { return kTypes[static_cast<size_t>(type)].bits; }

int64_t bytesOf(ElementType type, std::span<const int64_t> shape) {
  int64_t bits = bitsOf(type);
  for (int64_t dim : shape)
    if (dim < 0 || __builtin_mul_overflow(bits, dim, &bits))
      return -1;
  return bits / 8 + (bits % 8 != 0);
}

std::vector<const ModelT *> partsOf(const ModelT &model) {
  std::vector<const ModelT *> parts;
  if (model.flow.empty())
    parts.push_back(&model);
  for (const auto &segment : model.segments)
    parts.push_back(segment.get());
  return parts;
}

std::vector<size_t> findWaits(std::span<const FlowOp> operations, bool isCapturable) {
  std::vector<size_t> positions;
  size_t position = 0;
  bool hasWaited = false;
  for (FlowOp op : operations) {
    bool waits = isRead(op) || (!isCapturable && (op == FlowOp::If || op == FlowOp::While));
    if (waits && !hasWaited)
      positions.push_back(position);
    hasWaited = waits || (hasWaited && op == FlowOp::Move);
    ++position;
  }
  return positions;
}

const char *nameOf(ElementType type) { return kTypes[static_cast<size_t>(type)].name; }

const char *kindOf(const CallUnion &call) {
  switch (call.type) {
  case Call::ConvCall:
    return "cudnn.conv";
  case Call::AttentionCall:
    return "cudnn.attention";
  case Call::MatmulCall:
    return "cublas.matmul";
  default:
    return "kernel";
  }
}

} // namespace onnxc::format
