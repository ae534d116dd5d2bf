// The steps that all the quantized operators are spelled with.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// A scale or zero point for the whole tensor, for each position of an axis, or for each block.
Tensor spread(Tensor parameter, Tensor x, int64_t axis, int64_t block = 0);

/// Rounds to the even neighbour, adds the zero point, which may be null, and saturates.
Tensor toInteger(Tensor quotient, Tensor zero, DataType type, FlowBuilder &flow);

/// Codes of a product's integer sums. The result's scale is the node's input `scaleIndex`, and its
/// zero point the next one.
Tensor requantize(Node &node, Tensor sums, Tensor leftScale, Tensor rightScale, size_t scaleIndex);

/// A float tensor as uint8, in a range that holds 0 and its values along `axes`.
struct DynamicallyQuantized {
  DynamicallyQuantized(Tensor x, llvm::ArrayRef<int64_t> axes, FlowBuilder &flow);

  /// The last two have rank 0 if `axes` are all, and else that of the codes.
  Tensor codes, scale, zero;
};

/// The float product of two quantized matrices. The zero points may be null.
Tensor multiplyQuantized(Node &node, Tensor lhs, Tensor lhsScale, Tensor lhsZero, Tensor rhs,
                         Tensor rhsScale, Tensor rhsZero);

/// Refuses all but uint8, which holds codes of 2, 4 or 8 bits.
Tensor packedInput(Node &node, size_t index, int64_t bits);

} // namespace onnxc::importer
