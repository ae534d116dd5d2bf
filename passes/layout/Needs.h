// The layouts in which convolutions, matmuls and attention take their operands and results.
#pragma once

#include "passes/graph/Estimates.h"
#include "passes/layout/Strides.h"

namespace onnxc::layout {

struct Need {
  /// How much it is worth.
  enum class Kind {
    /// Only a constant is laid out for it; anything else may be computed where it is used.
    IfConstant,
    /// The value is stored, in whatever layout can be had without a copy.
    Stored,
    /// Even a copy.
    Strict,
  };

  Kind kind;
  /// It always satisfies `accepts`.
  Order best;
  std::function<bool(const Strided &)> accepts;
};

/// Nothing for an operand that may be computed where it is used.
std::optional<Need> needOf(mlir::OpOperand &operand, const sym::Analyzer &facts,
                           const Estimates &estimates);

/// Of the result of a library call.
Need needOfResult(mlir::Operation *call, const sym::Analyzer &facts);

/// Dense and row-major.
Need needOfOutput(mlir::Value output, const sym::Analyzer &facts);

/// [batch, position, head, feature], which the next matmul reads as its rows.
inline Order attentionOrder() { return {0, 2, 1, 3}; }

} // namespace onnxc::layout
