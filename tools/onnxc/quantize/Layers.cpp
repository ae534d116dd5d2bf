#include "tools/onnxc/quantize/Layers.h"

#include "tools/onnxc/quantize/Numbers.h"

#include <cmath>

namespace onnxc::quantize {

/// An 8-bit tensor-core instruction sums 32 terms for 8 outputs, and loads 16 channels at once.
static constexpr int64_t kMinTerms = 32, kMinChannels = 16, kMinOutputs = 8;

static bool isConvolution(const Node &node) { return isOneOf(node, {"Conv", "ConvTranspose"}); }
static bool isProduct(const Node &node) { return isOneOf(node, {"MatMul", "Gemm"}); }

static bool holdsLayers(const Node &node) {
  return llvm::any_of(node.attribute(), [](const onnx::AttributeProto &attribute) {
    return llvm::any_of(attribute.g().node(), [](const Node &inner) {
      return isConvolution(inner) || isProduct(inner) || holdsLayers(inner);
    });
  });
}

static int64_t outputAxisOf(const Node &node) {
  return isOneOf(node, {"Conv"}) || intAttribute(node, "transB", 0) != 0 ? 0 : 1;
}

static const char *whyFloat(const Node &node, const Weight &weight, Format format) {
  const std::vector<int64_t> &shape = weight.shape;
  if (isConvolution(node) && format == Format::Int4)
    return "4 bits are for MatMul and Gemm";
  if (isProduct(node) && shape.size() != 2)
    return "the weights are no matrix";
  int64_t channels = shape[1 - outputAxisOf(node)], outputs = shape[outputAxisOf(node)];
  int64_t groups = intAttribute(node, "group", 1);
  if (isOneOf(node, {"ConvTranspose"})) {
    channels /= groups;
    outputs *= groups;
  }
  if (groups > 1 && channels == 1)
    return "depthwise";
  int64_t terms = std::reduce(shape.begin() + 2, shape.end(), channels, std::multiplies());
  if (channels < kMinChannels || terms < kMinTerms || outputs < kMinOutputs)
    return "too few channels to gain";
  if (!llvm::all_of(weight.read(), [](float x) { return std::isfinite(x); }))
    return "a weight is infinite or NaN";
  return nullptr;
}

namespace {

/// Squeeze-and-excitation: a few layers turn an image's means into gates for its channels.
struct Gates {
  Gates(const Document &document, const llvm::StringSet<> &constants) {
    for (const Node &node : document.nodes()) {
      auto isPooled = [&](const std::string &name) { return pooled.contains(name); };
      auto isSmall = [&](const std::string &name) {
        return isPooled(name) || constants.contains(name);
      };
      if (isOneOf(node, {"GlobalAveragePool", "GlobalMaxPool", "ReduceMean"}) ||
          (!isOneOf(node, {"Expand", "Resize", "Upsample", "Tile", "ConvTranspose"}) &&
           llvm::any_of(node.input(), isPooled) && llvm::all_of(node.input(), isSmall)))
        pooled.insert_range(node.output());
      else if (isOneOf(node, {"Mul"}) && llvm::any_of(node.input(), isPooled))
        gated.insert_range(node.output());
    }
  }

  const char *whyFloat(const Node &node, const Weight &weight) const {
    // No epilogue can quantize a gated image, and a pass of its own outlasts so little arithmetic.
    constexpr int64_t kUsesWorthAPass = 256;
    if (!isOneOf(node, {"Conv"}))
      return nullptr;
    if (pooled.contains(node.input(0)))
      return "its input is one pixel";
    int64_t uses = std::reduce(weight.shape.begin() + 2, weight.shape.end(), weight.shape[0],
                               std::multiplies());
    return gated.contains(node.input(0)) && uses < kUsesWorthAPass
               ? "too few outputs for a gated input"
               : nullptr;
  }

  llvm::StringSet<> pooled, gated;
};

} // namespace

Layers findLayers(const Document &document, const ValueTypes &types, Format format,
                  Workbench &workbench) {
  llvm::StringSet<> constants = document.findConstants(), dequantized;
  Layers layers;
  std::vector<int> candidates;
  std::vector<std::string> weightNames;
  for (auto [index, node] : llvm::enumerate(document.nodes())) {
    if (node.op_type() == "DequantizeLinear")
      dequantized.insert_range(node.output());
    if (holdsLayers(node))
      layers.others.push_back({node.name(), "inside a branch or a loop"});
    if ((!isConvolution(node) && !isProduct(node)) || constants.contains(node.output(0)))
      continue;
    if (dequantized.contains(node.input(1))) {
      layers.others.push_back({node.name(), "quantized already"});
    } else if (!constants.contains(node.input(1))) {
      if (isConvolution(node) || constants.contains(node.input(0)))
        layers.others.push_back({node.name(), "the second operand is no constant"});
    } else if (!isQuantizable(types.at(node.output(0)).type)) {
      layers.others.push_back({node.name(), "not float32, float16 or bfloat16"});
    } else {
      candidates.push_back(static_cast<int>(index));
      weightNames.push_back(node.input(1));
    }
  }

  std::map<std::string, Weight> weights = workbench.findWeights(document, weightNames);
  Gates gates(document, constants);
  for (int index : candidates) {
    const Node &node = document.nodes()[index];
    auto weight = weights.find(node.input(1));
    const char *reason = weight == weights.end() ? "the weights are computed at run time"
                                                 : whyFloat(node, weight->second, format);
    if (reason || (reason = gates.whyFloat(node, weight->second))) {
      layers.others.push_back({node.name(), reason});
      continue;
    }
    int64_t channels = weight->second.shape[1 - outputAxisOf(node)] *
                       (isOneOf(node, {"Conv"}) ? intAttribute(node, "group", 1) : 1);
    layers.quantizable.push_back({index, node.name(), node.input(0), node.input(1), weight->second,
                                  types.at(node.output(0)).type, outputAxisOf(node),
                                  isConvolution(node),
                                  intAttribute(node, "transA", 0) == 0 ? channels : 0});
  }
  return layers;
}

} // namespace onnxc::quantize
