// The types of 8 bits and fewer that kernels do not compute in. Their tensors hold a code a byte.
#pragma once

#include "compiler/onnx/flow/FlowBuilder.h"

namespace onnxc::importer {

/// Codes of `bits` bits, the first in a byte's lowest, become a byte each. The last axis grows.
Tensor unpackBits(Tensor bytes, int64_t bits);
/// The same for a whole tensor, and the reverse.
Tensor unpack(Tensor bytes, DataType type, llvm::ArrayRef<Expr> shape);
Tensor pack(Tensor codes, DataType type);
Expr packedLength(DataType type, llvm::ArrayRef<Expr> shape);

/// Narrow ones stay packed among the weights. `traced` stands for the tensor's bytes.
Tensor constantOf(const TensorDef &tensor, graph::Builder &b, FlowBuilder &flow,
                  const std::optional<graph::Constant> &traced = {});

/// A coded tensor's values as float32 or int8. Any other is returned as it is.
Tensor decode(Tensor x, FlowBuilder &flow);

struct Rounding {
  bool saturates = true;
  /// For float8e8m0: "up", "down" or "nearest".
  std::string mode = "up";
};
/// ONNX's Cast, from and to any type.
Tensor castTo(Tensor x, DataType type, FlowBuilder &flow, const Rounding &rounding = {});

/// ONNX's BitCast. A NaN's payload is lost.
Tensor bitCastTo(Tensor x, DataType type, FlowBuilder &flow);

} // namespace onnxc::importer
