// Compares a model's outputs with those that the float model gave on the same samples.
#pragma once

#include "tools/onnxc/quantize/Workbench.h"

namespace onnxc::quantize {

class Judge {
public:
  /// It looks at the first `outputs` of each session.
  Judge(const Workbench &workbench, size_t outputs) : workbench(workbench), outputs(outputs) {}

  /// Keeps the session's results as the right ones, on the disk: a language model's are large.
  void remember(const cli::Session &session, size_t sample) const;

  /// `samples[i]` stands for the remembered one of the number `i * stride`.
  std::vector<OutputError> measure(cli::Session &session, std::span<const Sample> samples,
                                   std::string_view task, size_t stride = 1) const;

private:
  std::filesystem::path fileOf(size_t sample, size_t output) const;

  const Workbench &workbench;
  size_t outputs;
};

double worstOf(std::span<const OutputError> errors);

} // namespace onnxc::quantize
