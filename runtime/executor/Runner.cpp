#include "runtime/executor/Runner.h"

namespace onnxc::runtime {

Runner::Runner(const Backend &backend) : backend(backend), executor(backend.createExecutor()) {}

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

} // namespace onnxc::runtime
