// Launches, stream capture and graphs. What is not captured is over when its call returns.
#include "test/standin/StandIn.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>
#include <span>
#include <utility>

namespace standin {

struct Kernel {
  CUfunction function;
  std::vector<uint64_t> arguments;
  std::function<void()> work;

  CUresult run() const {
    if (work)
      work();
    return std::ranges::any_of(arguments, isDangling) ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
  }
};

struct Dependencies {
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
};

} // namespace standin

using namespace standin;

struct CUgraphNode_st {
  size_t position;
  Kernel kernel;
  Dependencies dependencies;
};
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::vector<Kernel> kernels;
};
struct CUstream_st {
  /// Null unless it is being captured.
  CUgraph graph = nullptr;
  Dependencies next;
};

struct CUevent_st {
  CUstream recordedOn = nullptr;
};

static std::set<std::pair<CUstream, CUstream>> waits;
/// Whether `stream` was told to wait for `other` since this was last asked of the two.
extern "C" bool standInTakeWait(CUstream stream, CUstream other) {
  return waits.erase({stream, other}) > 0;
}

static uint64_t earlyLaunches = 0;
/// How many kernels outside a capture were allowed to start before the one before them ended.
extern "C" uint64_t standInEarlyLaunches() { return earlyLaunches; }

static uint64_t synchronizations = 0;
extern "C" uint64_t standInSynchronizations() { return synchronizations; }

static void (*onSynchronize)() = nullptr;
/// Calls it inside the next wait, when a GPU's kernels would write what they write.
extern "C" void standInOnSynchronize(void (*call)()) { onSynchronize = call; }

static CUstream lastGraphStream = nullptr;
/// Where the last graph was launched.
extern "C" uint64_t standInGraphStream() { return reinterpret_cast<uint64_t>(lastGraphStream); }

static bool isCapturing(CUstream stream) {
  return stream && stream != CU_STREAM_LEGACY && stream->graph;
}

static Kernel kernelOf(CUfunction function, void **arguments) {
  Kernel kernel{function};
  for (size_t bytes : function->parameterBytes)
    std::memcpy(&kernel.arguments.emplace_back(), *arguments++, bytes);
  return kernel;
}

static CUresult launch(CUstream stream, Kernel kernel, bool isProgrammatic) {
  if (!isCapturing(stream)) {
    earlyLaunches += isProgrammatic;
    return kernel.run();
  }
  if (isProgrammatic)
    std::ranges::fill(stream->next.edges,
                      CUgraphEdgeData{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                      .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC});
  std::deque<CUgraphNode_st> &nodes = stream->graph->nodes;
  nodes.push_back({nodes.size(), std::move(kernel), stream->next});
  stream->next = {{&nodes.back()}, {CUgraphEdgeData{}}};
  return CUDA_SUCCESS;
}

void standin::enqueue(CUstream stream, CUfunction function, std::function<void()> work) {
  launch(stream, {function, {}, std::move(work)}, /*isProgrammatic=*/false);
}

template <typename T>
static CUresult destroy(T *object) {
  delete object;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **) {
  bool isProgrammatic = false;
  for (const CUlaunchAttribute &attribute : std::span(config->attrs, config->numAttrs)) {
    isProgrammatic |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && !hasClusters())
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  if (config->sharedMemBytes > function->sharedBytes)
    return CUDA_ERROR_INVALID_VALUE;
  return launch(config->hStream, kernelOf(function, arguments), isProgrammatic);
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned) {
  event->recordedOn = stream;
  return CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
/// Each time is less than the one before, so that a tuner prefers whatever it tries.
CUresult cuEventElapsedTime(float *ms, CUevent, CUevent) {
  static float count = 0;
  *ms = 100 / (++count + 100);
  return setting("TIMERS", 0) ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  waits.emplace(stream, event->recordedOn);
  return CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamQuery(CUstream stream) {
  return isCapturing(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream stream) {
  ++synchronizations;
  if (onSynchronize)
    std::exchange(onSynchronize, nullptr)();
  return cuStreamQuery(stream);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  *stream = {new CUgraph_st};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  *graph = std::exchange(stream->graph, nullptr);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = isCapturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *,
                                CUgraph *, const CUgraphNode **nodes, const CUgraphEdgeData **edges,
                                size_t *count) {
  *nodes = stream->next.nodes.data();
  *edges = stream->next.edges.data();
  *count = stream->next.nodes.size();
  return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes,
                                           const CUgraphEdgeData *edges, size_t count,
                                           unsigned flags) {
  if (!stream->graph || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES)
    return CUDA_ERROR_ILLEGAL_STATE;
  stream->next = {{nodes, nodes + count}, {edges, edges + count}};
  return CUDA_SUCCESS;
}

// It has no conditional nodes, so a flow runs in parts.
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *, CUgraph, CUcontext, unsigned,
                                        unsigned) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuGraphAddNode(CUgraphNode *, CUgraph, const CUgraphNode *, const CUgraphEdgeData *,
                        size_t, CUgraphNodeParams *) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuStreamBeginCaptureToGraph(CUstream, CUgraph, const CUgraphNode *,
                                     const CUgraphEdgeData *, size_t, CUstreamCaptureMode) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  if (nodes)
    for (CUgraphNode_st &node : graph->nodes)
      *nodes++ = &node;
  *count = graph->nodes.size();
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edges,
                                    size_t *count) {
  if (nodes) {
    std::ranges::copy(node->dependencies.nodes, nodes);
    std::ranges::copy(node->dependencies.edges, edges);
  }
  *count = node->dependencies.nodes.size();
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType *type) {
  *type = CU_GRAPH_NODE_TYPE_KERNEL;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode, CUDA_MEMSET_NODE_PARAMS *) {
  return CUDA_ERROR_INVALID_VALUE;
}

// The arguments are opaque to the caller, who only hands them back.
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters) {
  *parameters = {.func = node->kernel.function, .extra = reinterpret_cast<void **>(&node->kernel)};
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
  executable->kernels[node->position] = parameters->extra
                                            ? *reinterpret_cast<Kernel *>(parameters->extra)
                                            : kernelOf(parameters->func, parameters->kernelParams);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  *executable = new CUgraphExec_st;
  for (const CUgraphNode_st &node : graph->nodes)
    (*executable)->kernels.push_back(node.kernel);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  lastGraphStream = stream;
  for (const Kernel &kernel : executable->kernels)
    if (CUresult result = kernel.run())
      return result;
  return CUDA_SUCCESS;
}
