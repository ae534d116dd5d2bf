// The bound that passes, rules and a decoder's variants must agree on.
#pragma once

#include <cstdint>

namespace onnxc {

/// With no more rows than this, a matmul only waits for its weights, and is a GEMV. One instruction
/// of the tensor cores takes as many vectors.
constexpr int64_t kMaxGemvRows = 8;

} // namespace onnxc
