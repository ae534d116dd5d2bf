// Where the pairs of QuantizeLinear and DequantizeLinear go, so that kernels can fuse them.
#pragma once

#include "tools/onnxc/quantize/Layers.h"

namespace onnxc::quantize {

struct Pair {
  /// The positions of the nodes that read its result in place of the float tensor.
  std::set<int> readers;
  /// The tensors that have one scale with this one, which is among them.
  std::vector<std::string> group;
  /// None of those can be negative.
  bool isUnsigned = false;
  /// The MaxPool that makes the tensor, if only that reads its input's pair and the two are the
  /// whole group. Smoothing can then go before both.
  const Node *pool = nullptr;
  /// The convolution whose result it is, if only a residual Add reads it. Nothing sums over its
  /// channels, so each can have a scale of its own.
  std::optional<int> shortcut;
};

/// By the name of the float tensor. Fewer layers give some of the same pairs, and no others.
using Placement = std::map<std::string, Pair>;

Placement placePairs(const Document &document, llvm::ArrayRef<const Layer *> layers);

} // namespace onnxc::quantize
