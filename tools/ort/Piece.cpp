#include "tools/ort/Piece.h"

#include <fmt/format.h>

namespace onnxc::ort {
namespace {

constexpr size_t kMaxVariants = 8;

using Shapes = std::vector<std::span<const int64_t>>;

Shapes shapesAt(Ort::KernelContext call, const std::vector<size_t> &places) {
  Shapes shapes;
  shapes.reserve(places.size());
  for (size_t place : places)
    shapes.push_back(shapeOf(call.GetInput(place)));
  return shapes;
}

/// Calls `visit(input, axis)` for each declared dimension that the shapes contradict, with an axis
/// of -1 for a wrong rank.
template <typename Visit>
void findContradictions(const onnx::GraphProto &graph, const Shapes &shapes, Visit visit) {
  std::map<std::string_view, int64_t> named;
  for (int input = 0; input < graph.input_size(); ++input) {
    const onnx::TensorShapeProto &declared = graph.input(input).type().tensor_type().shape();
    if (declared.dim_size() != std::ssize(shapes[input])) {
      visit(input, -1);
      continue;
    }
    for (int axis = 0; axis < declared.dim_size(); ++axis) {
      const onnx::TensorShapeProto::Dimension &dimension = declared.dim(axis);
      int64_t size = shapes[input][axis];
      if (dimension.has_dim_value()
              ? dimension.dim_value() != size
              : dimension.has_dim_param() &&
                    named.try_emplace(dimension.dim_param(), size).first->second != size)
        visit(input, axis);
    }
  }
}

onnx::TensorShapeProto &shapeOfInput(onnx::GraphProto &graph, int input) {
  return *graph.mutable_input(input)->mutable_type()->mutable_tensor_type()->mutable_shape();
}

void widen(onnx::GraphProto &graph, const Shapes &shapes) {
  std::vector<std::pair<int, int>> wrong;
  findContradictions(graph, shapes, [&](int input, int axis) { wrong.emplace_back(input, axis); });
  for (auto [input, axis] : wrong) {
    onnx::TensorShapeProto &shape = shapeOfInput(graph, input);
    if (axis >= 0) {
      shape.mutable_dim(axis)->Clear();
      continue;
    }
    shape.Clear();
    while (shape.dim_size() < std::ssize(shapes[input]))
      shape.add_dim();
  }
}

void fix(onnx::GraphProto &graph, const Shapes &shapes) {
  for (int input = 0; input < graph.input_size(); ++input)
    for (int axis = 0; axis < std::ssize(shapes[input]); ++axis)
      shapeOfInput(graph, input).mutable_dim(axis)->set_dim_value(shapes[input][axis]);
}

onnx::GraphProto inputsOf(const Source &source) {
  onnx::GraphProto graph;
  *graph.mutable_input() = source.model.graph().input();
  return graph;
}

} // namespace

Piece::Piece(Compiled compiled, Ports names, const Options &options, bool isInSubgraph)
    : source(std::move(compiled.source)), bound(std::move(compiled.bound)), ports(std::move(names)),
      options(options), isInSubgraph(isInSubgraph) {
  onnx::GraphProto declared = source ? inputsOf(*source) : onnx::GraphProto();
  for (const onnx::ValueInfoProto &input : declared.input()) {
    places.push_back(std::ranges::find(ports.inputs, input.name()) - ports.inputs.begin());
    if (places.back() == ports.inputs.size())
      throw std::runtime_error(fmt::format("the node has no input {:?}", input.name()));
  }
  try {
    variants.push_back(
        {declared, std::make_shared<Program>(compiled.binary.path, options.gpu, ports)});
  } catch (const std::runtime_error &error) {
    if (!options.writesContext)
      throw;
    obstacle = error.what();
  }
}

Piece::Variant Piece::compileFor(Source changed, Ort::KernelContext call) {
  Shapes shapes = shapesAt(call, places);
  widen(*changed.model.mutable_graph(), shapes);
  log(call.GetLogger(), fmt::format("the shapes that reach {:?} are not those that the model "
                                    "declares, so onnxc compiles it again",
                                    ports.outputs.front()));
  CompileResult result;
  std::optional<File> binary = changed.compile(options, result);
  if (binary) {
    source = changed;
  } else {
    // Some operators need sizes that are fixed.
    fix(*changed.model.mutable_graph(), shapes);
    binary = changed.compile(options, result);
  }
  if (!binary)
    throw std::runtime_error(textOf(result.diagnostics.back()));
  return {inputsOf(changed), std::make_shared<Program>(binary->path, options.gpu, ports)};
}

std::shared_ptr<Program> Piece::programFor(Ort::KernelContext call) {
  std::scoped_lock lock(mutex);
  if (variants.empty())
    throw std::runtime_error(obstacle);
  if (!source)
    return variants.front().program;
  Shapes shapes = shapesAt(call, places);
  for (const Variant &variant : variants) {
    bool fits = true;
    findContradictions(variant.declared, shapes, [&](int, int) { fits = false; });
    if (fits)
      return variant.program;
  }
  variants.push_back(compileFor(*source, call));
  if (variants.size() > kMaxVariants)
    variants.pop_front();
  return variants.back().program;
}

void Piece::run(Ort::KernelContext call) {
  std::shared_ptr<Stream> stream;
  if (options.gpu >= 0) {
    auto *handle = static_cast<CUstream>(call.GetGPUComputeStream());
    stream = Stream::of(cuda::Gpu::get(options.gpu), handle ? handle : CU_STREAM_LEGACY);
  }
  checkBoundInputs(bound, ports, call, stream.get());
  programFor(call)->run(call, stream.get());
  if (stream && (isInSubgraph || !stream->isExposed))
    stream->finish();
}

} // namespace onnxc::ort
