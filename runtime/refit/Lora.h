// LoRA adapters as PEFT saves them: adapter_model.safetensors, with adapter_config.json beside it.
#pragma once

#include "runtime/refit/files/Files.h"

namespace onnxc::refit {

struct Adapter {
  /// It adds scale * up * down to a weight of [outputs, inputs...].
  struct Layer {
    /// Such as "model.layers.0.self_attn.q_proj".
    std::string name;
    /// [rank, inputs...] and [outputs, rank]
    Tensor down, up;
    double scale = 1;
    /// The checkpoint has that weight as [inputs, outputs].
    bool hasInputsFirst = false;
  };

  std::vector<Layer> layers;
  /// Trained biases and whole modules.
  std::vector<Tensor> replacements;
};

bool isAdapter(const WeightsFile &file);
/// Throws format::Error, also for a variant of LoRA that is merged in another way.
Adapter readAdapter(const WeightsFile &file);

/// `isTransposed` if `base` is not as the checkpoint has it.
Tensor merge(const Adapter::Layer &layer, const Tensor &base, bool isTransposed);

} // namespace onnxc::refit
