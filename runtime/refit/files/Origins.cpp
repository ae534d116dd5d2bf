#include "runtime/refit/files/Origins.h"

#include "runtime/refit/Digest.h"

#include <algorithm>
#include <ranges>

namespace onnxc::refit {
namespace {

using Names = std::vector<std::string>;

/// The items of a list as Python prints it, such as "['', 'model', 'model.fc', 'linear']".
Names itemsOf(const std::string &list) {
  Names items;
  bool isItem = false;
  for (auto part : std::views::split(list, '\''))
    if (std::exchange(isItem, !isItem))
      items.emplace_back(part.begin(), part.end());
  return items;
}

/// The default exporter's modules around the node, and then its function.
Names scopesOf(const Message &node) {
  return itemsOf(node.entries(NodeField::Metadata)["pkg.torch.onnx.name_scopes"]);
}

/// The parameters and buffers in its text there, such as "(args = (%x, %p_fc_weight), ...".
Names parametersOf(const Message &node) {
  std::string call = node.entries(NodeField::Metadata)["pkg.torch.onnx.fx_node"];
  Names names;
  for (auto part : std::views::split(call, '%'))
    if (std::string_view text(part.begin(), part.end());
        text.starts_with("p_") || text.starts_with("b_"))
      names.emplace_back(text.substr(0, text.find_first_of(",)] ")));
  return names;
}

/// The module whose forward made the node.
std::string layerOf(const Message &node) {
  if (Names scopes = scopesOf(node); scopes.size() >= 2)
    return scopes.end()[-2];

  // "/model/layers.0/fc/MatMul", in which a Sequential's child repeats its name: "/head/head.0".
  std::string name = node.text(NodeField::Name), layer, previous;
  if (!name.starts_with('/'))
    return {};
  name.erase(name.rfind('/'));
  for (auto range : std::views::split(name, '/')) {
    std::string part(range.begin(), range.end());
    layer += part.starts_with(previous + ".") ? part.substr(previous.size())
             : layer.empty()                  ? part
                                              : "." + part;
    previous = part;
  }
  return layer;
}

/// Two that are uniform are equal by chance.
bool isCopyTransposed(const Tensor &a, const Tensor &b) {
  size_t width = format::bytesOf(a.type), rows = a.shape[0], columns = a.shape[1];
  if (a.type != b.type || a.bytes.size() != rows * columns * width)
    return false;
  bool varies = false;
  for (size_t i = 0; i < rows * columns; ++i) {
    Bytes own = a.bytes.subspan(i * width, width);
    if (!std::ranges::equal(own,
                            b.bytes.subspan((i % columns * rows + i / columns) * width, width)))
      return false;
    varies = varies || !std::ranges::equal(own, a.bytes.first(width));
  }
  return varies;
}

/// A parameter that kept its own name has the dots of its modules.
bool hasModules(const std::string &name) { return name.find('.') != std::string::npos; }

/// How the TorchScript exporter calls what it has worked out from parameters.
bool isNumbered(const std::string &name) { return name.starts_with("onnx::"); }

/// Whether the default exporter named it after a call of such a function, as in "conv2d_3".
bool isCallOf(std::string_view name, std::initializer_list<std::string_view> functions) {
  size_t last = name.find_last_not_of("0123456789");
  if (last != std::string_view::npos && name[last] == '_')
    name = name.substr(0, last);
  return std::ranges::count(functions, name) > 0;
}

bool isCallOfLayer(std::string_view name) {
  return isCallOf(name, {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
                         "conv_transpose3d", "convolution", "linear", "addmm"});
}

class Search {
public:
  explicit Search(const Export &file) : file(file) {
    for (Bytes bytes : file.values) {
      Message value(bytes);
      std::map<std::string, std::string> metadata = value.entries(ValueField::Metadata);
      std::string name = value.text(ValueField::Name);
      if (!file.shapes.contains(name))
        continue;
      if (auto found = metadata.find("pkg.torch.onnx.original_node_name"); found != metadata.end())
        placeholders.insert(untouched[name] = found->second);
      sources[name] = itemsOf(metadata["pkg.onnxscript.optimizer.folded_from"]);
    }
  }

  std::map<std::string, Origin> run() && {
    std::vector<Message> nodes(file.nodes.begin(), file.nodes.end());
    findLayers(nodes);
    for (const Message &node : nodes)
      if (node.text(NodeField::Op) == "BatchNormalization")
        std::ranges::copy(inputsOf(node), std::inserter(readByNorms, readByNorms.end()));
    for (const Message &node : nodes) {
      findFoldedNorm(node);
      findOtherName(node);
      findDerived(node);
      findMerged(node);
    }
    return std::move(origins);
  }

private:
  static Names inputsOf(const Message &node) {
    Names inputs;
    for (Bytes input : node.all(NodeField::Inputs))
      inputs.emplace_back(textOf(input));
    return inputs;
  }

  void findLayers(const std::vector<Message> &nodes) {
    std::map<std::string, const Message *> products;
    std::map<std::string, int> counts;
    for (const Message &node : nodes) {
      Names inputs = inputsOf(node);
      // "['fc.weight']" may be only transposed, and "['fc.weight', 'mul', 'val_0']" is more.
      if (node.text(NodeField::Op) == "MatMul" && inputs.size() == 2 && !hasModules(inputs[1]) &&
          file.shapes.contains(inputs[1]) && file.shapes.at(inputs[1]).size() == 2 &&
          sources[inputs[1]].size() < 2 && products.emplace(inputs[1], &node).second)
        ++counts[layerOf(node)];
    }
    for (const auto &[name, node] : products) {
      std::string layer = layerOf(*node);
      if (counts[layer] > 1)
        continue;
      Origin &origin = origins[name] = {layer, originalOf(name)};
      if (!layer.empty() && origin.tiedTo.empty() && mayBeComputed(name, *node))
        if (std::optional<Tensor> tensor = file.read(name))
          origin.unprovedDigest = digestOf(tensor->bytes);
    }
  }

  /// Another initializer that is its transpose.
  std::string originalOf(const std::string &name) const {
    const std::vector<int64_t> &shape = file.shapes.at(name);
    for (const auto &[original, sizes] : file.shapes)
      if (std::ranges::equal(sizes, std::views::reverse(shape)) && hasModules(original))
        if (std::optional<Tensor> own = file.read(name), other = file.read(original);
            own && other && isCopyTransposed(*own, *other))
          return original;
    return {};
  }

  /// Only the default exporter says that a Linear took the parameter as it is. The other writes the
  /// same for `weight * 2` as for a weight that is twice as large.
  bool mayBeComputed(const std::string &name, const Message &product) {
    Names scopes = scopesOf(product);
    if (scopes.empty())
      return file.producer == "pytorch" || isNumbered(name);
    return !scopes.back().starts_with("linear") ||
           sources[name] != Names{layerOf(product) + ".weight"};
  }

  /// Whether something shows that no norm went into this convolution or Gemm. The TorchScript
  /// exporter, the only one before PyTorch 2, gives new names to what it folds.
  bool isAsTrained(const Message &node) const {
    std::string name = node.text(NodeField::Name), result = node.text(NodeField::Outputs);
    return readByNorms.contains(result) || isCallOfLayer(result) ||
           (name.starts_with("node_") && isCallOfLayer(name.substr(name.find('_') + 1))) ||
           name.starts_with('/') || result.starts_with('/') ||
           (file.producer == "pytorch" && file.version.starts_with("1."));
  }

  /// Any sign may be missing, since later tools drop metadata and rename values. With none either
  /// way, a checkpoint must prove the names. It cannot for an exporter that is known to fold under
  /// the same names, since that one's initializers look just like a checkpoint.
  void findFoldedNorm(const Message &node) {
    Names inputs = inputsOf(node);
    if (inputs.size() < 2)
      return;
    std::string op = node.text(NodeField::Op);
    std::string rules = node.entries(NodeField::Metadata)["pkg.onnxscript.rewriter.rule_name"];
    bool isLayer = op.starts_with("Conv") || op == "Gemm";
    bool takesNorms = isLayer && inputs.size() == 3;
    bool hasNewBias = takesNorms && hasModules(inputs[1]) &&
                      (inputs[2] == inputs[0] + "_bias" || inputs[2] == inputs[1] + "_bias");
    bool isReplaced = takesNorms && hasModules(inputs[1]) && file.shapes.contains(inputs[1]) &&
                      !untouched.empty() && !untouched.contains(inputs[1]);
    // A layer that takes a norm's place takes its result's name. That is an item of a tuple.
    std::string result = node.text(NodeField::Outputs);
    bool isInDoubt = isLayer && inputs[1].ends_with(".weight") && !untouched.contains(inputs[1]);
    bool hasNormsResult = isInDoubt && (isCallOf(result, {"getitem"}) ||
                                        result.find("/BatchNormalization") != std::string::npos);
    bool isFolded =
        rules.find("BatchNorm") != std::string::npos || hasNewBias || isReplaced || hasNormsResult;
    for (const std::string &name : inputs | std::views::drop(1)) {
      if (isFolded)
        origins[name].isFolded = true;
      else if (isInDoubt && takesNorms && file.shapes.contains(name) && !isAsTrained(node))
        if (std::optional<Tensor> tensor = file.read(name))
          origins[name].unprovedDigest =
              file.producer == "pytorch" ? kUnprovable : digestOf(tensor->bytes);
    }
  }

  /// Of the names of a tied parameter, the default exporter keeps one, and a checkpoint may keep
  /// another. An Embedding or a Linear has only one matrix, so the one that it reads is its weight.
  void findOtherName(const Message &node) {
    Names scopes = scopesOf(node), read = parametersOf(node);
    Names classes = itemsOf(node.entries(NodeField::Metadata)["pkg.torch.onnx.class_hierarchy"]);
    if (scopes.size() < 2 || classes.size() < 2 || read.empty())
      return;
    std::string own = layerOf(node) + ".weight", kind = classes.end()[-2];
    if (file.shapes.contains(own) ||
        !((kind.ends_with("Embedding") && isCallOf(scopes.back(), {"embedding"})) ||
          (kind.ends_with(".Linear") && isCallOf(scopes.back(), {"linear"}))))
      return;
    for (const std::string &name : inputsOf(node))
      if (untouched.contains(name) && untouched[name] == read.front() &&
          file.shapes.at(name).size() == 2 && !name.starts_with(layerOf(node) + "."))
        origins[name].otherNames.insert(own);
  }

  /// A parameter that is read as it is may also have gone into another initializer.
  void findDerived(const Message &node) {
    Names inputs = inputsOf(node);
    for (const std::string &name : inputs) {
      if (!file.shapes.contains(name) || !origins[name].layer.empty() ||
          !origins[name].tiedTo.empty())
        continue;
      for (const std::string &source : sources[name])
        if (untouched.contains(source))
          origins[source].foldedInto = name;
      if (!isNumbered(name))
        continue;
      // Nothing says from which, so it may be any of that module's.
      std::string layer = layerOf(node), prefix = layer.empty() ? "" : layer + ".";
      for (auto at = file.shapes.lower_bound(prefix);
           at != file.shapes.end() && at->first.starts_with(prefix); ++at)
        if (!hasModules(at->first.substr(prefix.size())) && !isNumbered(at->first) &&
            !std::ranges::count(inputs, at->first))
          origins[at->first].foldedInto = name;
    }
  }

  /// Parameters with equal values are stored once. The TorchScript exporter copies that one, and
  /// the other's node still names the parameter that is gone.
  void findMerged(const Message &node) {
    std::string from = node.text(NodeField::Inputs), to = node.text(NodeField::Outputs);
    if (file.producer == "pytorch" && node.text(NodeField::Op) == "Identity" &&
        file.shapes.contains(from) && hasModules(from) && !to.starts_with('/') &&
        (hasModules(to) || isNumbered(to)))
      origins[from].foldedInto = to;

    Names read = parametersOf(node);
    auto gone =
        std::ranges::find_if(read, [&](auto &name) { return !placeholders.contains(name); });
    for (const std::string &name : inputsOf(node))
      if (gone != read.end() && untouched.contains(name) &&
          !std::ranges::count(read, untouched[name]))
        origins[name].foldedInto = *gone;
  }

  const Export &file;
  std::map<std::string, Origin> origins;
  /// What the default exporter worked an initializer out from.
  std::map<std::string, Names> sources;
  /// The parameters that it left as they were, with their names in PyTorch's graph.
  std::map<std::string, std::string> untouched;
  std::set<std::string> placeholders, readByNorms;
};

} // namespace

std::map<std::string, Origin> findOrigins(const Export &exported) { return Search(exported).run(); }

} // namespace onnxc::refit
