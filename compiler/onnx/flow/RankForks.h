// Where a result's rank depends on sizes, imports the nodes that follow from it once for each rank,
// as the sides of a branch. The branch ends as soon as the ranks agree again. A side that is no
// valid model is ruled out by a requirement, and then there is no branch.
#pragma once

#include "compiler/onnx/flow/FlowBuilder.h"

#include <deque>
#include <set>

namespace onnxc::importer {

class RankForks {
public:
  /// What the nodes of one graph are imported with.
  struct Graph {
    llvm::function_ref<void(const NodeDef &)> import;
    /// Makes the node the one that messages name.
    llvm::function_ref<void(const NodeDef &)> locate;
    /// The last step for a value that leaves a branch.
    llvm::function_ref<Tensor(const std::string &name, Tensor)> finish;
    llvm::StringMap<Tensor> &values;
    /// Only the main graph's outputs may have several ranks.
    bool isMain;
  };
  /// Thrown when the forks have multiplied too far.
  struct TooMany {};

  RankForks(graph::Builder &builder, Folder &folder, FlowBuilder &flow)
      : b(builder), folder(folder), flow(flow) {}

  void importNodes(const Graph &graph, llvm::ArrayRef<const NodeDef *> nodes,
                   llvm::ArrayRef<std::string> outputs);
  bool hasForked() const { return numImports > 0; }

private:
  using Nodes = std::deque<const NodeDef *>;
  using Names = std::set<std::string, std::less<>>;
  enum class Outcome : uint8_t { Joined, Apart, OneSided };

  void run(const Graph &graph, Nodes todo, const Names &wanted, bool needsRanks);
  std::optional<RankChoice> attempt(const Graph &graph, const NodeDef &node);
  void importAsUsual(const Graph &graph, const NodeDef &node);
  /// Takes the nodes that it imports from `todo`. False if the ranks never agree, but must.
  bool fork(const Graph &graph, const RankChoice &choice, Nodes &todo, const Names &wanted,
            bool needsRanks);
  Outcome branch(const Graph &graph, const RankChoice &choice, const Nodes &region,
                 const Names &live, bool isLast, bool needsRanks);

  graph::Builder &b;
  Folder &folder;
  FlowBuilder &flow;
  size_t depth = 0, numImports = 0;
  /// How many variables the flow had when the node that holds the current graph began.
  size_t outerVariables = 0, nodeVariables = 0;
};

} // namespace onnxc::importer
