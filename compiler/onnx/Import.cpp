// Walks the model's nodes in order, and lowers or expands each.
#include "compiler/onnx/Import.h"

#include "compiler/onnx/Codes.h"
#include "compiler/onnx/DefinitionChecks.h"
#include "compiler/onnx/NameHints.h"
#include "compiler/onnx/NamedWeights.h"
#include "compiler/onnx/Resolution.h"
#include "compiler/onnx/State.h"
#include "compiler/onnx/Types.h"
#include "compiler/onnx/flow/RankForks.h"
#include "compiler/onnx/ops/Recurrent.h"
#include "compiler/onnx/plugins/Lowering.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace onnxc::importer {
namespace {

/// The names that a graph's nodes can see.
struct Scope {
  const Opsets *opsets;
  /// Of the call whose function's body this is, or lies in.
  const Attributes *callAttributes = nullptr;
  /// Only a subgraph has one.
  Scope *parent = nullptr;
  /// A function's input that its call left out is null.
  llvm::StringMap<Tensor> values;
  /// Each becomes a constant when it is first read.
  llvm::StringMap<const TensorDef *> initializers;
};

/// One side of a merged decoder. The condition stays an input, but the nodes read this value.
struct Side {
  const InputDef *condition = nullptr;
  bool holds = false;
  /// Of the other side, if that has been imported.
  std::shared_ptr<graph::WeightLedger> ledger;
};

class Importer {
public:
  Importer(const ModelDef &model, ArrayRef<Operator> added, func::FuncOp function,
           const Signature &signature, Type io, EqualDimensions &equal)
      : model(model), added(added), function(function), signature(signature), io(io),
        facts(graph::analyzerFor(function)), ops(OpBuilder::atBlockEnd(&function.front())),
        location(ops.getUnknownLoc()), b(ops, location, facts), folder(b),
        flow(function, b, facts, folder), checks(b, folder, flow), forks(b, folder, flow),
        hints(signature.namesakes, function, b, equal) {}

  /// Without a flow, it completes the function and gives no parts.
  ImportedModel run(const NamedWeights &named, const Side &side, bool forksOnRanks);
  bool hasForked() const { return forks.hasForked(); }

private:
  Tensor lookUp(Scope &scope, const std::string &name);
  Tensors importGraph(const GraphDef &graph, Scope &scope, ArrayRef<std::string> wanted);
  void importNode(const NodeDef &def, Scope &scope);
  Tensors lower(const NodeDef &def, const Resolution &found, Scope &scope);
  Tensors call(const FunctionDef &callee, const NodeDef &def, ArrayRef<Tensor> inputs);
  void attribute(Value value);
  Tensor receive(const InputDef &input, Tensor argument, Flow::Port &port);
  Tensor deliver(Tensor output, Flow::Port &port);
  void narrowPorts(Flow &whole, Tensors &outputs);
  Tensor narrowEarly(const std::string &name, Tensor value);

  const ModelDef &model;
  ArrayRef<Operator> added;
  func::FuncOp function;
  const Signature &signature;
  /// Null unless `--io` is given.
  Type io;
  sym::Analyzer facts;
  OpBuilder ops;
  /// Of the main graph's node that is being imported.
  Location location;
  Builder b;
  Folder folder;
  FlowBuilder flow;
  Checks checks;
  RankForks forks;
  NameHints hints;
  const NamedWeights *weights = nullptr;
  size_t depth = 0;
  size_t nodeCount = 0;
  /// For an op, the later nodes that only passed its result on.
  llvm::MapVector<Operation *, SmallVector<Location>> passedOn;
};

} // namespace

Tensor Importer::lookUp(Scope &scope, const std::string &name) {
  if (name.empty())
    return {};
  for (Scope *at = &scope; at; at = at->parent) {
    if (auto found = at->values.find(name); found != at->values.end())
      return found->second;
    if (const TensorDef *tensor = at->initializers.lookup(name))
      return at->values[name] = constantOf(*tensor, b, flow, weights->constantOf(*tensor));
  }
  fail("no input, initializer or node defines the value {:?}", name);
}

/// The node with its references to the call's attributes replaced. One that the call lacks goes.
static NodeDef bindAttributes(NodeDef node, const Attributes &given) {
  for (auto entry = node.attributes.begin(); entry != node.attributes.end();) {
    const auto *reference = std::get_if<AttributeReference>(&entry->second);
    if (reference && !given.contains(reference->name)) {
      entry = node.attributes.erase(entry);
      continue;
    }
    if (reference)
      entry->second = given.at(reference->name);
    ++entry;
  }
  return node;
}

Tensors Importer::importGraph(const GraphDef &graph, Scope &scope, ArrayRef<std::string> wanted) {
  llvm::SaveAndRestore nested(depth, depth + 1);
  if (depth > kMaxNesting)
    fail("functions and subgraphs are nested more than {} deep", kMaxNesting);
  for (const TensorDef &tensor : graph.initializers)
    scope.initializers.try_emplace(tensor.name, &tensor);
  bool isMain = depth == 1;
  auto locate = [&](const NodeDef &node) {
    if (!isMain)
      return;
    location = NameLoc::get(ops.getStringAttr(node.name));
    b.setLocation(location);
    flow.node = node.name;
  };
  auto import = [&](const NodeDef &node) {
    locate(node);
    importNode(scope.callAttributes ? bindAttributes(node, *scope.callAttributes) : node, scope);
    hints.observe();
  };
  auto finish = [&](const std::string &name, Tensor value) {
    return isMain ? narrowEarly(name, value) : value;
  };
  forks.importNodes({import, locate, finish, scope.values, isMain}, orderNodes(graph), wanted);
  Tensors outputs;
  for (const std::string &name : wanted)
    outputs.push_back(lookUp(scope, name));
  return outputs;
}

void Importer::importNode(const NodeDef &def, Scope &scope) {
  if (++nodeCount > kMaxNodes)
    fail("the model expands to more than {} nodes", kMaxNodes);
  Resolution found = Resolution::of(def, *scope.opsets, model, added);
  llvm::SaveAndRestore inner(checks.innerNode,
                             depth > 1 && !checks.isInDefinition ? def.name : checks.innerNode);
  Tensors outputs;
  try {
    outputs = lower(def, found, scope);
    for (auto [name, value] : llvm::zip(def.outputs, outputs)) {
      if (name.empty() || !value)
        continue;
      if (value.rank() > kMaxRank)
        fail("its result has rank {}, and the limit is {}", value.rank(), kMaxRank);
      attribute(value);
      // The node has required by now that its sizes are not negative.
      if (Operation *op = Value(value).getDefiningOp(); op && op->use_empty())
        b.nameSizes(value);
      if (!scope.values
               .try_emplace(name, isCoded(flow.typeOf(value)) ? value : folder.simplify(value))
               .second)
        fail("its output {:?} has the name of an input", name);
    }
  } catch (const std::runtime_error &error) {
    // Inner nodes are named only where the trouble lies, lest deep nesting bury the cause.
    if (depth > 1 && StringRef(error.what()).contains("\n  note: that is in the inner node"))
      throw;
    if (depth > 1)
      fail("{}\n  note: that is in the inner node {:?} ({})", error.what(), def.name,
           found.describe(def));
    throw ImportError(
        fmt::format("node {:?} ({}): {}", def.name, found.describe(def), error.what()), {def.name});
  }
}

static InputDef describeInput(Tensor input) {
  if (!input)
    return {};
  InputDef def{.type = toDataType(input.elementType())};
  def.shape.emplace();
  for (const Expr &size : input.shape()) {
    def.shape->emplace_back();
    if (std::optional<int64_t> value = size.constant())
      def.shape->back() = *value;
  }
  return def;
}

Tensors Importer::lower(const NodeDef &def, const Resolution &found, Scope &scope) {
  if (!found.isSupported())
    fail("the operator is not supported");
  Tensors inputs;
  SmallVector<DataType> types;
  for (const std::string &name : def.inputs) {
    inputs.push_back(lookUp(scope, name));
    types.push_back(inputs.back() ? flow.typeOf(inputs.back()) : DataType::Undefined);
  }
  if (found.function)
    return call(*found.function, def, inputs);
  bool hasList =
      llvm::any_of(inputs, [&](Tensor input) { return input && flow.formOf(input).isList(); });
  bool takesLists = found.row && found.row->takesLists;
  if (hasList && !takesLists)
    fail("an input is a sequence or an optional, but must be a tensor");
  if (found.schema && !takesLists)
    found.schema->check(types, def.outputs.size());
  if (!found.row && !found.added) {
    checkInputsOfDefinition(def, inputs, checks);
    llvm::SaveAndRestore expanding(checks.isInDefinition, true);
    return call(found.schema->expand(def, llvm::map_to_vector(inputs, describeInput)), def, inputs);
  }

  auto inlineSubgraph = [&](const GraphDef &graph, ArrayRef<Tensor> arguments) {
    Scope inner{scope.opsets, scope.callAttributes, &scope};
    for (auto [input, argument] : llvm::zip_equal(graph.inputs, arguments))
      inner.values[input.name] = argument;
    // The subgraphs of an operator's definition do not outlast it.
    if (!checks.isInDefinition)
      hints.enter(graph);
    auto leave = llvm::make_scope_exit([&] {
      if (!checks.isInDefinition)
        hints.leave();
    });
    Tensors outputs = importGraph(graph, inner, graph.outputs);
    if (!llvm::all_of(outputs, [](Tensor output) { return static_cast<bool>(output); }))
      fail("an output of its subgraph is missing");
    return outputs;
  };
  auto callOther = [&](const FunctionDef &other, ArrayRef<Tensor> arguments) {
    llvm::SaveAndRestore expanding(checks.isInDefinition, true);
    return call(other, other.body.nodes.front(), arguments);
  };
  Node node(def, found.version(), inputs, b, folder, flow, checks, inlineSubgraph, callOther);
  OperatorCall outside(node);
  node.setOutput(0, found.added ? found.added->lower(outside, b) : found.row->lower(node, b));
  Tensors outputs = node.finish(found.schema);
  // Operators that only move elements do so with the codes.
  for (auto [index, output] : llvm::enumerate(outputs))
    if (output && !hasList && !types.empty() && isCoded(types[0]) && found.schema &&
        found.schema->keepsType(index))
      output = flow.retype(output, types[0]);
  return outputs;
}

Tensors Importer::call(const FunctionDef &callee, const NodeDef &def, ArrayRef<Tensor> inputs) {
  const GraphDef &body = callee.body;
  if (inputs.size() > body.inputs.size() || def.outputs.size() > body.outputs.size())
    fail("it has {} inputs and {} outputs, but its function has only {} and {}", inputs.size(),
         def.outputs.size(), body.inputs.size(), body.outputs.size());
  Attributes attributes = def.attributes;
  attributes.insert(callee.defaults.begin(), callee.defaults.end());
  Scope scope{&callee.opsets, &attributes};
  for (auto [index, input] : llvm::enumerate(body.inputs))
    scope.values[input.name] = index < inputs.size() ? inputs[index] : Tensor();
  // A body need not define the optional outputs that this call leaves out.
  std::vector<std::string> wanted;
  for (auto [formal, actual] : llvm::zip(body.outputs, def.outputs))
    wanted.push_back(actual.empty() ? "" : formal);
  return importGraph(body, scope, wanted);
}

/// Keeps the name of a node that made no op of its own, such as an Identity.
void Importer::attribute(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && op->getLoc() != location && !isa<graph::ConstantOp>(op))
    passedOn[op].push_back(location);
}

Tensor Importer::receive(const InputDef &input, Tensor argument, Flow::Port &port) {
  port = {input.name, input.type, Shape(argument.shape()), input.isSequence, input.isOptional};
  if (input.isSequence || input.isOptional) {
    if (bitWidth(input.type) < 8)
      fail("input {:?} is a sequence or optional of {}, which is not supported", input.name,
           nameOf(input.type));
    flow.declare(argument, Form::of(input));
    return argument;
  }
  if (bitWidth(input.type) < 8)
    argument = unpack(flow.reinterpret(argument, packedLength(input.type, port.shape)), input.type,
                      port.shape);
  return flow.retype(argument, input.type);
}

Tensor Importer::deliver(Tensor output, Flow::Port &port) {
  if (!output)
    fail("the output {:?} has no value", port.name);
  Form form = flow.formOf(output);
  port = {port.name, form.type, {}, form.isSequence, form.isOptional};
  if (bitWidth(form.type) >= 8)
    return output;
  if (form.isList() || form.rank != Form::Rank::Known)
    fail("the output {:?} of type {} must be a tensor of one rank", port.name, nameOf(form.type));
  return flow.reinterpret(pack(output, form.type), output.shape());
}

/// An output of several ranks cannot be narrowed after its branch.
Tensor Importer::narrowEarly(const std::string &name, Tensor value) {
  Form form = flow.formOf(value);
  if (!io || form.type != DataType::Float32 || form.isList() || form.rank != Form::Rank::Known ||
      llvm::any_of(model.graph.nodes,
                   [&](const NodeDef &node) { return llvm::is_contained(readsOf(node), name); }))
    return value;
  return b.convert(value, io);
}

/// Segments pass float32 among themselves, so `--io` applies only here.
void Importer::narrowPorts(Flow &whole, Tensors &outputs) {
  auto narrows = [&](Flow::Port &port) {
    bool isFloat = port.type == DataType::Float32 && !port.isSequence && !port.isOptional;
    port.type = isFloat ? toDataType(io) : port.type;
    return isFloat;
  };
  for (auto [port, output] : llvm::zip(whole.outputs, outputs)) {
    if (!narrows(port))
      continue;
    if (flow.formOf(output).rank != Form::Rank::Known)
      fail("--io cannot narrow the output {:?}, whose rank varies", port.name);
    output = b.convert(output, io);
  }
  for (auto [port, argument] : llvm::zip(whole.inputs, function.getArguments())) {
    if (!narrows(port))
      continue;
    argument.setType(graph::TensorType::get(port.shape, io));
    ops.setInsertionPointToStart(&function.front());
    flow.replace(argument, b.convert(b.tensor(argument), ops.getF32Type()));
  }
}

ImportedModel Importer::run(const NamedWeights &named, const Side &side, bool forksOnRanks) {
  flow.forksOnRanks = forksOnRanks;
  weights = &named;
  Scope scope{&model.opsets};
  Flow whole;
  for (auto [index, input] : llvm::enumerate(signature.inputs))
    scope.values[input->name] =
        receive(*input, b.tensor(function.getArgument(index)), whole.inputs.emplace_back());
  if (side.condition) {
    Tensor &condition = scope.values[side.condition->name];
    condition = b.constant(graph::Constant::ofInts(
        condition.elementType(), *condition.type().getStaticShape(), int64_t{side.holds}));
  }
  for (const TensorDef &tensor : signature.bound)
    scope.initializers[tensor.name] = &tensor;

  const std::vector<std::string> &names = model.graph.outputs;
  if (names.empty() || llvm::is_contained(names, ""))
    fail("the model has no outputs, or one without a name");
  Tensors outputs = importGraph(model.graph, scope, names);
  hints.finish();
  for (auto [name, output] : llvm::zip_equal(names, outputs))
    output = deliver(output, whole.outputs.emplace_back(Flow::Port{name}));
  for (auto &[op, later] : passedOn) {
    later.insert(later.begin(), op->getLoc());
    op->setLoc(ops.getFusedLoc(later));
  }

  auto isSpecial = [](const Flow::Port &port) {
    return port.isSequence || port.isOptional || isCoded(port.type);
  };
  if (flow.isNeeded() || llvm::any_of(whole.inputs, isSpecial) ||
      llvm::any_of(whole.outputs, isSpecial)) {
    if (io)
      narrowPorts(whole, outputs);
    std::vector<OwningOpRef<ModuleOp>> segments = flow.outline(outputs, whole);
    return {std::move(segments), std::move(whole)};
  }
  ops.create<func::ReturnOp>(ops.getUnknownLoc(),
                             SmallVector<Value>(outputs.begin(), outputs.end()));
  flow.finishAlone();
  for (auto [index, name] : llvm::enumerate(names))
    function.setResultAttr(index, graph::kNameAttr, ops.getStringAttr(name));
  return {};
}

/// Adds to `equal` the dimensions that it finds to be so.
static ImportedModel importWith(EqualDimensions &equal, const ModelDef &model,
                                ArrayRef<Operator> added, const CompileOptions &options,
                                MLIRContext &context, const Side &side, bool forksOnRanks) {
  Signature signature = resolveSignature(model.graph, options, equal.always, &context);

  OpBuilder ops(&context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(ops.getUnknownLoc());
  SmallVector<Attribute> nodes;
  for (const NodeDef &node : model.graph.nodes)
    nodes.push_back(ops.getStrArrayAttr({node.name, node.op}));
  (*module)->setAttr(graph::kNodesAttr, ops.getArrayAttr(nodes));

  ops.setInsertionPointToEnd(module->getBody());
  auto function = ops.create<func::FuncOp>(ops.getUnknownLoc(), "main",
                                           ops.getFunctionType(signature.types, {}));
  function.addEntryBlock();
  SmallVector<DictionaryAttr> names;
  for (const std::string &name : signature.names)
    names.push_back(ops.getDictionaryAttr({{graph::kNameAttr, ops.getStringAttr(name)}}));
  function.setAllArgAttrs(names);
  markState(function, model.graph.outputs, options.aliases);
  signature.sizes.store(function);
  Type io = options.io.empty()    ? Type()
            : options.io == "f16" ? Type(ops.getF16Type())
                                  : ops.getBF16Type();
  EqualDimensions found = equal;
  NamedWeights weights(model.graph, signature.bound, options.refittable, &context, side.ledger);
  Importer importer(model, added, function, signature, io, found);
  try {
    CellBudget budget(*module, options);
    ImportedModel imported = importer.run(weights, side, forksOnRanks);
    imported.weights = weights.ledger;
    if (!imported.flow)
      imported.parts.push_back(std::move(module));
    imported.externalFiles = model.externalFiles;
    equal = std::move(found);
    return imported;
  } catch (const std::runtime_error &) {
    if (!importer.hasForked())
      throw;
  } catch (RankForks::TooMany) { // NOLINT(bugprone-empty-catch)
  }
  // The usual ranks alone may still make a model.
  return importWith(equal, model, added, options, context, side, /*forksOnRanks=*/false);
}

static ImportedModel buildModel(const ModelDef &model, ArrayRef<Operator> added,
                                const CompileOptions &options, MLIRContext &context,
                                const Side &side = {}) {
  // A model with a branch cannot share buffers.
  bool forksOnRanks = options.aliases.empty();
  EqualDimensions equal;
  try {
    ImportedModel imported = importWith(equal, model, added, options, context, side, forksOnRanks);
    if (equal == EqualDimensions())
      return imported;
  } catch (const std::runtime_error &) {
    // The names may tell a rank, and else they make for the plainer message.
    equal = EqualDimensions::byName(resolveSignature(model.graph, options, {}, &context).namesakes);
    if (equal.always.empty())
      throw;
  }
  return importWith(equal, model, added, options, context, side, forksOnRanks);
}

/// Under --alias, a merged decoder is imported once for each side, so that it has no flow.
static ImportedModel buildSides(const ModelDef &model, ArrayRef<Operator> added,
                                const CompileOptions &options, MLIRContext &context) {
  checkSupport(model, added);
  const InputDef *condition =
      options.aliases.empty()
          ? nullptr
          : findCondition(model.graph, resolveSignature(model.graph, options, {}, &context).inputs);
  if (!condition)
    return buildModel(model, added, options, context);
  ImportedModel both = buildModel(model, added, options, context, {condition, true});
  if (both.flow)
    return both;
  ImportedModel other =
      buildModel(model, added, options, context, {condition, false, both.weights});
  if (other.flow)
    return other;
  both.parts.push_back(std::move(other.parts.front()));
  both.condition = condition->name;
  return both;
}

static void collectOperators(const GraphDef &graph, llvm::StringSet<> &used) {
  for (const NodeDef &node : graph.nodes) {
    used.insert(node.qualifiedOp());
    for (const AttributeDef &attribute : llvm::make_second_range(node.attributes))
      if (const auto *inner = std::get_if<std::shared_ptr<const GraphDef>>(&attribute))
        collectOperators(**inner, used);
  }
}

/// A misspelled name would leave a built-in operator in the plugin's place.
static void warnOfUnusedPlugins(const Plugins &plugins, const ModelDef &model,
                                MLIRContext &context) {
  llvm::StringSet<> used;
  collectOperators(model.graph, used);
  for (const FunctionDef &function : llvm::make_second_range(model.functions))
    collectOperators(function.body, used);
  for (const auto &[name, place] : plugins.places)
    if (!used.contains(name))
      emitWarning(UnknownLoc::get(&context))
          << fmt::format("{}: no node of the model is a {:?}", place, name);
}

/// Plugins go before the operators of `options.extensions`, and before the model's functions.
static ImportedModel importWithPlugins(const ModelSource &source, const CompileOptions &options,
                                       MLIRContext &context) {
  Plugins plugins;
  for (const std::filesystem::path &file : options.plugins)
    plugins.read(file);
  ModelDef model = readModel(source.path, source.bytes);
  for (auto &[name, function] : plugins.functions)
    model.functions[name] = std::move(function);
  warnOfUnusedPlugins(plugins, model, context);
  std::vector<Operator> added;
  for (const KernelPlugin &plugin : plugins.kernels)
    added.push_back({plugin.name, {}, [&plugin](OperatorCall &call, Builder &b) {
                       Node &node = call.imported();
                       Tensors inputs =
                           node.optionalInputs(llvm::to_vector(llvm::seq(node.numInputs())));
                       return node.setOutputs(callPlugin(plugin, inputs, node, b));
                     }});
  if (options.extensions)
    llvm::copy_if(options.extensions->operators, std::back_inserter(added),
                  [&](const Operator &op) { return !plugins.places.contains(op.name); });
  ImportedModel imported = buildSides(model, added, options, context);
  imported.pluginFiles = std::move(plugins.files);
  return imported;
}

} // namespace onnxc::importer

std::optional<onnxc::ImportedModel>
onnxc::importModel(const ModelSource &source, const CompileOptions &options, MLIRContext &context) {
  context.loadDialect<graph::GraphDialect>();
  try {
    return importer::importWithPlugins(source, options, context);
  } catch (const importer::ImportError &error) {
    InFlightDiagnostic diagnostic = emitError(UnknownLoc::get(&context), error.what());
    for (const std::string &node : error.nodes)
      diagnostic.attachNote(NameLoc::get(StringAttr::get(&context, node)));
  } catch (const std::runtime_error &error) {
    emitError(UnknownLoc::get(&context), error.what());
  }
  return std::nullopt;
}
