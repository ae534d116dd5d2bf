#pragma once

#include "runtime/api/LoadedModel.h"

namespace onnxc::runtime {

/// Checks a caller's arguments, and hands them to an executor.
class Context {
public:
  explicit Context(std::shared_ptr<const LoadedModel> model);

  void set(onnxc_option option, int64_t value);
  void warm(Tensors inputs);
  void run(Tensors inputs, Tensors outputs, onnxc_stream stream);
  void time(Tensors inputs, Tensors outputs, size_t runsPerSample, std::span<double> sampleMs);
  void profile(Tensors inputs, Tensors outputs, std::span<onnxc_step_profile> steps);
  onnxc_statistics statistics() const;
  const char *nextWarning();

private:
  void bind(Tensors inputs);
  const Request &check(Tensors inputs, Tensors outputs);

  std::shared_ptr<const LoadedModel> model;
  std::unique_ptr<Executor> executor;
  Options options;
  /// The latest, so that a run with the same shapes computes and allocates nothing.
  Request request;
  std::string warning;
};

} // namespace onnxc::runtime
