// Models suppress or sort everything, and then slice off the best few. This follows such a result
// to all its uses, through the operators that keep the order of its rows.
#include "compiler/onnx/model/Model.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <cstring>

namespace onnxc::importer {
namespace {

using List = std::vector<int64_t>;
constexpr int64_t kAll = INT64_MAX;
/// Of the values to look at for one result. It also ends a cycle.
constexpr int kMostSteps = 256;

std::optional<List> listIn(const TensorDef &tensor) {
  constexpr size_t kMostBytes = 32 * sizeof(int64_t);
  if (tensor.type != DataType::Int64 || tensor.bytes.empty() || tensor.bytes.size() > kMostBytes)
    return std::nullopt;
  List list(tensor.bytes.size() / sizeof(int64_t));
  std::memcpy(list.data(), tensor.bytes.data(), tensor.bytes.size());
  return list;
}

std::optional<List> listIn(const NodeDef &node, std::string_view attribute) {
  auto found = node.attributes.find(attribute);
  if (found == node.attributes.end())
    return std::nullopt;
  if (const auto *list = std::get_if<List>(&found->second))
    return *list;
  if (const auto *number = std::get_if<int64_t>(&found->second))
    return List{*number};
  const auto *tensor = std::get_if<TensorDef>(&found->second);
  return tensor ? listIn(*tensor) : std::nullopt;
}

bool isOneOf(const NodeDef &node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && llvm::is_contained(ops, node.op);
}

/// A negative one may be the first too.
bool spareFirstAxis(const std::optional<List> &axes) {
  return axes && !axes->empty() && llvm::all_of(*axes, [](int64_t axis) { return axis > 0; });
}

class Uses {
public:
  /// A subgraph has the node that holds it, and the uses around that.
  Uses(const GraphDef &graph, const NodeDef *holder, const Uses *outer)
      : graph(graph), holder(holder), outer(outer) {
    for (const InputDef &input : graph.inputs)
      inputs.insert(input.name);
    for (const TensorDef &tensor : graph.initializers)
      initializers[tensor.name] = &tensor;
    for (const NodeDef &node : graph.nodes) {
      for (std::string_view name : readsOf(node))
        readers[name].push_back(&node);
      for (const std::string &name : node.outputs)
        makers[name] = &node;
    }
  }

  int64_t rowsOf(const NodeDef &node, int &steps) const {
    int64_t most = 0;
    for (const std::string &name : node.outputs)
      most = std::max(most, name.empty() ? 0 : rowsOf(name, steps));
    return most;
  }

private:
  int64_t rowsOf(const std::string &name, int &steps) const {
    if (--steps < 0)
      return kAll;
    int64_t most = 0;
    for (auto [position, output] : llvm::enumerate(graph.outputs)) {
      if (output != name)
        continue;
      if (!holder || !isOneOf(*holder, {"If"}) || position >= holder->outputs.size())
        return kAll;
      most = std::max(most, outer->rowsOf(holder->outputs[position], steps));
    }
    for (const NodeDef *reader : readers.lookup(name))
      most = std::max(most, rowsReadBy(*reader, name, steps));
    return most;
  }

  int64_t rowsReadBy(const NodeDef &node, const std::string &name, int &steps) const {
    if (llvm::none_of(node.outputs, [&](const std::string &output) {
          return readers.contains(output) || llvm::is_contained(graph.outputs, output);
        }))
      return 0;
    if (llvm::count(node.inputs, name) != 1)
      return kAll;
    auto axis = [&] { return listIn(node, "axis").value_or(List{0}); };
    if (node.inputs.front() != name)
      return isOneOf(node, {"Gather"}) && axis() == List{0} ? rowsOf(node, steps) : kAll;
    if (isOneOf(node, {"Slice"}))
      return rowsSliced(node, steps);
    bool keepsRows =
        isOneOf(node, {"Identity", "Cast"}) ||
        (isOneOf(node, {"Gather"}) && spareFirstAxis(axis())) ||
        (isOneOf(node, {"Squeeze", "Unsqueeze"}) && spareFirstAxis(operand(node, "axes", 1))) ||
        (isOneOf(node, {"Reshape"}) && operand(node, "shape", 1) == List{-1});
    return keepsRows ? rowsOf(node, steps) : kAll;
  }

  int64_t rowsSliced(const NodeDef &node, int &steps) const {
    std::optional<List> starts = operand(node, "starts", 1), ends = operand(node, "ends", 2),
                        axes = operand(node, "axes", 3, List{0}),
                        strides = operand(node, "steps", 4, List{1});
    auto isOneFrom = [](const std::optional<List> &list, int64_t least) {
      return list && list->size() == 1 && list->front() >= least;
    };
    if (!starts || !axes || starts->size() != axes->size())
      return kAll;
    if (spareFirstAxis(axes))
      return rowsOf(node, steps);
    return axes == List{0} && isOneFrom(starts, 0) && isOneFrom(ends, 0) && isOneFrom(strides, 1)
               ? ends->front()
               : kAll;
  }

  /// A list that is an attribute in old opsets, and an input in new ones.
  std::optional<List> operand(const NodeDef &node, std::string_view attribute, size_t input,
                              const std::optional<List> &ifAbsent = {}) const {
    if (node.attributes.contains(attribute))
      return listIn(node, attribute);
    return input < node.inputs.size() && !node.inputs[input].empty() ? constant(node.inputs[input])
                                                                     : ifAbsent;
  }

  std::optional<List> constant(const std::string &name, int depth = 0) const {
    constexpr int kMaxDepth = 8;
    if (inputs.contains(name) || depth > kMaxDepth)
      return std::nullopt;
    const NodeDef *node = makers.lookup(name);
    if (const TensorDef *tensor = initializers.lookup(name))
      return node ? std::nullopt : listIn(*tensor);
    if (!node)
      return outer ? outer->constant(name, depth) : std::nullopt;
    if (isOneOf(*node, {"Constant"}) && node->attributes.size() == 1)
      return listIn(*node, node->attributes.begin()->first);
    bool keepsElements =
        isOneOf(*node, {"Identity", "Reshape", "Squeeze", "Unsqueeze"}) ||
        (isOneOf(*node, {"Cast"}) && listIn(*node, "to") == List{int64_t(DataType::Int64)});
    return keepsElements && !node->inputs.empty() ? constant(node->inputs.front(), depth + 1)
                                                  : std::nullopt;
  }

  const GraphDef &graph;
  const NodeDef *holder;
  const Uses *outer;
  llvm::StringSet<> inputs;
  llvm::StringMap<const TensorDef *> initializers;
  llvm::StringMap<const NodeDef *> makers;
  llvm::StringMap<llvm::SmallVector<const NodeDef *, 2>> readers;
};

bool canStopEarly(const NodeDef &node) { return isOneOf(node, {"NonMaxSuppression", "TopK"}); }

using Subgraph = std::shared_ptr<const GraphDef>;

bool hasSuchNodes(const GraphDef &graph) {
  return llvm::any_of(graph.nodes, [](const NodeDef &node) {
    return canStopEarly(node) || llvm::any_of(node.attributes, [](const auto &attribute) {
             const auto *inner = std::get_if<Subgraph>(&attribute.second);
             return inner && hasSuchNodes(**inner);
           });
  });
}

void annotate(GraphDef &graph, const NodeDef *holder, const Uses *outer) {
  Uses uses(graph, holder, outer);
  for (NodeDef &node : graph.nodes) {
    int steps = kMostSteps;
    // Exporters write a number like INT64_MAX for "to the end", which must not enter sums.
    if (int64_t rows = canStopEarly(node) ? uses.rowsOf(node, steps) : kAll; rows < INT32_MAX)
      node.rowsUsed = rows;
    for (AttributeDef &attribute : llvm::make_second_range(node.attributes)) {
      if (auto *inner = std::get_if<Subgraph>(&attribute); inner && hasSuchNodes(**inner)) {
        auto copy = std::make_shared<GraphDef>(**inner);
        annotate(*copy, &node, &uses);
        *inner = std::move(copy);
      }
    }
  }
}

} // namespace

void findRowsUsed(GraphDef &graph) {
  if (hasSuchNodes(graph))
    annotate(graph, nullptr, nullptr);
}

} // namespace onnxc::importer
