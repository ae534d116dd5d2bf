// The convolutions and products of a model that gain from being quantized.
#pragma once

#include "tools/onnxc/quantize/Workbench.h"

namespace onnxc::quantize {

enum class Format : uint8_t { Int8, Fp8, Int4 };

struct Layer {
  /// Its position among the document's nodes.
  int node;
  std::string name, input, weightName;
  Weight weight;
  /// Of its input, weight and result.
  DataType type;
  /// The weight's axis of output channels.
  int64_t outputAxis;
  bool isConvolution;
  /// Along the input's second axis for a convolution, and along its last for a product. 0 if a
  /// product sums over another axis.
  int64_t inputChannels;
};

struct Layers {
  std::vector<Layer> quantizable;
  std::vector<FloatLayer> others;
};

/// A product of two activations, as attention has, is no layer.
Layers findLayers(const Document &document, const ValueTypes &types, Format format,
                  Workbench &workbench);

} // namespace onnxc::quantize
