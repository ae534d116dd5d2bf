// A layer's weights as codes and scales, and the smoothing that moves outliers into them.
#pragma once

#include "tools/onnxc/quantize/Layers.h"
#include "tools/onnxc/quantize/Ranges.h"

namespace onnxc::quantize {

/// The operands and attributes of a DequantizeLinear.
struct QuantizedWeight {
  TensorDef codes, scales;
  int64_t axis;
  /// 0 for a scale for each position of the axis.
  int64_t block = 0;
};

// Both round so that the errors cancel for the mean of the layer's `input`, if that has channels.

/// In int8 or fp8, by output channel. `factors` is empty, or what the input is multiplied by.
QuantizedWeight quantizeByChannel(const Layer &layer, Format format, const ChannelStatistics &input,
                                  std::span<const float> factors);

/// In int4. A layer whose rows are no multiple of `block` gets a smaller one that they are, if
/// there is one.
QuantizedWeight quantizeByBlock(const Layer &layer, int64_t block, const ChannelStatistics &input);

/// What to multiply the channels of these layers' common input by, as in SmoothQuant. Without a
/// `strength`, it takes the one that gives the least rounding noise, or gives nothing if none
/// helps.
std::vector<float> chooseSmoothing(llvm::ArrayRef<const Layer *> layers,
                                   const ChannelStatistics &input, std::optional<double> strength);

/// What to multiply the channels by so that each fills the range, where no weights pay for that.
/// It gives nothing if they nearly do already.
std::vector<float> equalize(const ChannelStatistics &input, DataType type);

} // namespace onnxc::quantize
