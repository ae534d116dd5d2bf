#include "runtime/cuda/GraphRecorder.h"

#include "runtime/cuda/Capture.h"

namespace onnxc::cuda {
namespace {
using namespace runtime;

/// Sets a conditional node's value to whether neither of two flags is 0.
constexpr const char *kDecide = R"(.version 8.0
.target sm_75
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry decide(.param .u64 node, .param .u64 first, .param .u64 second) {
  .reg .pred %p;
  .reg .u32 %holds;
  .reg .u64 %a, %b, %node;
  ld.param.u64 %a, [first];
  ld.param.u64 %b, [second];
  ld.param.u64 %node, [node];
  ld.u64 %a, [%a];
  ld.u64 %b, [%b];
  setp.ne.u64 %p, %a, 0;
  setp.ne.and.u64 %p, %b, 0, %p;
  selp.u32 %holds, 1, 0, %p;
  {
    .param .b64 handle;
    .param .b32 value;
    st.param.b64 [handle], %node;
    st.param.b32 [value], %holds;
    call.uni cudaGraphSetConditional, (handle, value);
  }
  ret;
}
)";

class GraphRecording : public Recording {
public:
  GraphRecording(const Gpu &gpu, CUgraph graph) : gpu(gpu), executable(instantiate(graph)) {}
  ~GraphRecording() override {
    Gpu::Scope scope(gpu);
    executable.reset();
  }

  void launch(onnxc_stream stream) const override {
    Gpu::Scope scope(gpu);
    check(driver().cuGraphLaunch(executable.get(), static_cast<CUstream>(stream)),
          "launch a CUDA graph");
  }

private:
  const Gpu &gpu;
  Owned<CUgraphExec> executable;
};

class GraphRecorder : public Recorder {
public:
  explicit GraphRecorder(const Gpu &gpu) : gpu(gpu) {}
  ~GraphRecorder() override {
    Gpu::Scope scope(gpu);
    module.reset();
  }

  std::unique_ptr<Recording> record(const Work &work) override {
    Gpu::Scope scope(gpu);
    Owned<CUstream> stream = createStream();
    return std::make_unique<GraphRecording>(
        gpu, capture(stream.get(), [&] { work(stream.get()); }).get());
  }

  void branch(onnxc_stream stream, Condition condition, const Work &ifSo,
              const Work &otherwise) override {
    Gpu::Scope scope(gpu);
    Conditional node = add(CU_GRAPH_COND_TYPE_IF, 2, static_cast<CUstream>(stream), condition);
    fill(node.bodies[0], ifSo);
    fill(node.bodies[1], otherwise);
  }

  void loop(onnxc_stream stream, Condition condition, const Work &body) override {
    Gpu::Scope scope(gpu);
    Conditional node = add(CU_GRAPH_COND_TYPE_WHILE, 1, static_cast<CUstream>(stream), condition);
    fill(node.bodies[0], [&](onnxc_stream inner) {
      body(inner);
      decide(node.handle, condition, static_cast<CUstream>(inner));
    });
  }

  void besideCapture(const std::function<void()> &work) override {
    Gpu::Scope scope(gpu);
    RelaxedCaptures relaxed;
    work();
  }

private:
  struct Conditional {
    CUgraphConditionalHandle handle = 0;
    std::vector<CUgraph> bodies;
  };

  /// After what the stream has captured, and before what it will.
  Conditional add(CUgraphConditionalNodeType type, unsigned numBodies, CUstream stream,
                  Condition condition) {
    const Driver &cu = driver();
    CUgraph graph = nullptr;
    const CUgraphNode *before = nullptr;
    const CUgraphEdgeData *edges = nullptr;
    size_t count = 0;
    auto inspect = [&] {
      CUstreamCaptureStatus status{};
      check(cu.cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, &before, &edges, &count),
            "inspect a stream capture");
    };
    inspect();
    CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    CUDA_CONDITIONAL_NODE_PARAMS &conditional = parameters.conditional;
    conditional.type = type;
    conditional.size = numBodies;
    check(cu.cuCtxGetCurrent(&conditional.ctx), "find the context");
    check(cu.cuGraphConditionalHandleCreate(&conditional.handle, graph, conditional.ctx, 0, 0),
          "create a graph's condition");
    decide(conditional.handle, condition, stream);
    inspect();
    CUgraphNode node = nullptr;
    check(cu.cuGraphAddNode(&node, graph, before, edges, count, &parameters),
          "add a conditional node to a graph");
    check(cu.cuStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                               CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "go on after a conditional node");
    return {conditional.handle, {conditional.phGraph_out, conditional.phGraph_out + numBodies}};
  }

  static void fill(CUgraph body, const Work &work) {
    const Driver &cu = driver();
    Owned<CUstream> stream = createStream();
    check(cu.cuStreamBeginCaptureToGraph(stream.get(), body, nullptr, nullptr, 0,
                                         CU_STREAM_CAPTURE_MODE_RELAXED),
          "start a conditional node's body");
    try {
      work(stream.get());
    } catch (...) {
      cu.cuStreamEndCapture(stream.get(), &body);
      throw;
    }
    check(cu.cuStreamEndCapture(stream.get(), &body), "capture a conditional node's body");
  }

  void decide(CUgraphConditionalHandle handle, Condition condition, CUstream stream) {
    const Driver &cu = driver();
    if (!module) {
      CUmodule loaded = nullptr;
      check(cu.cuModuleLoadData(&loaded, kDecide), "load the kernel that decides branches");
      module.reset(loaded);
      check(cu.cuModuleGetFunction(&function, loaded, "decide"), "find that kernel");
    }
    const std::byte *first = condition.front(), *second = condition.back();
    std::array<void *, 3> arguments = {&handle, static_cast<void *>(&first),
                                       static_cast<void *>(&second)};
    CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream};
    check(cu.cuLaunchKernelEx(&config, function, arguments.data(), nullptr), "decide a branch");
  }

  const Gpu &gpu;
  Owned<CUmodule> module{nullptr, driver().cuModuleUnload};
  CUfunction function = nullptr;
};

} // namespace

std::unique_ptr<Recorder> createRecorder(const Gpu &gpu) {
  return std::make_unique<GraphRecorder>(gpu);
}

} // namespace onnxc::cuda
