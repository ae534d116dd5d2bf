// The inputs that a model is calibrated on.
#pragma once

#include "tools/onnxc/Inputs.h"

namespace onnxc::quantize {

/// The inputs of one run.
struct Sample {
  std::string source;
  std::vector<cli::Tensor> inputs;
};

/// Puts what they hold in place of folders of samples. Refuses an argument that names no file, and
/// one that writing `output` would replace.
std::vector<std::string> listSamples(std::span<const std::string> arguments,
                                     const std::filesystem::path &output);

/// A .npz file or a test data set holds all inputs of a run, and other files one each. Samples that
/// are stacked along a first axis are cut to the batches that the model takes.
std::vector<Sample> readSamples(cli::InputInfos infos, std::span<const std::string> listed);

} // namespace onnxc::quantize
