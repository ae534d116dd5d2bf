#include "runtime/api/Context.h"

#include "runtime/executor/Failure.h"

#include <cstdlib>

namespace onnxc::runtime {

static bool isTurnedOff(const char *variable) {
  const char *value = std::getenv(variable);
  return value && std::string_view(value) == "0";
}

Context::Context(std::shared_ptr<const LoadedModel> loaded)
    : model(std::move(loaded)), executor(model->backend().createExecutor()),
      options{.useGraphs = !isTurnedOff("ONNXC_GRAPHS"),
              .dependentLaunch = !isTurnedOff("ONNXC_DEPENDENT_LAUNCH"),
              .branches = !isTurnedOff("ONNXC_BRANCHES")} {
  executor->configure(options);
  request.pointers.inputs.resize(model->info().num_inputs);
  request.pointers.outputs.resize(model->info().num_outputs);
}

void Context::set(onnxc_option option, int64_t value) {
  int64_t least = option == ONNXC_MAX_GRAPHS ? 1 : 0;
  if (value < least)
    fail(ONNXC_INVALID_ARGUMENT, "the option's value is {}, but must be at least {}", value, least);
  switch (option) {
  case ONNXC_MAX_GRAPHS:
    options.maxGraphs = value;
    break;
  case ONNXC_MAX_PLANS:
    options.maxPlans = value;
    break;
  case ONNXC_USE_GRAPHS:
    options.useGraphs = value != 0;
    break;
  case ONNXC_DEPENDENT_LAUNCH:
    options.dependentLaunch = value != 0;
    break;
  case ONNXC_BRANCHES:
    options.branches = value != 0;
    break;
  default:
    fail(ONNXC_INVALID_ARGUMENT, "there is no option {}", static_cast<int>(option));
  }
  executor->configure(options);
}

void Context::bind(Tensors inputs) {
  checkSignature(model->metadata().inputs, inputs, "input");
  if (!request.binding || !request.binding->hasShapesOf(model->metadata(), inputs))
    request.binding = std::make_shared<const Binding>(model->bind(inputs));
}

const Request &Context::check(Tensors inputs, Tensors outputs) {
  const format::ModelT &metadata = model->metadata();
  bind(inputs);
  checkSignature(metadata.outputs, outputs, "output");
  Sizes sizes = request.binding->sizes;
  DLDevice device = model->info().device;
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

void Context::warm(Tensors inputs) {
  bind(inputs);
  executor->warm(request.binding);
}

void Context::run(Tensors inputs, Tensors outputs, onnxc_stream stream) {
  executor->run(check(inputs, outputs), stream);
}

void Context::time(Tensors inputs, Tensors outputs, size_t runsPerSample,
                   std::span<double> sampleMs) {
  if (runsPerSample == 0)
    fail(ONNXC_INVALID_ARGUMENT, "a sample needs at least one run");
  std::vector<double> ms = executor->time(check(inputs, outputs), runsPerSample, sampleMs.size());
  for (size_t i = 0; i < ms.size(); ++i)
    sampleMs[i] = ms[i] / static_cast<double>(runsPerSample);
}

void Context::profile(Tensors inputs, Tensors outputs, std::span<onnxc_step_profile> steps) {
  if (steps.size() != model->info().num_steps)
    fail(ONNXC_INVALID_ARGUMENT, "the model has {} steps, but got room for {}",
         model->info().num_steps, steps.size());
  std::vector<StepTiming> timings = executor->profile(check(inputs, outputs));
  for (size_t i = 0; i < steps.size(); ++i) {
    const format::StepT &step = *model->backend().program.steps[i];
    const format::CallUnion &call = step.alternatives[timings[i].alternative]->call;
    const format::KernelCallT *kernel = call.AsKernelCall();
    steps[i] = {.alternative = timings[i].alternative,
                .kind = format::kindOf(call),
                .name = kernel ? kernel->name.c_str() : "",
                .rule = kernel ? kernel->rule.c_str() : "",
                .num_nodes = model->nodesOf(i).size(),
                .nodes = model->nodesOf(i).data(),
                .launches = timings[i].launches,
                .flops = request.binding->sizes[step.flops],
                .bytes = request.binding->sizes[step.bytes],
                .ms = timings[i].ms,
                .repeated_ms = timings[i].repeatedMs};
  }
}

onnxc_statistics Context::statistics() const {
  onnxc_statistics result = executor->statistics();
  result.weight_bytes = model->backend().file.weights().size();
  return result;
}

const char *Context::nextWarning() {
  if (executor->warnings.empty())
    return nullptr;
  warning = std::move(executor->warnings.front());
  executor->warnings.pop_front();
  return warning.c_str();
}

} // namespace onnxc::runtime
