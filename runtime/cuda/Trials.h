// Runs a model with steps of the tuner's choosing. Everything here throws runtime::Failure.
#pragma once

#include "runtime/cuda/Graph.h"
#include "runtime/cuda/PlanCache.h"

namespace onnxc::cuda {

class Trials {
public:
  /// A way to run a step. Without a tactic, a library's heuristics choose.
  struct Option {
    size_t alternative = 0;
    Tactic tactic;
  };
  /// A buffer that a step writes.
  struct Result {
    uint32_t buffer;
    format::ElementType type;
  };

  /// The file has one program.
  Trials(const format::Reader &file, const Gpu &gpu);

  /// Makes up inputs of these shapes, and gives each step the first alternative that runs.
  void bind(std::vector<format::Shape> shapes);
  Option optionOf(size_t step) const { return {sequence->choices[step].alternative, {}}; }

  /// For the step's first alternative, which calls a library.
  std::vector<Tactic> tacticsOf(size_t step);

  void choose(std::span<const size_t> steps, const Option &option);
  /// A graph of the steps around this one, long enough to leave the caches as a whole run does.
  std::shared_ptr<Graph> captureAround(size_t step);
  std::shared_ptr<Graph> captureWhole() { return capture(0, stepMs.size()); }
  double microsecondsOf(const Graph &graph);
  /// Runs up to the step, and gives a sample of the numbers that it wrote.
  std::vector<double> resultsOf(size_t step, std::span<const Result> results);

private:
  void makeTensors();
  void growFor(const Sequence &part);
  Choice choiceFor(size_t step, const Option &option);
  runtime::Problem problemOf(size_t step) const;
  /// With only the steps from `first` up to `end`.
  Sequence excerpt(size_t first, size_t end);
  std::shared_ptr<Graph> capture(size_t first, size_t end);

  Gpu::Scope scope;
  CudaBackend backend;
  const format::ProgramT &program;
  Owned<CUstream> stream = createStream();
  Storage storage;
  PlanCache plans;

  /// Nobody reads them: made-up inputs may well fail a check.
  Allocation faults;
  std::shared_ptr<const runtime::Binding> binding;
  std::vector<Allocation> tensors;
  runtime::Pointers pointers;
  std::optional<Sequence> sequence;
  std::vector<double> stepMs;
};

} // namespace onnxc::cuda
