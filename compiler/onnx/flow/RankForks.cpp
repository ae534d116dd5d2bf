#include "compiler/onnx/flow/RankForks.h"

#include "compiler/onnx/model/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/SaveAndRestore.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace onnxc::importer {

/// Each level doubles the code. Deeper choices get only their usual rank.
static constexpr size_t kMaxDepth = 4;
/// Of nodes within forks, for the whole model.
static constexpr size_t kMaxImports = 40'000;
/// A region grows by one node at a time up to here, lest it run into the next fork. Then it
/// doubles.
static constexpr size_t kShortRegion = 12;

void RankForks::importNodes(const Graph &graph, ArrayRef<const NodeDef *> nodes,
                            ArrayRef<std::string> outputs) {
  llvm::SaveAndRestore outer(outerVariables, nodeVariables);
  run(graph, {nodes.begin(), nodes.end()}, {outputs.begin(), outputs.end()}, !graph.isMain);
}

std::optional<RankChoice> RankForks::attempt(const Graph &graph, const NodeDef &node) {
  if (depth > 0 && ++numImports > kMaxImports)
    throw TooMany();
  llvm::SaveAndRestore start(nodeVariables, flow.numVariables());
  try {
    graph.import(node);
    return std::nullopt;
  } catch (const RankChoice &choice) {
    return choice;
  }
}

void RankForks::importAsUsual(const Graph &graph, const NodeDef &node) {
  llvm::SaveAndRestore usual(flow.forksOnRanks, false);
  graph.import(node);
}

void RankForks::run(const Graph &graph, Nodes todo, const Names &wanted, bool needsRanks) {
  while (!todo.empty()) {
    if (std::optional<RankChoice> choice = attempt(graph, *todo.front())) {
      if (depth < kMaxDepth) {
        if (fork(graph, *choice, todo, wanted, needsRanks))
          continue;
        // The graph's own result has several ranks, so it is for the node that holds it to fork.
        if (flow.precedes(choice->condition, outerVariables))
          throw RankChoice(*choice);
      }
      importAsUsual(graph, *todo.front());
    }
    todo.pop_front();
  }
}

bool RankForks::fork(const Graph &graph, const RankChoice &choice, Nodes &todo, const Names &wanted,
                     bool needsRanks) {
  Nodes region;
  Names made;
  auto isMade = [&](StringRef name) { return !name.empty() && made.contains(name); };
  for (size_t length = 2;; length += length < kShortRegion ? 1 : length) {
    for (; !todo.empty() && region.size() < length; todo.pop_front()) {
      const NodeDef &node = *todo.front();
      // What does not follow from the choice goes before the branch.
      if (!region.empty() && llvm::none_of(readsOf(node), isMade) && !attempt(graph, node))
        continue;
      region.push_back(&node);
      made.insert(node.outputs.begin(), node.outputs.end());
    }
    Names live;
    llvm::copy_if(wanted, std::inserter(live, live.end()), isMade);
    bool isLast = true;
    for (const NodeDef *node : todo) {
      for (StringRef name : readsOf(*node)) {
        if (isMade(name)) {
          live.emplace(name);
          isLast = false;
        }
      }
    }
    Outcome outcome = branch(graph, choice, region, live, isLast, needsRanks);
    if (outcome == Outcome::Joined)
      return true;
    if (outcome == Outcome::OneSided || isLast) {
      todo.insert(todo.begin(), region.begin(), region.end());
      return outcome == Outcome::OneSided;
    }
  }
}

static bool haveOneRank(const Form &a, const Form &b) {
  return a.rank == b.rank && a.shape.size() == b.shape.size() &&
         (a.isList() || a.rank == Form::Rank::Known);
}

/// Later nodes may rely on a size that is fixed.
static bool keepFixedSizes(const Form &a, const Form &b) {
  return llvm::equal(a.shape, b.shape, [](const auto &x, const auto &y) {
    return !x || !y || !x->constant() || !y->constant() || x == y;
  });
}

RankForks::Outcome RankForks::branch(const Graph &graph, const RankChoice &choice,
                                     const Nodes &region, const Names &live, bool isLast,
                                     bool needsRanks) {
  // The usual side comes second, so that its error is the one to show if neither is valid.
  std::array sides = {choice.isUsual ? !choice.condition : choice.condition,
                      choice.isUsual ? choice.condition : !choice.condition};
  std::array<llvm::SmallVector<Form>, 2> forms;
  size_t side = 0;
  bool losesElements = false;
  auto importSide = [&](size_t number) {
    side = number;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    auto forget = llvm::make_scope_exit([&] {
      for (const NodeDef *node : region)
        for (const std::string &name : node->outputs)
          graph.values.erase(name);
    });
    run(graph, region, live, /*needsRanks=*/false);
    Tensors results;
    for (const std::string &name : live) {
      Tensor value = graph.values.lookup(name);
      if (!value)
        fail("no node gives the value {:?}", name);
      losesElements |= folder.follows(value);
      forms[side].push_back(flow.formOf(results.emplace_back(graph.finish(name, value))));
    }
    graph.locate(*region.front());
    return results;
  };
  auto joins = [&] {
    bool agree = llvm::equal(forms[0], forms[1], haveOneRank);
    return isLast ? agree || !needsRanks
                  : agree && !losesElements && llvm::equal(forms[0], forms[1], keepFixedSizes);
  };

  graph.locate(*region.front());
  try {
    std::optional<Tensors> merged = flow.tryBranch(
        sides[0], [&] { return importSide(0); }, [&] { return importSide(1); }, joins);
    if (!merged)
      return Outcome::Apart;
    for (auto [name, value] : llvm::zip_equal(live, *merged))
      graph.values[name] = value;
    return Outcome::Joined;
  } catch (const std::runtime_error &error) {
    graph.locate(*region.front());
    b.require(sides[1 - side], [&] {
      return fmt::format("it needs {}, since another rank leads to an error: {}", sides[1 - side],
                         StringRef(error.what()).split('\n').first.str());
    });
    return Outcome::OneSided;
  }
}

} // namespace onnxc::importer
