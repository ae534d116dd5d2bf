// The plugin's side of ONNX Runtime's interface for execution providers. No exception leaves it.
#include "tools/ort/Claims.h"
#include "tools/ort/Piece.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <span>

namespace onnxc::ort {
namespace {

constexpr const char *kName = "OnnxcExecutionProvider";

template <typename Body>
OrtStatus *guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception &error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

void log(const Ort::Logger &logger, OrtLoggingLevel level, const std::string &text) {
  ORT_CXX_LOG_NOEXCEPT(logger, level, text.c_str());
}

struct Computation : OrtNodeComputeInfo {
  Computation(const std::filesystem::path &binary, int device)
      : OrtNodeComputeInfo{ORT_API_VERSION}, piece(binary, device) {
    CreateState = [](OrtNodeComputeInfo *, OrtNodeComputeContext *, void **state) -> OrtStatus * {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo *, void *) {};
    Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *context) -> OrtStatus * {
      return guarded([&] {
        Ort::KernelContext call(context);
        for (const std::string &warning : static_cast<Computation *>(self)->piece.run(call))
          log(call.GetLogger(), ORT_LOGGING_LEVEL_WARNING, warning);
      });
    };
  }

  Piece piece;
};

class Provider : public OrtEp {
public:
  Provider(Ort::ConstSessionOptions session, const OrtLogger *logger)
      : OrtEp{ORT_API_VERSION}, logger(logger) {
    readOptions(session);
    GetName = [](const OrtEp *) noexcept { return kName; };
    GetCapability = [](OrtEp *self, const OrtGraph *graph, OrtEpGraphSupportInfo *info) noexcept {
      return guarded([&] { static_cast<Provider *>(self)->claim(Ort::ConstGraph(graph), info); });
    };
    Compile = [](OrtEp *self, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                 OrtNodeComputeInfo **results, OrtNode **) noexcept {
      return guarded([&] {
        std::vector<std::unique_ptr<Computation>> made(count);
        for (size_t i = 0; i < count; ++i)
          made[i] = static_cast<Provider *>(self)->build(Ort::ConstGraph(graphs[i]),
                                                         Ort::ConstNode(fused[i]));
        for (size_t i = 0; i < count; ++i)
          results[i] = made[i].release();
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **infos, size_t count) noexcept {
      for (OrtNodeComputeInfo *info : std::span(infos, count))
        delete static_cast<Computation *>(info);
    };
  }

private:
  void readOptions(Ort::ConstSessionOptions session) {
    auto option = [&](const char *key) {
      return session.GetConfigEntryOrDefault(
          fmt::format("ep.{}.{}", llvm::StringRef(kName).lower(), key).c_str(), "");
    };
    if (std::string text = option("device"); !text.empty() && !llvm::to_integer(text, device))
      throw std::invalid_argument(fmt::format("the device {:?} is not a number", text));
    options.targets = {option("target")};
    if (options.targets[0].empty()) {
      onnxc_gpu_info gpu;
      check(onnxc_gpu_describe(device, &gpu));
      options.targets = {fmt::format("sm_{}", gpu.sm)};
    }
    options.precision = option("precision");
    options.tune = option("tune") == "1";
    if (std::string path = option("timing_cache"); !path.empty())
      options.timingCache = path;
    // ONNX Runtime only logs a failure to claim nodes, so wrong options must fail before that.
    CompileResult trial = emit(ModelSource(std::span<const std::byte>()), Stage::Graph, options);
    if (trial.wrongUsage)
      throw std::invalid_argument(trial.diagnostics.back().message);
  }

  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo *info) const {
    Claims claims = findClaims(graph, options);
    for (const std::string &reason : claims.reasons)
      log(logger, ORT_LOGGING_LEVEL_WARNING, "onnxc leaves to ONNX Runtime: " + reason);
    OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
    for (const Nodes &group : claims.groups) {
      std::vector<const OrtNode *> nodes(group.begin(), group.end());
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(info, nodes.data(),
                                                                          nodes.size(), &fusion));
    }
  }

  std::unique_ptr<Computation> build(Ort::ConstGraph graph, Ort::ConstNode fused) const {
    Exporter exporter(graph);
    std::filesystem::path model =
        exporter.write(graph.GetNodes(), fused.GetInputs(), fused.GetOutputs());
    std::filesystem::path binary = model.parent_path() / "model.bin";
    CompileResult result = compile(model, binary, options);
    if (!result.succeeded)
      throw std::runtime_error(result.diagnostics.back().message);
    for (const Diagnostic &warning : result.diagnostics)
      log(logger, ORT_LOGGING_LEVEL_WARNING, warning.message);
    return std::make_unique<Computation>(binary, device);
  }

  Ort::Logger logger;
  CompileOptions options;
  int device = ONNXC_DEFAULT_DEVICE;
};

/// It presents itself as a CPU device, since that is where its inputs and outputs lie.
OrtStatus *offerDevices(OrtEpFactory *self, const OrtHardwareDevice *const *devices, size_t count,
                        OrtEpDevice **offered, size_t room, size_t *numOffered) noexcept {
  return guarded([&] {
    *numOffered = 0;
    for (const OrtHardwareDevice *each : std::span(devices, count)) {
      Ort::ConstHardwareDevice device(each);
      if (device.Type() == OrtHardwareDeviceType_CPU && *numOffered == 0 && room > 0)
        offered[(*numOffered)++] = Ort::EpDevice(*self, device).release();
    }
  });
}

OrtEpFactory describeFactory() {
  OrtEpFactory factory{ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory *) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory *) noexcept { return "onnxc"; };
  factory.GetVendorId = [](const OrtEpFactory *) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory *) noexcept { return ONNXC_VERSION; };
  factory.GetSupportedDevices = offerDevices;
  factory.CreateEp = [](OrtEpFactory *, const OrtHardwareDevice *const *,
                        const OrtKeyValuePairs *const *, size_t, const OrtSessionOptions *session,
                        const OrtLogger *logger, OrtEp **provider) noexcept {
    return guarded([&] { *provider = new Provider(Ort::ConstSessionOptions(session), logger); });
  };
  factory.ReleaseEp = [](OrtEpFactory *, OrtEp *provider) noexcept {
    delete static_cast<Provider *>(provider);
  };
  factory.CreateDataTransfer = [](OrtEpFactory *,
                                  OrtDataTransferImpl **transfer) noexcept -> OrtStatus * {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory *) noexcept { return false; };
  return factory;
}

} // namespace
} // namespace onnxc::ort

extern "C" OrtStatus *CreateEpFactories(const char *, const OrtApiBase *base, const OrtLogger *,
                                        OrtEpFactory **factories, size_t room, size_t *count) {
  const OrtApi *api = base->GetApi(ORT_API_VERSION);
  if (!api)
    return base->GetApi(1)->CreateStatus(
        ORT_EP_FAIL,
        fmt::format("onnxc needs ONNX Runtime 1.{} or later", ORT_API_VERSION).c_str());
  Ort::InitApi(api);
  *count = std::min<size_t>(room, 1);
  if (room > 0)
    *factories = new OrtEpFactory(onnxc::ort::describeFactory());
  return nullptr;
}

extern "C" OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  delete factory;
  return nullptr;
}
