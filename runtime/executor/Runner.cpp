#include "runtime/executor/Runner.h"

#include "runtime/executor/Failure.h"

#include <algorithm>

namespace onnxc::runtime {

Runner::Runner(const Backend &backend)
    : backend(backend), faults(backend), executor(backend.createExecutor()) {
  request.pointers.faults = faults.data();
}

const std::shared_ptr<const Binding> &Runner::bind(Tensors inputs) {
  checkSignature(backend.model.inputs, inputs, "input");
  if (!request.binding || !request.binding->hasShapesOf(backend.model, inputs)) {
    Binding binding = bindSizes(backend.model, inputs);
    checkBuffers(backend.model, backend.program, binding.sizes, backend.file.weights().size());
    request.binding = std::make_shared<const Binding>(std::move(binding));
  }
  return request.binding;
}

const Request &Runner::check(Tensors inputs, Tensors outputs) {
  bind(inputs);
  checkTensors(backend.model, request.binding->sizes, backend.device(), inputs, outputs,
               request.pointers);
  return request;
}

const Request &Runner::point(Tensors inputs, Tensors outputs) {
  auto addressesOf = [](Tensors tensors, std::vector<std::byte *> &addresses) {
    addresses.resize(tensors.size());
    std::ranges::transform(tensors, addresses.begin(), [](const onnxc_tensor &tensor) {
      return static_cast<std::byte *>(tensor.data);
    });
  };
  addressesOf(inputs, request.pointers.inputs);
  addressesOf(outputs, request.pointers.outputs);
  return request;
}

void reportFaults(const std::deque<Runner> &runners, std::string_view prefix) {
  std::optional<std::string> first;
  for (const Runner &runner : runners)
    if (std::optional<std::string> fault = runner.faults.take(); !first)
      first = std::move(fault);
  if (first)
    fail(ONNXC_FAULT, "{}{}", prefix, *first);
}

} // namespace onnxc::runtime
