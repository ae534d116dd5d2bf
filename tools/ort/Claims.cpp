#include "tools/ort/Claims.h"

#include <algorithm>
#include <fmt/format.h>

namespace onnxc::ort {
namespace {

bool isNumeric(Ort::ConstValueInfo value) {
  return value.TypeInfo() && value.TypeInfo().GetONNXType() == ONNX_TYPE_TENSOR &&
         value.TypeInfo().GetTensorTypeAndShapeInfo().GetElementType() !=
             ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

/// Without the optional ones that are left out.
Values present(Values values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return !value; });
  return values;
}

bool isReadBySubgraph(Ort::ConstValueInfo value) {
  return std::ranges::any_of(value.GetConsumers(), [](const auto &use) { return use.index < 0; });
}

class Search {
public:
  Search(Ort::ConstGraph graph, const Options &options)
      : nodes(graph.GetNodes()), exporter(graph), options(options) {
    for (Ort::ConstNode node : nodes) {
      if (!node.GetEpName().empty())
        refused.insert(uniqueName(node));
      else if (!node.GetSubgraphs().empty())
        refuse(node, "it has subgraphs, whose nodes are offered by themselves");
      else if (!std::ranges::all_of(present(node.GetInputs()), isNumeric) ||
               !std::ranges::all_of(present(node.GetOutputs()), isNumeric))
        refuse(node, "not all of its values are tensors of numbers");
      else if (options.writesContext &&
               std::ranges::any_of(present(node.GetOutputs()), isReadBySubgraph))
        refuse(node, "a subgraph reads it, and an EPContext model would lose that value's type");
    }
  }

  /// Each refusal moves the groups' borders, so they are tried until none comes. A compile takes
  /// far longer than an import, and so starts only once every group imports.
  Claims run() && {
    std::vector<Nodes> groups;
    do
      groups = group();
    while (std::ranges::count_if(groups, [&](const Nodes &each) { return !imports(each); }) ||
           !std::ranges::all_of(groups, [&](const Nodes &each) { return compiles(each); }));
    for (const Nodes &members : groups)
      claims.groups.push_back(std::move(accepted.at(namesOf(members))));
    return std::move(claims);
  }

private:
  void explain(std::string_view why) {
    claims.messages.push_back(fmt::format("onnxc leaves to ONNX Runtime: {}", why));
  }

  void refuse(Ort::ConstNode node, std::string_view why) {
    if (refused.insert(uniqueName(node)).second)
      explain(fmt::format("node {:?} ({}): {}", node.GetName(), node.GetOperatorType(), why));
  }

  /// The nodes that the error is about, or else all.
  void refuse(const Nodes &members, const Diagnostic &error) {
    explain(textOf(error));
    size_t before = refused.size();
    std::set<std::string> names = namesOf(members);
    for (const std::string &name : error.nodes)
      if (names.contains(name))
        refused.insert(name);
    if (refused.size() == before)
      refused.merge(names);
  }

  /// By the most refused nodes on any path from the inputs.
  std::vector<Nodes> group() const {
    std::map<std::string, size_t> levels;
    std::map<size_t, Nodes> groups;
    for (Ort::ConstNode node : nodes) {
      size_t level = 0;
      for (const Values &inputs : {present(node.GetInputs()), node.GetImplicitInputs()})
        for (Ort::ConstValueInfo input : inputs)
          level = std::max(level, levels[input.GetName()]);
      bool isRefused = refused.contains(uniqueName(node));
      for (Ort::ConstValueInfo output : present(node.GetOutputs()))
        levels[output.GetName()] = level + isRefused;
      if (!isRefused)
        groups[level].push_back(node);
    }
    std::vector<Nodes> list;
    for (auto &[level, members] : groups)
      list.push_back(std::move(members));
    return list;
  }

  /// Otherwise at least one of its nodes is refused.
  bool imports(const Nodes &members) {
    std::set<std::string> names = namesOf(members), known;
    if (accepted.contains(names))
      return true;

    auto isOutside = [&](const Ort::ValueInfoConsumerProducerInfo &use) {
      return !names.contains(uniqueName(use.node));
    };
    Values inputs, outputs;
    for (Ort::ConstNode node : members) {
      for (Ort::ConstValueInfo input : present(node.GetInputs())) {
        if (input.IsConstantInitializer() || !known.insert(input.GetName()).second)
          continue;
        if (!input.TypeInfo().GetTensorTypeAndShapeInfo().HasShape()) {
          refuse(node, fmt::format("the rank of its input {:?} is unknown", input.GetName()));
          return false;
        }
        inputs.push_back(input);
      }
      for (Ort::ConstValueInfo output : present(node.GetOutputs())) {
        known.insert(output.GetName());
        if (output.IsGraphOutput() || std::ranges::any_of(output.GetConsumers(), isOutside))
          outputs.push_back(output);
      }
    }

    Source source = exporter.write(members, inputs, outputs);
    CompileResult result = source.import(options);
    if (result.succeeded)
      accepted[names] = {members, std::move(source)};
    else
      refuse(members, result.diagnostics.back());
    return result.succeeded;
  }

  /// Likewise, for a group that imports.
  bool compiles(const Nodes &members) {
    Group &known = accepted.at(namesOf(members));
    if (known.binary.folder)
      return true;
    CompileResult result;
    std::optional<File> binary = known.source.compile(options, result);
    if (!binary) {
      refuse(members, result.diagnostics.back());
      return false;
    }
    known.binary = std::move(*binary);
    std::ranges::transform(result.diagnostics, std::back_inserter(claims.messages), textOf);
    return true;
  }

  Nodes nodes;
  Exporter exporter;
  const Options &options;
  std::set<std::string> refused;
  std::map<std::set<std::string>, Group> accepted;
  Claims claims;
};

} // namespace

std::set<std::string> namesOf(const Nodes &nodes) {
  std::set<std::string> names;
  for (Ort::ConstNode node : nodes)
    names.insert(uniqueName(node));
  return names;
}

Claims findClaims(Ort::ConstGraph graph, const Options &options) {
  return Search(graph, options).run();
}

} // namespace onnxc::ort
