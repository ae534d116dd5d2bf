// Checks the tensors of a model without a flow, or of a segment, for its executor.
#pragma once

#include "runtime/executor/Faults.h"

#include <string_view>

namespace onnxc::runtime {

class Runner {
public:
  explicit Runner(const Backend &backend);

  const std::shared_ptr<const Binding> &bind(Tensors inputs);
  const Request &check(Tensors inputs, Tensors outputs);
  /// For a flow's own tensors, whose shapes have been bound. An output may be an input.
  const Request &point(Tensors inputs, Tensors outputs);

  const Backend &backend;
  /// Before the executor, which waits for its runs when it is destroyed.
  const Faults faults;
  const std::unique_ptr<Executor> executor;

private:
  /// The latest, so that a run with the same shapes computes and allocates nothing.
  Request request;
};

/// Throws Failure with `prefix` and the first of their faults, and forgets them all.
void reportFaults(const std::deque<Runner> &runners, std::string_view prefix = "");

} // namespace onnxc::runtime
