#include "runtime/format/Model.h"

namespace onnxc::format {
namespace {

struct TypeFacts {
  const char *name;
  int64_t bytes;
};

constexpr TypeFacts kTypes[] = {
    {"bool", 1},     {"int8", 1},    {"int16", 2},   {"int32", 4},  {"int64", 8},
    {"uint8", 1},    {"uint16", 2},  {"uint32", 4},  {"uint64", 8}, {"float16", 2},
    {"bfloat16", 2}, {"float32", 4}, {"float64", 8},
};
static_assert(std::size(kTypes) == static_cast<size_t>(ElementType::MAX) + 1);

} // namespace

int64_t bytesOf(ElementType type) { return kTypes[static_cast<size_t>(type)].bytes; }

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
