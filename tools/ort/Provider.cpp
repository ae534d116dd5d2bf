#include "tools/ort/Provider.h"

#include "tools/ort/Piece.h"

namespace onnxc::ort {
namespace {

struct Computation : OrtNodeComputeInfo {
  Computation(Compiled compiled, Ports ports, const Options &options, bool isInSubgraph)
      : OrtNodeComputeInfo{ORT_API_VERSION},
        piece(std::move(compiled), std::move(ports), options, isInSubgraph) {
    CreateState = [](OrtNodeComputeInfo *, OrtNodeComputeContext *, void **state) -> OrtStatus * {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo *, void *) {};
    Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *call) -> OrtStatus * {
      return guarded(
          [&] { static_cast<Computation *>(self)->piece.run(Ort::KernelContext(call)); });
    };
  }

  Piece piece;
};

std::vector<std::string> namesOfValues(const Values &values) {
  std::vector<std::string> names;
  for (Ort::ConstValueInfo value : values)
    names.push_back(value.GetName());
  return names;
}

Provider &providerOf(OrtEp *self) { return *static_cast<Provider *>(self); }

} // namespace

Provider::Provider(Ort::ConstSessionOptions session, int gpu, const OrtLogger *logger)
    : OrtEp{ORT_API_VERSION}, logger(logger), options(session, gpu) {
  GetName = [](const OrtEp *) noexcept { return kName; };
  GetCapability = [](OrtEp *self, const OrtGraph *graph, OrtEpGraphSupportInfo *info) noexcept {
    return guarded([&] { providerOf(self).claim(Ort::ConstGraph(graph), info); });
  };
  Compile = [](OrtEp *self, const OrtGraph **graphs, const OrtNode **fused, size_t count,
               OrtNodeComputeInfo **computations, OrtNode **contexts) noexcept {
    return guarded([&] { providerOf(self).build({graphs, count}, fused, computations, contexts); });
  };
  ReleaseNodeComputeInfos = [](OrtEp *, OrtNodeComputeInfo **infos, size_t count) noexcept {
    for (OrtNodeComputeInfo *info : std::span(infos, count))
      delete static_cast<Computation *>(info);
  };
  GetCompiledModelCompatibilityInfo = [](OrtEp *, const OrtGraph *) noexcept {
    return "onnxc " ONNXC_VERSION;
  };
  CreateSyncStreamForDevice = [](OrtEp *self, const OrtMemoryDevice *,
                                 OrtSyncStreamImpl **stream) noexcept {
    return guarded([&] { *stream = providerOf(self).createStream(); });
  };
  // On one stream, a run could not tell its own faults from another's.
  IsConcurrentRunSupported = [](OrtEp *self, bool *isSupported) noexcept -> OrtStatus * {
    *isSupported = !providerOf(self).options.stream;
    return nullptr;
  };
}

OrtSyncStreamImpl *Provider::createStream() const {
  const cuda::Gpu &gpu = cuda::Gpu::get(options.gpu);
  if (!options.stream)
    return expose(Stream::create(gpu));
  // To ONNX Runtime, a null handle is no stream.
  return expose(
      Stream::of(gpu, *options.stream ? static_cast<CUstream>(*options.stream) : CU_STREAM_LEGACY));
}

std::vector<Nodes> Provider::chooseGroups(Ort::ConstGraph graph) {
  std::vector<Nodes> groups;
  // What was left to ONNX Runtime then stays there, so that nothing is compiled.
  if (isContextModel(graph)) {
    for (Ort::ConstNode node : graph.GetNodes())
      if (isOurContext(node))
        groups.push_back({node});
    return groups;
  }
  // ONNX Runtime puts EPContext nodes only into the main graph.
  if (isSubgraph && (options.writesContext || options.compiler.targets.empty()))
    return groups;
  if (!isSubgraph)
    options.checkAgainst(graph);

  Claims claims = findClaims(graph, options);
  for (const std::string &message : claims.messages)
    log(logger, message);
  for (Group &group : claims.groups) {
    Compiled &compiled = claimed[namesOf(group.nodes)] = {std::move(group.binary)};
    if (group.source.mayBeContradicted())
      compiled.source = std::move(group.source);
    groups.push_back(std::move(group.nodes));
  }
  return groups;
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo *info) {
  claimed.clear();
  isSubgraph = graph.GetParentNode() != nullptr;
  std::vector<Nodes> groups;
  try {
    groups = chooseGroups(graph);
  } catch (const std::exception &) {
    // ONNX Runtime only logs a failure to claim, and would run it all on the CPU. So we claim any
    // node, and fail when it is to be compiled.
    Nodes nodes = graph.GetNodes();
    auto free = std::ranges::find_if(nodes, [](auto node) { return node.GetEpName().empty(); });
    if (free == nodes.end())
      throw;
    failure = std::current_exception();
    groups = {{*free}};
  }
  OrtNodeFusionOptions fusion{ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const Nodes &group : groups) {
    std::vector<const OrtNode *> nodes(group.begin(), group.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(info, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
}

Compiled Provider::takeCompiled(Ort::ConstGraph graph, const Ports &ports) {
  Nodes nodes = graph.GetNodes();
  if (nodes.size() == 1 && isOurContext(nodes.front()))
    return readContext(nodes.front(), graph, options);
  auto entry = claimed.extract(namesOf(nodes));
  if (!entry)
    throw std::logic_error("ONNX Runtime fused other nodes than onnxc claimed");
  entry.mapped().bound = findBoundInputs(options, ports);
  return std::move(entry.mapped());
}

void Provider::build(std::span<const OrtGraph *> graphs, const OrtNode **fused,
                     OrtNodeComputeInfo **computations, OrtNode **contexts) {
  if (failure)
    std::rethrow_exception(failure);
  // ONNX Runtime releases what has been made, also after a failure.
  for (size_t i = 0; i < graphs.size(); ++i) {
    Ort::ConstGraph graph(graphs[i]);
    Ort::ConstNode node(fused[i]);
    Ports ports{namesOfValues(node.GetInputs()), namesOfValues(node.GetOutputs())};
    Compiled compiled = takeCompiled(graph, ports);
    if (options.writesContext)
      contexts[i] = writeContext(compiled, node.GetName(), ports, graph, options).release();
    computations[i] = new Computation(std::move(compiled), std::move(ports), options, isSubgraph);
  }
}

} // namespace onnxc::ort
