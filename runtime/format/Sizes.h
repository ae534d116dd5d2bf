// Evaluates a validated model's size program. A field marked "size" indexes the result.
#pragma once

#include "runtime/format/Model.h"

#include <span>

namespace onnxc::format {

using Shape = std::vector<int64_t>;

/// How many of `a`, `b` and `c` name earlier instructions.
int operandCount(SizeOp op);

/// The dimensions of the buffer that a tensor lies in.
Shape roomOf(const TensorT &tensor, std::span<const int64_t> sizes);

/// Each shape has its input's rank, and then the capacity of a buffer that it shares.
/// Throws Error if a size overflows 64 bits.
std::vector<int64_t> evaluateSizes(const ModelT &model, std::span<const Shape> inputShapes,
                                   std::span<const int64_t> variables = {});

/// With every symbol at its typical size.
std::vector<int64_t> typicalSizes(const ModelT &model);

/// Whether the inputs' shapes leave open what an output will be.
bool dependsOnData(const ModelT &model, const TensorT &tensor);

/// Which sizes are not constants.
std::vector<bool> varyingSizes(const ModelT &model);

} // namespace onnxc::format
