// Finds what f16 cannot hold, from one run in float32 that gives each tensor's largest magnitude.
#include "compiler/Spellings.h"
#include "tools/onnxc/quantize/Numbers.h"
#include "tools/onnxc/quantize/Workbench.h"

#include <cmath>

namespace onnxc::quantize {
namespace {

/// A quarter of f16's largest, for inputs that go further than the samples.
constexpr double kLargest = 65504.0 / 4;
/// Below its smallest normal number, f16 loses digits.
constexpr double kSmallest = 0x1p-14;

/// Its result holds elements of its first input, and so need not be looked at.
bool onlyMoves(const Node &node) {
  return isOneOf(node,
                 {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"});
}

/// These narrow their operands, whereas an elementwise node reads float32 as it is.
bool mayHoldProduct(const Node &node) {
  return !isOneOf(node, {node.op_type()}) || hasSubgraphs(node) ||
         isOneOf(node, {"Conv", "ConvTranspose", "DeformConv", "MatMul", "Gemm", "Einsum",
                        "Attention", "LSTM", "GRU", "RNN"});
}

/// What leads straight to a softmax. The compiler knows what to do with a mask's huge values, and
/// keeping their nodes would put all of attention in float32.
llvm::StringSet<> findMaskPaths(const Document &document) {
  llvm::StringSet<> values;
  for (const Node &node : llvm::reverse(document.nodes())) {
    if (isOneOf(node, {"Softmax"}))
      values.insert(node.input(0));
    if (llvm::StringRef(node.op_type()).ends_with("Attention"))
      values.insert_range(llvm::drop_begin(node.input(), std::min(node.input_size(), 3)));
    if (values.contains(node.output(0)) &&
        (onlyMoves(node) ||
         isOneOf(node, {"Add", "Sub", "Mul", "Div", "Where", "Max", "Min", "Cast", "Slice",
                        "Concat", "Tile", "Trilu", "ScatterND"})))
      values.insert_range(node.input());
  }
  return values;
}

/// The largest finite magnitude of each float32 tensor that is computed.
llvm::StringMap<double> measure(Document document, std::span<const std::string> files,
                                Workbench &workbench) {
  ValueTypes types = workbench.findTypes(document);
  llvm::StringSet<> skipped = document.findConstants();
  for (const Node &node : document.nodes())
    if (onlyMoves(node))
      skipped.insert(node.output(0));
  auto scalar = [&](const char *name, float value) {
    return document.addConstant(
        name, makeTensor(DataType::Float32, {}, bytesOfFloats({&value, 1}, DataType::Float32)));
  };
  std::string infinity = scalar("infinity", HUGE_VALF), zero = scalar("zero", 0);
  document.proto.mutable_graph()->clear_output();
  std::vector<std::string> probed;
  for (const auto &[name, value] : types) {
    if (value.type != DataType::Float32 || skipped.contains(name))
      continue;
    std::string size = document.add("Abs", name + "/size", {name}).name();
    std::string isFinite = document.add("Less", name + "/is_finite", {size, infinity}).name();
    size = document.add("Where", name + "/finite", {isFinite, size, zero}).name();
    document.addOutput(document.add("ReduceMax", name + "/largest", {size}).name());
    probed.push_back(name);
  }
  llvm::StringMap<double> largest;
  if (probed.empty())
    return largest;
  document.upgrade(/*for Where=*/9, types);
  std::unique_ptr<cli::Session> session = workbench.load(document, "the float32 model");
  workbench.run(
      *session, readSamples(session->inputs(), files), "looking for overflows", [&](size_t) {
        for (auto [output, name] : llvm::enumerate(probed))
          largest[name] =
              std::max(largest[name], static_cast<double>(session->download(output).at(0)));
      });
  return largest;
}

} // namespace

Overflows findOverflows(const ModelSource &model, const std::filesystem::path &output,
                        const RunOptions &run) {
  std::vector<std::string> files = listSamples(run.samples, output);
  std::string precision = plainNumberFormat(run.compiler.precision);
  if (precision == "bf16")
    return {.warnings = {"bf16 has the range of float32, so the samples are not needed"}};
  if (precision != "f16")
    throw cli::Error("--samples finds what does not fit f16, so it needs --precision f16");
  Document document(model);
  Workbench workbench(model, run);
  llvm::StringMap<double> largest = measure(document, files, workbench);
  llvm::StringSet<> masks = findMaskPaths(document), unfit;
  auto isOutOfRange = [&](const std::string &value) {
    double size = largest.lookup(value);
    return size > kLargest || (size > 0 && size < kSmallest);
  };
  for (const onnx::ValueInfoProto &input : document.proto.graph().input())
    if (isOutOfRange(input.name()) && !masks.contains(input.name()))
      unfit.insert(input.name());

  Overflows found;
  for (const Node &node : document.nodes()) {
    bool readsUnfit = llvm::any_of(readsOf(node), [&](auto &x) { return unfit.contains(x); });
    bool keeps = readsUnfit && mayHoldProduct(node);
    if (onlyMoves(node))
      largest[node.output(0)] = largest.lookup(node.input(0));
    for (const std::string &result : node.output()) {
      if (isOutOfRange(result) && (readsUnfit || mayHoldProduct(node) || !masks.contains(result))) {
        unfit.insert(result);
        keeps = true;
      }
    }
    if (keeps && !onlyMoves(node) && llvm::is_contained(workbench.computingNodes, node.name()))
      found.nodes.push_back(node.name());
    else if (hasSubgraphs(node) && found.warnings.empty())
      found.warnings.push_back(fmt::format(
          "the samples do not show the values inside branches and loops, such as {:?}; if the "
          "results are wrong, try `onnxc diagnose`",
          node.name()));
  }
  return found;
}

} // namespace onnxc::quantize
