#include "runtime/cuda/CudaExecutor.h"

#include "runtime/cuda/Graph.h"
#include "runtime/cuda/PlanCache.h"
#include "runtime/cuda/Timing.h"
#include "runtime/executor/Failure.h"

#include <fmt/ranges.h>
#include <set>

namespace onnxc::cuda {
namespace {

using namespace runtime;

class CudaExecutor : public Executor {
public:
  explicit CudaExecutor(const CudaBackend &backend)
      : backend(backend), program(backend.program), storage(backend.gpu),
        plans(program.workspace_limit) {}

  ~CudaExecutor() override {
    whileDestroying.emplace(backend.gpu);
    waitForRuns();
  }

  void configure(const Options &wanted) override {
    Gpu::Scope scope(backend.gpu);
    bool graphsDiffer = wanted.useGraphs != options.useGraphs ||
                        wanted.dependentLaunch != options.dependentLaunch ||
                        wanted.branches != options.branches;
    options = wanted;
    forgetLatest();
    trimCaches(graphsDiffer ? 0 : options.maxGraphs);
  }

  void warm(const std::shared_ptr<const Binding> &binding) override {
    Gpu::Scope scope(backend.gpu);
    bind(binding);
    if (!options.useGraphs || *replay)
      return;
    // Libraries check addresses even when captured. The first run patches in the caller's.
    uint64_t largest = 1;
    for (const auto &buffer : program.buffers)
      if (buffer->space == format::Space::Input || buffer->space == format::Space::Output)
        largest = std::max<uint64_t>(largest, binding->sizes[buffer->bytes]);
    Allocation standIn = allocate(largest, "warming");
    const format::ModelT &model = backend.model;
    graphFor({std::vector(model.inputs.size(), standIn.get()),
              std::vector(model.outputs.size(), standIn.get()), standIn.get()});
  }

  void run(const Request &request, onnxc_stream callersStream) override {
    Gpu::Scope scope(backend.gpu);
    auto *on = static_cast<CUstream>(callersStream);
    if (backend.isCapturing(on))
      return joinCapture(request, on);
    enqueue(request, on);
    markEnd(on);
  }

  void noteRun(onnxc_stream on) override {
    Gpu::Scope scope(backend.gpu);
    markEnd(static_cast<CUstream>(on));
  }

  std::vector<double> time(const Request &request, size_t runs, size_t samples) override {
    Gpu::Scope scope(backend.gpu);
    waitForRuns();
    warm(request.binding);
    if (options.useGraphs)
      graphFor(request.pointers);
    return timeSeries(stream.get(), runs, samples, [&] { enqueue(request, stream.get()); });
  }

  std::vector<StepTiming> profile(const Request &request) override {
    Gpu::Scope scope(backend.gpu);
    waitForRuns();
    bind(request.binding);
    return profileSteps(launcherFor(request.pointers), stream.get(), options.dependentLaunch);
  }

  onnxc_statistics statistics() const override {
    return {.launches = launches,
            .arena_bytes = storage.arena.size(),
            .workspace_bytes = storage.workspace.size() + storage.counters.size(),
            .graphs = replays.size(),
            .plans = plans.size(),
            .graphs_built = graphsBuilt,
            .graphs_updated = graphsUpdated,
            .plans_built = plans.plansBuilt(),
            .property_queries = Gpu::propertyQueries()};
  }

  void finish() const override {
    Gpu::Scope scope(backend.gpu);
    waitForRuns();
  }

private:
  /// Null until the graph has been built.
  using Replay = std::unique_ptr<Graph>;

  void markEnd(CUstream on) const {
    check(driver().cuEventRecordWithFlags(finished.get(), on, CU_EVENT_RECORD_DEFAULT),
          "mark the end of the run");
  }
  void waitForRuns() const { driver().cuEventSynchronize(finished.get()); }

  void forgetLatest() {
    latest.reset();
    replay = nullptr;
    graphPointers.reset();
  }

  void trimCaches(size_t maxGraphs) {
    replays.trim(maxGraphs, [](const Replay &) { return true; });
    plans.trim(options.maxPlans, [&] { waitForRuns(); });
  }

  Launcher launcherFor(const Pointers &pointers) const {
    return {backend, storage, *latest, pointers};
  }

  /// Null, with a warning the first time, if the library refuses.
  std::shared_ptr<const Plan> planFor(const format::StepT &step, size_t index,
                                      const Binding &binding, bool mayBuild) {
    const format::AlternativeT &alternative = *step.alternatives[index];
    Problem problem = resolve(program, alternative.call, binding.sizes);
    if (hasEmptyInput(problem))
      return nullptr;
    if (!mayBuild && !plans.find(problem, alternative.tactic.get()))
      failAsCold(binding.inputShapes);
    const PlanCache::Outcome &outcome = plans.build(problem, alternative.tactic.get());
    if (outcome.plan)
      return outcome.plan;
    std::string who = outcome.libraryIsMissing ? "the model" : describe(step);
    std::string what = fmt::format("{} cannot use {}", who, format::kindOf(alternative.call));
    if (reported.insert(what).second)
      warnings.push_back(fmt::format("{}, so a fallback runs: {}", what, outcome.refusal));
    return nullptr;
  }

  Sequence choose(const std::shared_ptr<const Binding> &binding, bool mayBuild) {
    std::vector<Choice> choices(program.steps.size());
    for (size_t i = 0; i < choices.size(); ++i) {
      Choice &choice = choices[i];
      choice.alternative = chooseAlternative(*program.steps[i], binding->sizes, [&](size_t index) {
        choice.function = backend.function(i, index);
        if (!choice.function)
          choice.plan = planFor(*program.steps[i], index, *binding, mayBuild);
        return !choice.isEmpty();
      });
    }
    return {program, binding, std::move(choices)};
  }

  /// Makes `latest` and `replay` those of these sizes. Returns whether their choices are new.
  bool bind(const std::shared_ptr<const Binding> &binding) {
    if (latest && latest->binding == binding)
      return false;
    forgetLatest();
    Sequence sequence = choose(binding, /*mayBuild=*/true);
    storage.growFor(sequence, stream.get(), [&] { waitForRuns(); });
    replay = replays.find(sequence.choices);
    bool isNew = replay == nullptr;
    if (isNew) {
      replay = &replays.insert(sequence.choices, nullptr);
      trimCaches(options.maxGraphs);
    }
    latest = std::move(sequence);
    return isNew;
  }

  const Graph &graphFor(const Pointers &pointers) {
    if (graphPointers == pointers)
      return **replay;
    graphPointers.reset();
    Launcher launcher = launcherFor(pointers);
    auto update = *replay ? (*replay)->update(launcher, stream.get()) : Graph::Update::Impossible;
    graphsUpdated += update == Graph::Update::Patched;
    if (update == Graph::Update::Impossible) {
      replay->reset();
      *replay = std::make_unique<Graph>(launcher, stream.get(), options);
      ++graphsBuilt;
    }
    graphPointers = pointers;
    return **replay;
  }

  void enqueue(const Request &request, CUstream on) {
    bool hasNewSizes = latest && latest->binding != request.binding;
    // Building a graph costs several runs, so once choices vary, only those seen again get one.
    bool mayNeverRecur = bind(request.binding) && graphsBuilt > 0;
    // An idle GPU would wait while a whole graph is patched, but starts at the first launch.
    bool isAwaited = hasNewSizes && *replay &&
                     driver().cuEventQuery(finished.get()) == CUDA_SUCCESS &&
                     (*replay)->differsMostlyFrom(launcherFor(request.pointers));
    if (!options.useGraphs || mayNeverRecur || isAwaited) {
      launches = launcherFor(request.pointers)
                     .enqueueAll(on, options.dependentLaunch, /*marksNodes=*/!options.useGraphs);
      return;
    }
    const Graph &graph = graphFor(request.pointers);
    graph.launch(on);
    launches = graph.launches();
  }

  void joinCapture(const Request &request, CUstream on) {
    Sequence sequence = choose(request.binding, /*mayBuild=*/false);
    if (!storage.fits(sequence))
      failAsCold(request.binding->inputShapes);
    for (const Choice &choice : sequence.choices)
      captured.insert(choice.plan);
    for (const std::shared_ptr<std::byte> &memory : storage.hold())
      captured.insert(memory);
    launches = 0;
    for (const Nodes &nodes :
         recordSequence({backend, storage, sequence, request.pointers}, on, options))
      launches += nodes.size();
  }

  /// First, so that it ends after the other members have been destroyed.
  std::optional<Gpu::Scope> whileDestroying;

  const CudaBackend &backend;
  const format::ProgramT &program;
  Options options;
  /// For capturing and timing.
  Owned<CUstream> stream = createStream();
  Owned<CUevent> finished = createEvent(CU_EVENT_DISABLE_TIMING);
  Storage storage;

  PlanCache plans;
  /// Plans and memory that a caller's graph may use for as long as the context lives.
  std::set<std::shared_ptr<const void>, std::owner_less<>> captured;
  std::set<std::string> reported;
  Lru<std::vector<Choice>, Replay> replays;

  /// Of the last run, so that repeating it only launches its graph.
  std::optional<Sequence> latest;
  Replay *replay = nullptr;
  std::optional<Pointers> graphPointers;

  uint64_t launches = 0, graphsBuilt = 0, graphsUpdated = 0;
};

} // namespace

std::unique_ptr<Executor> createExecutor(const CudaBackend &backend) {
  Gpu::Scope scope(backend.gpu);
  return std::make_unique<CudaExecutor>(backend);
}

} // namespace onnxc::cuda
