#include "compiler/onnx/model/Model.h"

#include "compiler/onnx/model/Error.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MathExtras.h"

namespace onnxc::importer {

int64_t bitWidth(DataType type) {
  switch (type) {
    using enum DataType;
  case Bool:
  case Int8:
  case UInt8:
    return 8;
  case Int16:
  case UInt16:
  case Float16:
  case BFloat16:
    return 16;
  case Int32:
  case UInt32:
  case Float32:
    return 32;
  case Int64:
  case UInt64:
  case Float64:
    return 64;
  case UInt4:
  case Int4:
  case Float4E2M1:
    return 4;
  case UInt2:
  case Int2:
    return 2;
  default:
    return isCoded(type) ? 8 : 0;
  }
}

void checkByteCount(const TensorDef &tensor) {
  int64_t needed = bitWidth(tensor.type);
  if (std::ssize(tensor.shape) > kMaxRank)
    fail("tensor {:?} has rank {}, and the limit is {}", tensor.name, tensor.shape.size(),
         kMaxRank);
  for (int64_t size : tensor.shape)
    if (size < 0 || llvm::MulOverflow(needed, size, needed))
      fail("tensor {:?} has the shape {}, whose size is negative or overflows 64 bits", tensor.name,
           tensor.shape);
  needed = llvm::divideCeilSigned(needed, 8);
  if (bitWidth(tensor.type) != 0 && needed != std::ssize(tensor.bytes))
    fail("tensor {:?}, of type {}{}, needs {} bytes but has {}", tensor.name, nameOf(tensor.type),
         tensor.shape, needed, tensor.bytes.size());
}

const FunctionDef *ModelDef::functionFor(const NodeDef &node) const {
  auto found = functions.find({node.qualifiedOp(), node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

std::vector<std::string_view> readsOf(const NodeDef &node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto &[name, value] : node.attributes) {
    const auto *graph = std::get_if<std::shared_ptr<const GraphDef>>(&value);
    if (!graph)
      continue;
    std::vector<std::string_view> inner((*graph)->outputs.begin(), (*graph)->outputs.end());
    std::set<std::string_view> local;
    for (const InputDef &input : (*graph)->inputs)
      local.insert(input.name);
    for (const NodeDef &child : (*graph)->nodes) {
      llvm::append_range(inner, readsOf(child));
      local.insert(child.outputs.begin(), child.outputs.end());
    }
    llvm::copy_if(inner, std::back_inserter(names), [&](auto n) { return !local.contains(n); });
  }
  return names;
}

/// For each node, the nodes that it reads. A last entry does the same for the graph's outputs.
static std::vector<std::vector<size_t>> findProducers(const GraphDef &graph) {
  llvm::StringMap<size_t> producerOf;
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    for (const std::string &output : node.outputs)
      if (!output.empty() && !producerOf.try_emplace(output, index).second)
        fail("nodes {:?} and {:?} both define the value {:?}", graph.nodes[producerOf[output]].name,
             node.name, output);

  std::vector<std::vector<size_t>> producers(graph.nodes.size() + 1);
  for (auto [index, list] : llvm::enumerate(producers)) {
    std::vector<std::string_view> reads;
    if (index < graph.nodes.size())
      reads = readsOf(graph.nodes[index]);
    else
      reads.assign(graph.outputs.begin(), graph.outputs.end());
    for (llvm::StringRef name : reads)
      if (auto found = producerOf.find(name); found != producerOf.end())
        list.push_back(found->second);
  }
  return producers;
}

/// A depth-first walk with a stack of its own, since chains may be very long.
static std::vector<size_t> postOrder(const GraphDef &graph,
                                     const std::vector<std::vector<size_t>> &producers,
                                     const std::vector<size_t> &roots) {
  enum class State : uint8_t { New, Open, Done };
  std::vector<State> states(graph.nodes.size(), State::New);
  std::vector<size_t> order;
  std::vector<std::pair<size_t, size_t>> stack;
  auto open = [&](size_t node) {
    if (states[node] == State::Open)
      fail("the graph has a cycle: node {:?} depends on its own result, through node {:?}",
           graph.nodes[node].name, graph.nodes[stack.back().first].name);
    if (states[node] == State::New) {
      states[node] = State::Open;
      stack.emplace_back(node, 0);
    }
  };
  for (size_t root : roots) {
    open(root);
    while (!stack.empty()) {
      auto &[node, next] = stack.back();
      if (next < producers[node].size()) {
        open(producers[node][next++]);
        continue;
      }
      states[node] = State::Done;
      order.push_back(node);
      stack.pop_back();
    }
  }
  return order;
}

std::vector<const NodeDef *> orderNodes(const GraphDef &graph) {
  std::vector<std::vector<size_t>> producers = findProducers(graph);
  std::vector<size_t> needed = postOrder(graph, producers, producers.back());
  llvm::sort(needed);
  std::vector<const NodeDef *> nodes;
  for (size_t index : postOrder(graph, producers, needed))
    nodes.push_back(&graph.nodes[index]);
  return nodes;
}

} // namespace onnxc::importer
