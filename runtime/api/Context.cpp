#include "runtime/api/Context.h"

#include "runtime/executor/Failure.h"

#include <chrono>
#include <cstdlib>
#include <fmt/ranges.h>

namespace onnxc::runtime {

static bool isTurnedOff(const char *variable) {
  const char *value = std::getenv(variable);
  return value && std::string_view(value) == "0";
}

static std::vector<onnxc_value> asValues(Tensors tensors) {
  std::vector<onnxc_value> values;
  for (const onnxc_tensor &tensor : tensors)
    values.push_back({&tensor, 1});
  return values;
}

Context::Context(std::shared_ptr<const LoadedModel> loaded)
    : model(std::move(loaded)), watched(model->faultWatch(), runners),
      options{.useGraphs = !isTurnedOff("ONNXC_GRAPHS"),
              .dependentLaunch = !isTurnedOff("ONNXC_DEPENDENT_LAUNCH"),
              .branches = !isTurnedOff("ONNXC_BRANCHES")},
      flow(model->backend(), runners, options) {
  for (const Backend *part : model->parts())
    runners.emplace_back(*part).executor->configure(options);
  gated.emplace(model->runGate(), runners);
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
  case ONNXC_SEED:
    return flow.machine.seed(value);
  default:
    fail(ONNXC_INVALID_ARGUMENT, "there is no option {}", static_cast<int>(option));
  }
  flow.forget();
  for (Runner &runner : runners)
    runner.executor->configure(options);
}

Runner &Context::runnerFor(Tensors inputs) { return runners[chosen = model->partFor(inputs)]; }

void Context::warm(Tensors inputs) { outputBounds(inputs); }

std::vector<format::Shape> Context::outputBounds(Tensors inputs) {
  if (hasFlow())
    return flow.warm(inputs);
  Runner &runner = runnerFor(inputs);
  const std::shared_ptr<const Binding> &binding = runner.bind(inputs);
  runner.executor->warm(binding);
  return outputShapesOf(runner.backend.model, binding->sizes);
}

std::shared_lock<std::shared_mutex> Context::beginRun(onnxc_stream stream) {
  reportFaults(runners, "an earlier run failed at ");
  watched.runsOn(stream);
  return model->runGate().pass();
}

void Context::endRun() const {
  // Only on the host target has the run finished by now.
  if (model->info().device.device_type == kDLCPU)
    check();
}

void Context::run(Tensors inputs, Tensors outputs, onnxc_stream stream) {
  auto pass = beginRun(stream);
  if (hasFlow()) {
    runFlow(inputs, outputs, stream);
  } else {
    Runner &runner = runnerFor(inputs);
    runner.executor->run(runner.check(inputs, outputs), stream);
  }
  endRun();
}

void Context::runFlow(Tensors inputs, Tensors outputs, onnxc_stream stream) {
  const format::ModelT &metadata = model->metadata();
  Binding binding = model->bindForKnownOutputs(metadata, inputs);
  Pointers pointers;
  checkTensors(metadata, binding.sizes, model->info().device, inputs, outputs, pointers);
  const std::vector<std::byte *> &targets = pointers.outputs;
  std::span<Machine::Register> made = flow.run(asValues(inputs), stream);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const format::TensorT &declared = *metadata.outputs[i];
    format::Shape shape = format::roomOf(declared, binding.sizes);
    if (made[i].tensors.size() != 1 || made[i].tensors[0].shape != shape ||
        std::cmp_not_equal(made[i].tensors[0].bytes, format::bytesOf(declared.type, shape)))
      fail(ONNXC_INVALID_ARGUMENT,
           "these inputs give output \"{}\" another shape than the model declares", declared.name);
    if (targets[i])
      model->backend().enqueueCopy(targets[i], 0, made[i].tensors[0].data.get(),
                                   made[i].tensors[0].bytes, 1, stream);
  }
}

void Context::runBounded(Tensors inputs, Tensors outputs, int64_t *shapes, onnxc_stream stream) {
  const format::ModelT &metadata = model->metadata();
  auto isOpen = [&](const auto &output) { return format::dependsOnData(metadata, *output); };
  if (std::ranges::none_of(metadata.outputs, isOpen))
    return run(inputs, outputs, stream);
  if (!shapes)
    fail(ONNXC_INVALID_ARGUMENT, "shapes is null");
  auto pass = beginRun(stream);
  checkSignature(metadata.outputs, outputs, "output");
  std::vector<std::byte *> targets;
  for (const onnxc_tensor &output : outputs)
    targets.push_back(
        checkedElement(*metadata.outputs[targets.size()], output, model->info().device, "output"));
  std::span<Machine::Register> made = flow.enqueue(asValues(inputs), outputs, stream);
  targets.push_back(reinterpret_cast<std::byte *>(shapes));
  for (size_t i = 0; i < made.size(); ++i)
    if (const Machine::Slot &slot = made[i].tensors.at(0); slot.bytes > 0)
      model->backend().enqueueCopy(targets[i], 0, slot.data.get(), slot.bytes, 1, stream);
  endRun();
}

const onnxc_value *Context::run(std::span<const onnxc_value> inputs, onnxc_stream stream) {
  auto pass = beginRun(stream);
  std::span<Machine::Register> made = flow.run(inputs, stream);
  endRun();
  resultTensors.assign(made.size(), {});
  results.clear();
  for (size_t i = 0; i < made.size(); ++i) {
    for (Machine::Slot &slot : made[i].tensors)
      resultTensors[i].push_back(flow.machine.describe(slot, model->metadata().outputs[i]->type));
    results.push_back({resultTensors[i].data(), resultTensors[i].size(), made[i].isAbsent});
  }
  return results.data();
}

void Context::time(Tensors inputs, Tensors outputs, size_t runsPerSample,
                   std::span<double> sampleMs) {
  if (runsPerSample == 0)
    fail(ONNXC_INVALID_ARGUMENT, "a sample needs at least one run");
  auto pass = beginRun(nullptr);
  auto millisecondsOf = [&](size_t runs) {
    auto start = std::chrono::steady_clock::now();
    for (size_t run = 0; run < runs; ++run)
      flow.run(asValues(inputs), nullptr);
    model->backend().synchronize(nullptr);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  };
  std::vector<double> ms(sampleMs.size());
  if (hasFlow()) {
    millisecondsOf(2);
    std::ranges::generate(ms, [&] { return millisecondsOf(runsPerSample); });
  } else {
    Runner &runner = runnerFor(inputs);
    ms = runner.executor->time(runner.check(inputs, outputs), runsPerSample, ms.size());
  }
  for (size_t i = 0; i < ms.size(); ++i)
    sampleMs[i] = ms[i] / static_cast<double>(runsPerSample);
  check();
}

void Context::profile(Tensors inputs, Tensors outputs, std::span<onnxc_step_profile> steps) {
  if (steps.size() != model->info().num_steps)
    fail(ONNXC_INVALID_ARGUMENT, "the model has {} steps, but got room for {}",
         model->info().num_steps, steps.size());
  auto pass = beginRun(nullptr);
  for (size_t i = 0; i < steps.size(); ++i)
    steps[i] = {.kind = "kernel",
                .name = "",
                .rule = "",
                .num_nodes = model->nodesOf(i).size(),
                .nodes = model->nodesOf(i).data()};
  if (!hasFlow()) {
    const Request &request = runnerFor(inputs).check(inputs, outputs);
    return profile(chosen, request, steps);
  }
  std::vector<bool> isTimed(runners.size());
  flow.run(asValues(inputs), nullptr, [&](size_t part, const Request &request) {
    model->backend().synchronize(nullptr);
    if (!isTimed[part] && !runners[part].backend.program.steps.empty())
      profile(part, request, steps);
    isTimed[part] = true;
  });
  model->backend().synchronize(nullptr);
  check();
}

void Context::profile(size_t part, const Request &request, std::span<onnxc_step_profile> steps) {
  for (size_t earlier = 0; earlier < part; ++earlier)
    steps = steps.subspan(runners[earlier].backend.program.steps.size());
  std::vector<StepTiming> timings = runners[part].executor->profile(request);
  // Steps that are repeated out of order read what is no longer their input.
  runners[part].faults.take();
  for (size_t i = 0; i < timings.size(); ++i) {
    const format::StepT &step = *runners[part].backend.program.steps[i];
    const format::CallUnion &call = step.alternatives[timings[i].alternative]->call;
    const format::KernelCallT *kernel = call.AsKernelCall();
    steps[i] = {.alternative = timings[i].alternative,
                .kind = format::kindOf(call),
                .name = kernel ? kernel->name.c_str() : "",
                .rule = kernel ? kernel->rule.c_str() : "",
                .num_nodes = steps[i].num_nodes,
                .nodes = steps[i].nodes,
                .launches = timings[i].launches,
                .flops = request.binding->sizes[step.flops],
                .bytes = request.binding->sizes[step.bytes],
                .ms = timings[i].ms,
                .repeated_ms = timings[i].repeatedMs};
  }
}

onnxc_statistics Context::statistics() const {
  using S = onnxc_statistics;
  S total = {.weight_bytes = model->backend().file.weights().size(),
             .arena_bytes = flow.machine.bytesHeld(),
             .graphs_built = flow.numRecordings()};
  for (const Runner &runner : runners) {
    S part = runner.executor->statistics();
    for (auto sum : {&S::arena_bytes, &S::workspace_bytes, &S::graphs, &S::plans, &S::graphs_built,
                     &S::graphs_updated, &S::plans_built})
      total.*sum += part.*sum;
    if (&runner == &runners[chosen])
      total.launches = hasFlow() ? flow.launches : part.launches;
    total.property_queries = part.property_queries;
  }
  return total;
}

const char *Context::nextWarning() {
  for (Runner &runner : runners) {
    if (std::deque<std::string> &warnings = runner.executor->warnings; !warnings.empty()) {
      warning = std::move(warnings.front());
      warnings.pop_front();
      return warning.c_str();
    }
  }
  return nullptr;
}

} // namespace onnxc::runtime
