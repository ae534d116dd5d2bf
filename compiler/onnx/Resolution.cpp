#include "compiler/onnx/Resolution.h"

namespace onnxc::importer {

Resolution Resolution::of(const NodeDef &node, const Opsets &opsets, const ModelDef &model,
                          llvm::ArrayRef<Operator> added) {
  Resolution found;
  // A function that names no version of a domain has the model's.
  for (const Opsets *imports : {&model.opsets, &opsets})
    if (auto entry = imports->find(node.domain); entry != imports->end())
      found.opset = entry->second;
  std::optional<Schema> schema = Schema::find(node.domain, node.op, found.opset);
  for (const Operator &op : added)
    if (op.name == node.qualifiedOp() &&
        (op.versions.empty() ||
         llvm::is_contained(op.versions, schema ? schema->version() : found.opset)))
      return {.added = &op, .schema = schema, .opset = found.opset};
  found.function = model.functionFor(node);
  if (found.function)
    return found;
  found.schema = schema;
  // ONNX Runtime has a version 1 of some operators that ONNX took up later.
  bool lacksOpset = found.opset == 0 && Schema::find(node.domain, node.op, kNewestOpset);
  // TensorRT finds its plugins by name alone, so exporters give them all kinds of domains.
  const OpLowering *row = findLowering(node.op.ends_with("_TRT") ? node.op : node.qualifiedOp());
  if (row && !lacksOpset && llvm::is_contained(row->versions, found.version()))
    found.row = row;
  return found;
}

static std::string printable(const std::string &text) {
  std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string Resolution::describe(const NodeDef &node) const {
  return fmt::format("{}, opset {}", printable(node.qualifiedOp()), opset);
}

static std::string whyUnsupported(const NodeDef &node, const Resolution &found) {
  const OpLowering *row = findLowering(node.qualifiedOp());
  if (found.opset == 0)
    return "; the model imports no opset of its domain";
  if (node.domain == "com.microsoft.nchwc")
    return "; its weights are laid out for the CPU that saved the model, so save it at "
           "ORT_ENABLE_EXTENDED";
  if (!row)
    return "";
  if (!found.schema)
    return "; it exists only in later opsets";
  return fmt::format("; that is its version {}, and the supported ones are {}", found.version(),
                     fmt::join(llvm::ArrayRef(row->versions), ", "));
}

namespace {

class SupportCheck {
public:
  SupportCheck(const ModelDef &model, llvm::ArrayRef<Operator> added)
      : model(model), added(added) {}

  /// Gives the number of nodes, with the model's own functions expanded.
  size_t visit(const GraphDef &graph, const Opsets &opsets, size_t depth) {
    if (depth > kMaxNesting)
      fail("functions and subgraphs are nested more than {} deep", kMaxNesting);
    if (auto found = opsets.find(""); found != opsets.end() && found->second > kNewestOpset)
      fail("the model uses opset {}, and the newest that is supported is {}", found->second,
           kNewestOpset);
    size_t nodes = 0;
    for (const NodeDef *node : orderNodes(graph)) {
      if (depth == 0)
        outermost = node;
      Resolution found = Resolution::of(*node, opsets, model, added);
      if (!found.isSupported()) {
        atFault.push_back(outermost->name);
        auto &[count, first] = missing[{printable(node->qualifiedOp()), found.opset}];
        if (count++ == 0)
          first = fmt::format("{:?}{}", node->name, whyUnsupported(*node, found));
      }
      if (found.function && !sizes.contains(found.function))
        sizes[found.function] = visit(found.function->body, found.function->opsets, depth + 1);
      nodes += 1 + (found.function ? sizes[found.function] : 0);
      for (const auto &[name, value] : node->attributes)
        if (const auto *inner = std::get_if<std::shared_ptr<const GraphDef>>(&value))
          nodes += visit(**inner, opsets, depth + 1);
      if (nodes > kMaxNodes)
        fail("the model expands to more than {} nodes", kMaxNodes);
    }
    return nodes;
  }

  void report() const {
    if (missing.empty())
      return;
    std::vector<std::string> names;
    std::string notes;
    for (const auto &[op, uses] : missing) {
      names.push_back(op.first);
      notes += fmt::format("\n  note: {} (opset {}) is used by {} {}", op.first, op.second,
                           uses.first == 1 ? "node" : fmt::format("{} nodes, first", uses.first),
                           uses.second);
    }
    notes += fmt::format("\n  note: --plugin FILE adds an operator, as a CUDA kernel or an ONNX "
                         "function; start the file with `operator: {}`, and see docs/plugins.md",
                         names.front());
    throw ImportError(fmt::format("unsupported operator{}: {}{}", names.size() == 1 ? "" : "s",
                                  fmt::join(names, ", "), notes),
                      atFault);
  }

private:
  const ModelDef &model;
  llvm::ArrayRef<Operator> added;
  const NodeDef *outermost = nullptr;
  std::vector<std::string> atFault;
  std::map<const FunctionDef *, size_t> sizes;
  /// By operator and opset: how many nodes, and the first.
  llvm::MapVector<std::pair<std::string, int>, std::pair<size_t, std::string>,
                  std::map<std::pair<std::string, int>, unsigned>>
      missing;
};

} // namespace

void checkSupport(const ModelDef &model, llvm::ArrayRef<Operator> added) {
  SupportCheck check(model, added);
  check.visit(model.graph, model.opsets, 0);
  check.report();
}

} // namespace onnxc::importer
