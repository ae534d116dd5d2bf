// The attributes that convolutions and pools share.
#pragma once

#include "compiler/onnx/Node.h"

namespace onnxc::importer {

/// Each list covers the spatial axes.
struct Window {
  /// Reads strides, dilations, pads and auto_pad. The pads are 0 if `autoPad` is not "NOTSET".
  Window(Node &node, llvm::ArrayRef<Expr> kernel);

  bool isSame() const { return autoPad.starts_with("SAME"); }
  /// From the first tap to the last.
  Expr reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// The odd one goes last only under SAME_UPPER.
  void sharePadding(size_t axis, const Expr &total);
  /// Applies auto_pad to a convolution or pool over these sizes.
  void padFor(llvm::ArrayRef<Expr> sizes, const sym::Analyzer &facts);

  Shape kernel, low, high;
  Ints strides, dilations;
  std::string autoPad;
};

/// A list with a value of at least `least` for each of `length` axes, or `least` for all if absent.
Ints boundedListAttr(Node &node, llvm::StringRef name, size_t length, int64_t least);

/// The node's Conv attributes, applied to these operands.
Tensor convolve(Node &node, Tensor x, Tensor weight);

/// Moves the channels from the last axis to axis 1, and back.
Tensor channelsFirstIf(bool areLast, Tensor x);
Tensor channelsLastIf(bool areLast, Tensor x);

/// A vector along axis 1 of a tensor of this rank.
Tensor perChannel(Tensor values, const Expr &channels, int64_t rank);

} // namespace onnxc::importer
