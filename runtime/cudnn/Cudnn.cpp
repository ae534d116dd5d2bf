#include "runtime/cudnn/Cudnn.h"

#include "runtime/cudnn/Operations.h"
#include "runtime/driver/Driver.h"
#include "runtime/driver/Probe.h"
#include "runtime/executor/Failure.h"

#include <algorithm>
#include <map>

namespace onnxc::cudnn {
namespace {

using namespace runtime;
using cuda::Tactic;

constexpr size_t kLeastVersion = 91100;

class EnginePlan : public cuda::Plan {
public:
  EnginePlan(cudnnHandle_t handle, const Descriptor &config, const Problem &problem)
      : handle(handle), plan(Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                 .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
                                 .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
                                 .finalize()) {
    workspaceBytes = plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (const auto *attention = std::get_if<AttentionProblem>(&problem))
      scale = attention->scale();
  }

  void enqueue(const Addresses &at, std::byte *workspace, CUstream stream) const override {
    const void *all[] = {at.inputs[0],
                         at.inputs[1],
                         at.inputs[2],
                         at.bias,
                         at.residual,
                         at.y,
                         scale ? &*scale : nullptr};
    std::vector<int64_t> ids;
    std::vector<const void *> pointers;
    for (int64_t id = Input0; id < FirstVirtual; ++id)
      if (all[id - Input0]) {
        ids.push_back(id);
        pointers.push_back(all[id - Input0]);
      }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
        .set<const void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
        .finalize();
    check(api().cudnnSetStream(handle, stream));
    check(api().cudnnBackendExecute(handle, plan.raw(), pack.raw()));
  }

private:
  cudnnHandle_t handle;
  Descriptor plan;
  std::optional<float> scale;
};

/// An engine with its knobs set.
struct Config {
  Descriptor config;
  Descriptor engine =
      config.getDescriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);

  Tactic tactic() const {
    Tactic values = {engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)};
    for (const Descriptor &knob :
         config.getDescriptors(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                               CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
      values.push_back(knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE));
      values.push_back(knob.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
    }
    return values;
  }

  bool compilesAtRunTime() const {
    auto notes = engine.getAll<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                           CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  }

  std::vector<cudnnBackendNumericalNote_t> numericalNotes() const {
    return engine.getAll<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                      CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  }

  bool usesTensorCores() const {
    return std::ranges::count(numericalNotes(), CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  }

  bool isFaithfulTo(const Problem &problem) const {
    const auto *conv = std::get_if<ConvProblem>(&problem);
    bool isPlainF32 = conv && conv->x.type == format::ElementType::F32 && !conv->allowTf32;
    return std::ranges::none_of(numericalNotes(), [&](cudnnBackendNumericalNote_t note) {
      // A Fourier transform spreads one NaN or infinity over the whole image, and Winograd's over a
      // tile, in which it also makes NaN of infinity.
      return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_FFT ||
             note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
             note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
             note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
             (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && isPlainF32);
    });
  }
};

std::vector<Descriptor> suggestions(const Descriptor &graph, cudnnBackendHeurMode_t mode) try {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
      .finalize();
  return heuristics.getDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                   CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                   heuristics.countDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS));
} catch (const Failure &) {
  return {}; // This mode does not know the graph, and another may.
}

Descriptor configOf(const Descriptor &graph, const Tactic &tactic) {
  if (tactic.size() % 2 != 1)
    fail(ONNXC_FAILED, "the tactic is malformed");
  std::vector<Descriptor> knobs;
  for (size_t i = 1; i < tactic.size(); i += 2) {
    auto type = static_cast<int32_t>(tactic[i]);
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .setRaw(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, tactic[i + 1])
                        .finalize());
  }
  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, Descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                                              .set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
                                              .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, tactic[0])
                                              .finalize());
  if (!knobs.empty())
    config.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  return config.finalize();
}

class Cudnn : public cuda::Library {
public:
  Cudnn() {
    if (api().cudnnGetVersion() < kLeastVersion)
      fail(ONNXC_FAILED, "its version is {}, and the least is {}", version(), kLeastVersion);
    check(api().cudnnCreate(&handle));
  }
  ~Cudnn() override { api().cudnnDestroy(handle); }
  Cudnn(const Cudnn &) = delete;
  Cudnn &operator=(const Cudnn &) = delete;

  int64_t version() const final { return installedVersion(); }

  std::unique_ptr<cuda::Plan> buildDefault(const Problem &problem, uint64_t limit) override {
    Descriptor graph = graphOf(problem);
    std::string reason = "cuDNN has no engine for it";
    // Compiling takes about a second, and only attention has no other engines.
    bool mayCompile = std::holds_alternative<AttentionProblem>(problem);
    // Our own kernel is faster than the engines without tensor cores that would come next.
    bool needsTensorCores = false;
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK})
      for (const Descriptor &suggestion : suggestions(graph, mode)) {
        try {
          Config config{suggestion};
          if (!config.isFaithfulTo(problem) || (config.compilesAtRunTime() && !mayCompile) ||
              (needsTensorCores && !config.usesTensorCores()))
            continue;
          if (auto plan = planOf(config, problem, limit); !hidesNonFinite(config, *plan, problem))
            return plan;
          needsTensorCores = true;
        } catch (const Failure &failure) {
          if (failure.status == ONNXC_OUT_OF_MEMORY)
            throw;
          reason = fmt::format("none of cuDNN's engines builds: {}", failure.what());
        }
      }
    fail(ONNXC_FAILED, "{}", needsTensorCores ? "its engines turn NaN or infinity into 0" : reason);
  }

  std::unique_ptr<cuda::Plan> build(const Problem &problem, const Tactic &tactic,
                                    uint64_t limit) override {
    Config config{configOf(graphOf(problem), tactic)};
    if (!config.isFaithfulTo(problem))
      fail(ONNXC_FAILED, "the engine does not keep the model's precision");
    auto plan = planOf(config, problem, limit);
    if (hidesNonFinite(config, *plan, problem))
      fail(ONNXC_FAILED, "the engine turns NaN or infinity into 0");
    return plan;
  }

  std::vector<Tactic> candidates(const Problem &problem, uint64_t) override {
    Descriptor graph = graphOf(problem);
    std::vector<Tactic> precompiled, compiled;
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B})
      for (const Descriptor &suggestion : suggestions(graph, mode)) {
        Config config{suggestion};
        std::vector<Tactic> &list = config.compilesAtRunTime() ? compiled : precompiled;
        if (Tactic tactic = config.tactic();
            config.isFaithfulTo(problem) && std::ranges::count(list, tactic) == 0)
          list.push_back(tactic);
      }
    return precompiled.empty() ? compiled : precompiled;
  }

private:
  Descriptor graphOf(const Problem &problem) const {
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operationsOf(problem))
        .finalize();
  }

  std::unique_ptr<cuda::Plan> planOf(const Config &config, const Problem &problem,
                                     uint64_t limit) const {
    auto plan = std::make_unique<EnginePlan>(handle, config.config, problem);
    if (plan->workspaceBytes > limit)
      fail(ONNXC_FAILED, "it needs more workspace than the model's limit of {} bytes", limit);
    plan->tactic = config.tactic();
    return plan;
  }

  bool hidesNonFinite(const Config &config, const cuda::Plan &plan, const Problem &problem) {
    const auto *conv = std::get_if<ConvProblem>(&problem);
    if (!conv || conv->x.type == format::ElementType::F64 || !config.usesTensorCores())
      return false;
    const Epilogue &epilogue = conv->epilogue;
    Kernel kernel{plan.tactic, conv->x.type, conv->transposed, epilogue.bias || epilogue.residual,
                  epilogue.activation};
    if (!verdicts.contains(kernel))
      verdicts.emplace(kernel, !cuda::keepsNonFinite(plan, *conv, trialStream.get()));
    return verdicts.at(kernel);
  }

  /// What decides the code that an engine runs. New sizes then cost no new trial.
  using Kernel = std::tuple<Tactic, format::ElementType, bool, bool, format::Activation>;
  std::map<Kernel, bool> verdicts;
  cuda::Owned<CUstream> trialStream = cuda::createStream();
  cudnnHandle_t handle = nullptr;
};

} // namespace

int64_t installedVersion() { return static_cast<int64_t>(api().cudnnGetVersion()); }

std::unique_ptr<cuda::Library> open() { return std::make_unique<Cudnn>(); }

} // namespace onnxc::cudnn
