// Checks the tensors of a model without a flow, or of a segment, for its executor.
#pragma once

#include "runtime/executor/Backend.h"

namespace onnxc::runtime {

class Runner {
public:
  explicit Runner(const Backend &backend);

  const std::shared_ptr<const Binding> &bind(Tensors inputs);
  const Request &check(Tensors inputs, Tensors outputs);

  const Backend &backend;
  const std::unique_ptr<Executor> executor;

private:
  /// The latest, so that a run with the same shapes computes and allocates nothing.
  Request request;
};

} // namespace onnxc::runtime
