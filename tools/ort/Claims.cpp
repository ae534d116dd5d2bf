#include "tools/ort/Claims.h"

#include <algorithm>
#include <fmt/format.h>
#include <set>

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

class Search {
public:
  Search(Ort::ConstGraph graph, const CompileOptions &options)
      : nodes(graph.GetNodes()), exporter(graph), options(options) {
    for (Ort::ConstNode node : nodes) {
      if (!node.GetEpName().empty())
        refused.insert(uniqueName(node));
      else if (!node.GetSubgraphs().empty())
        refuse(node, "it has subgraphs, whose nodes are offered by themselves");
      else if (!std::ranges::all_of(present(node.GetInputs()), isNumeric) ||
               !std::ranges::all_of(present(node.GetOutputs()), isNumeric))
        refuse(node, "not all of its values are tensors of numbers");
    }
  }

  /// Each refusal moves the groups' borders, so they are tried until none comes.
  Claims run() && {
    do
      claims.groups = group();
    while (std::ranges::count_if(claims.groups, [&](const Nodes &each) { return !accept(each); }));
    return std::move(claims);
  }

private:
  void refuse(Ort::ConstNode node, std::string_view why) {
    if (refused.insert(uniqueName(node)).second)
      claims.reasons.push_back(
          fmt::format("node {:?} ({}): {}", node.GetName(), node.GetOperatorType(), why));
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
  bool accept(const Nodes &members) {
    std::set<std::string> names, known;
    for (Ort::ConstNode node : members)
      names.insert(uniqueName(node));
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

    CompileResult result = emit(exporter.write(members, inputs, outputs), Stage::Graph, options);
    if (result.succeeded)
      return accepted.insert(names).second;
    const Diagnostic &error = result.diagnostics.back();
    claims.reasons.push_back(error.message.substr(error.message.find("error: ") + 7));
    size_t before = refused.size();
    refused.insert(error.nodes.begin(), error.nodes.end());
    if (refused.size() == before)
      refused.merge(names);
    return false;
  }

  Nodes nodes;
  Exporter exporter;
  const CompileOptions &options;
  std::set<std::string> refused;
  std::set<std::set<std::string>> accepted;
  Claims claims;
};

} // namespace

Claims findClaims(Ort::ConstGraph graph, const CompileOptions &options) {
  return Search(graph, options).run();
}

} // namespace onnxc::ort
