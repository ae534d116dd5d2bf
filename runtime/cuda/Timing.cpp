#include "runtime/cuda/Timing.h"

#include "runtime/cuda/Capture.h"

#include <algorithm>

namespace onnxc::cuda {
namespace {

constexpr size_t kProfileRuns = 9, kRepeats = 32, kRepeatSamples = 3;

/// Points in time on a stream.
class Marks {
public:
  explicit Marks(size_t count) {
    while (events.size() < count)
      events.push_back(createEvent());
  }

  void set(size_t i, CUstream stream, CUevent_record_flags flags = CU_EVENT_RECORD_DEFAULT) {
    check(driver().cuEventRecordWithFlags(events[i].get(), stream, flags), "start a timer");
  }

  /// From mark `i` to the next.
  double msAfter(size_t i) const {
    float ms = 0;
    check(driver().cuEventElapsedTime(&ms, events[i].get(), events[i + 1].get()), "read a timer");
    return ms;
  }

private:
  std::vector<Owned<CUevent>> events;
};

void launch(const Owned<CUgraphExec> &graph, CUstream stream) {
  check(driver().cuGraphLaunch(graph.get(), stream), "launch a CUDA graph");
}

void wait(CUstream stream) { check(driver().cuStreamSynchronize(stream), "finish the GPU's work"); }

} // namespace

double median(std::vector<double> values) {
  auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::vector<double> timeSeries(CUstream stream, size_t runs, size_t samples,
                               const std::function<void()> &enqueue) {
  Marks marks(samples + 1);
  // The first series warms up, and lets the CPU get ahead of the GPU.
  for (size_t sample = 0; sample <= samples; ++sample) {
    for (size_t run = 0; run < runs; ++run)
      enqueue();
    marks.set(sample, stream);
  }
  wait(stream);
  std::vector<double> ms(samples);
  for (size_t sample = 0; sample < samples; ++sample)
    ms[sample] = marks.msAfter(sample);
  return ms;
}

std::vector<double> timeStepsInOrder(const Launcher &launcher, CUstream stream) {
  size_t steps = launcher.sequence.choices.size();
  // The last interval is empty, and measures the timers themselves.
  Marks marks(steps + 2);
  Owned<CUgraph> graph = capture(stream, [&] {
    for (size_t i = 0; i < steps + 2; ++i) {
      marks.set(i, stream, CU_EVENT_RECORD_EXTERNAL);
      if (i < steps)
        launcher.enqueue(i, stream, /*overlap=*/false);
    }
  });
  Owned<CUgraphExec> executable = instantiate(graph.get());
  std::vector<std::vector<double>> samples(steps + 1);
  for (size_t run = 0; run < kProfileRuns; ++run) {
    launch(executable, stream);
    wait(stream);
    for (size_t i = 0; i <= steps; ++i)
      samples[i].push_back(marks.msAfter(i));
  }
  double overhead = median(samples.back());
  std::vector<double> ms(steps);
  for (size_t i = 0; i < steps; ++i)
    ms[i] = std::max(0.0, median(samples[i]) - overhead);
  return ms;
}

std::vector<runtime::StepTiming> profileSteps(const Launcher &launcher, CUstream stream,
                                              bool overlap) {
  std::vector<double> inOrder = timeStepsInOrder(launcher, stream);
  std::vector<runtime::StepTiming> timings;
  for (size_t step = 0; step < inOrder.size(); ++step) {
    const Choice &choice = launcher.sequence.choices[step];
    runtime::StepTiming &timing = timings.emplace_back();
    timing.alternative = choice.alternative;
    if (choice.isEmpty())
      continue;
    Owned<CUgraph> graph = capture(stream, [&] {
      for (size_t i = 0; i < kRepeats; ++i)
        recordStep(launcher, step, stream, overlap);
    });
    Owned<CUgraphExec> repeated = instantiate(graph.get());
    timing.launches = countNodes(graph.get()) / kRepeats;
    timing.ms = inOrder[step];
    timing.repeatedMs =
        median(timeSeries(stream, 1, kRepeatSamples, [&] { launch(repeated, stream); })) / kRepeats;
  }
  return timings;
}

} // namespace onnxc::cuda
