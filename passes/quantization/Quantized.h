// How quantized tensors stand in the graph.
#pragma once

#include "passes/graph/Match.h"

namespace onnxc {

/// (codes - zero) * scale, where the codes are bytes. The other two have their shape, or are null.
struct Dequantizer {
  static std::optional<Dequantizer> of(mlir::Value value);

  mlir::Value codes, zero, scale;
  /// Int8 or E4M3.
  Factors format;
};

/// The codes of input / scale + zero, for one scale and zero point.
struct Quantizer {
  static std::optional<Quantizer> of(graph::ElementwiseOp op);
  /// The same quantizer, for another input.
  graph::Tensor operator()(graph::Tensor x) const;

  mlir::Value input;
  double scale = 1;
  std::optional<double> zero;
  /// Saturate or ToE4M3.
  ScalarFn fn;
  mlir::Type code;
};

/// What a chain of converts starts from.
mlir::Value beforeConverts(mlir::Value value);

/// An index map or pool again, on operands of another element type.
graph::Tensor repeatOn(mlir::Operation *op, llvm::ArrayRef<graph::Tensor> operands);

} // namespace onnxc
