#include "runtime/cuda/Trials.h"

#include "runtime/cuda/Timing.h"
#include "runtime/executor/Failure.h"
#include "runtime/executor/Faults.h"
#include "runtime/host/Elements.h"

#include <random>

namespace onnxc::cuda {
using namespace runtime;

/// In this long, a model moves several times what the L2 cache holds.
static constexpr double kExcerptMs = 0.6;
static constexpr size_t kRunsPerSample = 3, kSamples = 5;
static constexpr int64_t kMaxSampledElements = 1 << 20;

static bool isFloat(format::ElementType type) { return type >= format::ElementType::F16; }

Trials::Trials(const format::Reader &file, const Gpu &gpu)
    : scope(gpu), backend(file, 0, gpu), program(backend.program), storage(gpu),
      plans(program.workspace_limit),
      faults(allocate(program.checks.size() * sizeof(FaultRecord), "tuning")) {}

/// Zeros would run faster than real data. Integers are 1, which is a valid index and an open mask.
static std::vector<std::byte> madeUp(format::ElementType type, int64_t count) {
  constexpr int64_t kPeriod = 8191;
  std::vector<std::byte> bytes(count * format::bytesOf(type));
  std::mt19937 engine; // NOLINT(cert-msc51-cpp): every run should see the same data.
  std::vector<float> values(kPeriod);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>()(engine); });
  for (int64_t i = 0; i < count; i += isFloat(type) ? kPeriod : 1) {
    if (isFloat(type))
      host::Elements{type, bytes.data()}.store(i, 1, std::min(kPeriod, count - i), values.data());
    else
      bytes[i * format::bytesOf(type)] = std::byte{1};
  }
  return bytes;
}

void Trials::makeTensors() {
  const format::ModelT &model = backend.file.model();
  tensors.clear();
  pointers = {.faults = faults.get()};
  for (auto [declared, addresses] :
       {std::pair(&model.inputs, &pointers.inputs), std::pair(&model.outputs, &pointers.outputs)}) {
    for (const auto &tensor : *declared) {
      int64_t count = 1;
      for (int64_t size : format::roomOf(*tensor, binding->sizes))
        count *= size;
      std::vector<std::byte> bytes = madeUp(tensor->type, count);
      addresses->push_back(tensors.emplace_back(allocate(bytes.size(), "tuning")).get());
      if (count > 0)
        copyAndWait(addresses->back(), bytes.data(), bytes.size(), stream.get());
    }
  }
}

void Trials::bind(std::vector<format::Shape> shapes) {
  const format::ModelT &model = backend.file.model();
  for (format::Shape &shape : shapes)
    shape.push_back(0);
  std::vector<int64_t> sizes = format::evaluateSizes(model, shapes);
  for (size_t i = 0; i < shapes.size(); ++i)
    if (const format::SharingT *sharing = model.inputs[i]->sharing.get())
      shapes[i].back() = sizes[model.outputs[sharing->other]->dims[sharing->axis]];
  binding = std::make_shared<Binding>(shapes, format::evaluateSizes(model, shapes));
  makeTensors();
  std::vector<Choice> choices(program.steps.size());
  for (size_t step = 0; step < choices.size(); ++step) {
    choices[step].alternative =
        chooseAlternative(*program.steps[step], binding->sizes, [&](size_t alternative) {
          choices[step] = choiceFor(step, {alternative});
          return !choices[step].isEmpty();
        });
  }
  sequence.emplace(program, binding, std::move(choices));
  growFor(*sequence);
  Launcher launcher(backend, storage, *sequence, pointers);
  stepMs = timeStepsInOrder(launcher, stream.get());
}

void Trials::growFor(const Sequence &part) {
  storage.growFor(part, stream.get(), [&] { driver().cuStreamSynchronize(stream.get()); });
}

Problem Trials::problemOf(size_t step) const {
  return resolve(program, program.steps[step]->alternatives.front()->call, binding->sizes);
}

std::vector<Tactic> Trials::tacticsOf(size_t step) {
  Problem problem = problemOf(step);
  return plans.libraryFor(problem).candidates(problem, program.workspace_limit);
}

Choice Trials::choiceFor(size_t step, const Option &option) {
  Choice choice{option.alternative, backend.function(step, option.alternative)};
  if (choice.function)
    return choice;
  Problem problem = problemOf(step);
  if (!option.tactic.empty())
    choice.plan = plans.libraryFor(problem).build(problem, option.tactic, program.workspace_limit);
  else if (!hasEmptyInput(problem))
    choice.plan = plans.build(problem, nullptr).plan;
  return choice;
}

void Trials::choose(std::span<const size_t> steps, const Option &option) {
  std::optional<std::pair<Problem, Choice>> last;
  for (size_t step : steps) {
    // Calls that differ only in their buffers share a plan.
    if (!option.tactic.empty() && (!last || last->first != problemOf(step)))
      last = {problemOf(step), choiceFor(step, option)};
    sequence->choices[step] = last ? last->second : choiceFor(step, option);
    if (sequence->choices[step].isEmpty())
      fail(ONNXC_FAILED, "the library has no engine for it");
  }
}

Sequence Trials::excerpt(size_t first, size_t end) {
  std::vector<Choice> choices(sequence->choices.size());
  for (size_t step = first; step < end; ++step)
    choices[step] = sequence->choices[step];
  Sequence part(program, binding, std::move(choices));
  growFor(part);
  return part;
}

std::shared_ptr<Graph> Trials::captureAround(size_t step) {
  size_t first = step, end = step + 1;
  for (double ms = stepMs[step]; ms < kExcerptMs && end - first < stepMs.size();)
    ms += first > 0 && (end == stepMs.size() || step - first < end - step) ? stepMs[--first]
                                                                           : stepMs[end++];
  return capture(first, end);
}

std::shared_ptr<Graph> Trials::capture(size_t first, size_t end) {
  Sequence part = excerpt(first, end);
  // A plan may own the code that the graph launches, so it must outlast a later `choose`.
  return {new Graph(Launcher(backend, storage, part, pointers), stream.get(), Options()),
          [held = part.choices, memory = storage.hold()](Graph *graph) { delete graph; }};
}

double Trials::microsecondsOf(const Graph &graph) {
  constexpr double kMicrosecondsPerMs = 1e3;
  return median(timeSeries(stream.get(), kRunsPerSample, kSamples,
                           [&] { graph.launch(stream.get()); })) /
         kRunsPerSample * kMicrosecondsPerMs;
}

std::vector<double> Trials::resultsOf(size_t step, std::span<const Result> results) {
  Sequence part = excerpt(0, step + 1);
  Launcher launcher(backend, storage, part, pointers);
  Frame frame{program, binding->sizes, pointers, backend.weights(), storage.arena.data()};
  auto bytesOf = [&](const Result &result) {
    return binding->sizes[program.buffers[result.buffer]->bytes];
  };
  for (size_t earlier = 0; earlier < step; ++earlier)
    launcher.enqueue(earlier, stream.get(), /*overlap=*/false);
  // Otherwise what an earlier trial wrote would stand in for what this one leaves out.
  for (const Result &result : results)
    check(driver().cuMemsetD8Async(toDevice(frame.address(result.buffer)), 0, bytesOf(result),
                                   stream.get()),
          "clear a buffer");
  launcher.enqueue(step, stream.get(), /*overlap=*/false);

  std::vector<double> numbers;
  for (const Result &result : results) {
    // Tiles go wrong at the edges, so the sample is of both ends.
    int64_t width = isFloat(result.type) ? format::bytesOf(result.type) : 1;
    int64_t count = std::min(bytesOf(result) / width, kMaxSampledElements);
    std::vector<std::byte> bytes(count * width);
    for (int64_t start : {int64_t{0}, bytesOf(result) - count * width}) {
      copyAndWait(bytes.data(), frame.address(result.buffer) + start, bytes.size(), stream.get());
      numbers.resize(numbers.size() + count);
      double *to = numbers.data() + numbers.size() - count;
      if (isFloat(result.type))
        host::Elements{result.type, bytes.data()}.load(0, 1, count, to);
      else
        std::ranges::transform(bytes, to, [](std::byte byte) { return static_cast<double>(byte); });
    }
  }
  return numbers;
}

} // namespace onnxc::cuda
