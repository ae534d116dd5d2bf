#include "tools/onnxc/quantize/Placement.h"

#include "tools/onnxc/quantize/Numbers.h"

#include <llvm/ADT/EquivalenceClasses.h>

namespace onnxc::quantize {
namespace {

class Placer {
public:
  explicit Placer(const Document &document)
      : document(document), constants(document.findConstants()) {
    for (const std::string &output : document.outputs())
      ++uses[output];
    for (auto [index, node] : llvm::enumerate(document.nodes())) {
      int depth = 0;
      for (const std::string &input : readsOf(node)) {
        ++uses[input];
        depth = std::max(depth, depths.lookup(input));
      }
      for (const std::string &output : node.output()) {
        producers[output] = static_cast<int>(index);
        depths[output] = depth + (isConvolution(node) ? 1 : 0);
      }
      if (isNeverNegative(node))
        neverNegative.insert(node.output(0));
    }
  }

  Placement run(llvm::ArrayRef<const Layer *> layers) && {
    for (const Layer *layer : layers) {
      pairs[layer->input].readers.insert(layer->node);
      quantized.insert(layer->node);
      if (layer->isConvolution)
        featureMaps.insert(layer->input);
    }
    // From the last, so that a chain of pools and concats is followed to its start.
    for (int index = document.nodes().size(); index-- > 0;)
      extendBack(document.nodes()[index]);
    for (auto [index, node] : llvm::enumerate(document.nodes())) {
      pairShortcut(node);
      if (readsCodes(node))
        for (const std::string &input : node.input())
          if (featureMaps.contains(input))
            pairs[input].readers.insert(static_cast<int>(index));
    }
    for (auto &[name, pair] : pairs) {
      sameScale.insert(name);
      for (llvm::StringRef member : sameScale.members(name))
        pair.group.push_back(member.str());
      pair.isUnsigned =
          llvm::all_of(pair.group, [&](auto &member) { return neverNegative.contains(member); });
      const Node *producer =
          producers.contains(name) ? &document.nodes()[producers[name]] : nullptr;
      if (pair.group.size() == 2 && producer && isOneOf(*producer, {"MaxPool"}) &&
          producer->output_size() == 1 && llvm::is_contained(pair.group, producer->input(0)) &&
          pairs.at(producer->input(0)).readers.size() == 1)
        pair.pool = producer;
    }
    return std::move(pairs);
  }

private:
  static bool isConvolution(const Node &node) { return isOneOf(node, {"Conv", "ConvTranspose"}); }

  size_t variableInputs(const Node &node) const {
    return llvm::count_if(readsOf(node), [&](auto &input) { return !constants.contains(input); });
  }

  bool isResidualAdd(const Node &node) const {
    return isOneOf(node, {"Add", "Sum"}) && variableInputs(node) > 1;
  }

  bool readsCodes(const Node &node) const {
    return isResidualAdd(node) ||
           isOneOf(node, {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Concat",
                          "Resize", "Upsample"});
  }

  bool isNeverNegative(const std::string &value) const {
    auto tensor = document.initializers.find(value);
    if (tensor == document.initializers.end() || !isQuantizable(tensor->second.type))
      return neverNegative.contains(value);
    std::vector<float> values;
    appendFloats(values, tensor->second.type, tensor->second.bytes);
    return llvm::all_of(values, [](float x) { return x >= 0; });
  }

  bool isNeverNegative(const Node &node) const {
    auto holds = [&](int input) {
      return input < node.input_size() && isNeverNegative(node.input(input));
    };
    auto inputs = llvm::seq(node.input_size());
    if (isOneOf(node, {"Relu", "Sigmoid", "HardSigmoid", "Softmax", "Softplus", "Abs", "Exp"}))
      return true;
    if (isOneOf(node, {"Clip"})) {
      const onnx::AttributeProto *least = findAttribute(node, "min"),
                                 *most = findAttribute(node, "max");
      bool hasNoTop = node.input_size() < 3 || node.input(2).empty();
      return least ? least->f() >= 0 && (!most || most->f() >= 0)
                   : holds(1) && (hasNoTop || holds(2));
    }
    if (isOneOf(node, {"Max"}))
      return llvm::any_of(inputs, holds);
    if (isOneOf(node, {"Add", "Sum", "Mul", "Div", "Min", "Concat"}))
      return llvm::all_of(inputs, holds);
    if (isOneOf(node, {"Resize", "Upsample"})) {
      const onnx::AttributeProto *mode = findAttribute(node, "mode");
      return holds(0) && (!mode || mode->s() != "cubic") &&
             !findAttribute(node, "extrapolation_value");
    }
    if (isOneOf(node, {"Pad"})) {
      const onnx::AttributeProto *fill = findAttribute(node, "value");
      return holds(0) && (!fill || fill->f() >= 0) &&
             (node.input_size() < 3 || node.input(2).empty() || holds(2));
    }
    return isOneOf(node, {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool",
                          "ReduceMean", "ReduceMax", "Reshape", "Flatten", "Squeeze", "Unsqueeze",
                          "Transpose", "Slice", "Identity", "Dropout"}) &&
           holds(0);
  }

  /// With one scale on both sides, these only move codes.
  void extendBack(const Node &node) {
    if (!isOneOf(node, {"MaxPool", "Concat"}) || !featureMaps.contains(node.output(0)) ||
        std::cmp_less(variableInputs(node), node.input_size()))
      return;
    for (const std::string &input : node.input()) {
      featureMaps.insert(input);
      sameScale.unionSets(input, node.output(0));
    }
  }

  /// The convolution that the value is, but for a bias or a BatchNorm, if nothing else reads it.
  std::optional<int> convolutionBehind(const std::string &value) const {
    auto producer = producers.find(value);
    if (producer == producers.end() || uses.lookup(value) != 1)
      return std::nullopt;
    const Node &node = document.nodes()[producer->second];
    if (isConvolution(node))
      return producer->second;
    if (!isOneOf(node, {"BatchNormalization", "Add", "Mul", "Identity"}) ||
        variableInputs(node) != 1)
      return std::nullopt;
    return convolutionBehind(node.input(constants.contains(node.input(0)) ? 1 : 0));
  }

  /// An Add is the epilogue of one convolution. Where two meet, the shortcut's result is stored.
  void pairShortcut(const Node &add) {
    if (!isResidualAdd(add) || add.input_size() != 2 || !convolutionBehind(add.input(0)) ||
        !convolutionBehind(add.input(1)))
      return;
    const std::string &shortcut =
        add.input(depths.lookup(add.input(0)) < depths.lookup(add.input(1)) ? 0 : 1);
    if (std::optional<int> layer = convolutionBehind(shortcut);
        layer && quantized.contains(*layer)) {
      featureMaps.insert(shortcut);
      pairs[shortcut].shortcut = layer;
    }
  }

  const Document &document;
  llvm::StringSet<> constants, neverNegative;
  /// The paired tensors of convolutional networks, which are stored only as codes. A transformer's
  /// are not: its residual stream stays float.
  llvm::StringSet<> featureMaps;
  /// A depth counts the convolutions on the longest way from the inputs.
  llvm::StringMap<int> producers, uses, depths;
  std::set<int> quantized;
  llvm::EquivalenceClasses<llvm::StringRef> sameScale;
  Placement pairs;
};

} // namespace

Placement placePairs(const Document &document, llvm::ArrayRef<const Layer *> layers) {
  return Placer(document).run(layers);
}

} // namespace onnxc::quantize
