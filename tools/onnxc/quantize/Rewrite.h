// Writes the pairs and the quantized weights into a model.
#pragma once

#include "tools/onnxc/quantize/Placement.h"
#include "tools/onnxc/quantize/Weights.h"

namespace onnxc::quantize {

/// Of a tensor that may get a pair.
struct Activation {
  /// What each channel is multiplied by first, or empty.
  std::vector<float> smoothing;
  /// How many axes follow that of the channels.
  size_t laterAxes = 0;
  /// The magnitude of the largest code, after that.
  double range = 0;
};

/// All the numbers that a quantized model needs, whichever of its layers stay float.
struct Calibration {
  Format format;
  ValueTypes types;
  std::map<std::string, Activation> activations;
  /// By the position of the layer's node. Layers that share their weights share these too.
  std::map<int, QuantizedWeight> weights;
};

Document quantizeLayers(const Document &document, const Calibration &calibration,
                        llvm::ArrayRef<const Layer *> layers);

/// A model with one more input, which says for each of the layers whether to quantize it. So one
/// compile serves to try them one by one.
Document quantizeSwitchably(const Document &document, const Calibration &calibration,
                            llvm::ArrayRef<const Layer *> layers);

} // namespace onnxc::quantize
