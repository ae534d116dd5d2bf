#include "runtime/executor/Runner.h"

#include "runtime/executor/Failure.h"

namespace onnxc::runtime {

Runner::Runner(const Backend &backend) : backend(backend), executor(backend.createExecutor()) {
  request.pointers.inputs.resize(backend.model.inputs.size());
  request.pointers.outputs.resize(backend.model.outputs.size());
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
  const format::ModelT &metadata = backend.model;
  bind(inputs);
  checkSignature(metadata.outputs, outputs, "output");
  Sizes sizes = request.binding->sizes;
  DLDevice device = backend.device();
  for (size_t i = 0; i < inputs.size(); ++i)
    request.pointers.inputs[i] =
        checkedData(*metadata.inputs[i], inputs[i], sizes, device, "input");
  for (size_t i = 0; i < outputs.size(); ++i)
    request.pointers.outputs[i] =
        checkedData(*metadata.outputs[i], outputs[i], sizes, device, "output");
  for (size_t i = 0; i < inputs.size(); ++i) {
    const format::SharingT *sharing = metadata.inputs[i]->sharing.get();
    std::byte *start = request.pointers.inputs[i];
    if (sharing && start && start != request.pointers.outputs[sharing->other])
      fail(ONNXC_INVALID_ARGUMENT,
           "output \"{}\" appends to input \"{}\", so they must start at the same address",
           metadata.outputs[sharing->other]->name, metadata.inputs[i]->name);
  }
  return request;
}

} // namespace onnxc::runtime
