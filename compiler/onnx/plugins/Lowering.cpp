// Matches a node with its plugin, and writes the functions that call the plugin's kernels.
#include "compiler/onnx/plugins/Lowering.h"

#include "compiler/onnx/Types.h"
#include "ir/plugin/PluginOps.h"
#include "ir/target/Target.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace onnxc::importer {
namespace {
using Kind = KernelPlugin::Attribute::Kind;
using Port = KernelPlugin::Port;

/// As CUDA programs spell it.
std::string spell(DataType type) {
  switch (type) {
  case DataType::Float16:
    return "__half";
  case DataType::BFloat16:
    return "__nv_bfloat16";
  case DataType::Float32:
    return "float";
  case DataType::Float64:
    return "double";
  case DataType::Bool:
    return "bool";
  default:
    return nameOf(type) + "_t";
  }
}

std::string spell(int64_t number) {
  return number == INT64_MIN ? "INT64_MIN" : fmt::format("{}l", number);
}
std::string spell(float number) {
  return std::isfinite(number) ? fmt::format("{:a}f", number)
         : std::isnan(number)  ? "NAN"
         : number < 0          ? "-INFINITY"
                               : "INFINITY";
}

template <typename T>
std::optional<T> fallbackOf(const KernelPlugin::Attribute &attribute) {
  const T *value = std::get_if<T>(&attribute.fallback);
  return value ? std::optional(*value) : std::nullopt;
}

class CallBuilder {
public:
  CallBuilder(const KernelPlugin &plugin, Node &node, Builder &b)
      : plugin(plugin), node(node), b(b) {}

  Tensors run(ArrayRef<Tensor> inputs) {
    if (inputs.size() > plugin.inputs.size() || node.numOutputs() > plugin.outputs.size())
      fail("it has {} inputs and {} outputs, but its plugin at {} has only {} and {}",
           inputs.size(), node.numOutputs(), plugin.place, plugin.inputs.size(),
           plugin.outputs.size());
    // TensorRT's parser takes these for itself.
    node.ignoreAttrs({"plugin_version", "plugin_namespace"});
    for (const KernelPlugin::Attribute &attribute : plugin.attributes)
      bind(attribute);
    if (Attributes others = node.otherAttrs(); !others.empty())
      fail("its attribute {:?} is not among those of its plugin at {}", others.begin()->first,
           plugin.place);
    bindInputs(inputs);
    for (const KernelPlugin::Requirement &each : plugin.requirements)
      b.require(evaluate(each.condition, each.place), [&] {
        return fmt::format("its plugin requires {}, at {}", each.text, each.place);
      });

    SmallVector<graph::TensorType> types;
    for (const Port &port : llvm::concat<const Port>(plugin.outputs, plugin.workspace))
      types.push_back(addBuffer(port));
    for (const KernelPlugin::Launch &launch : plugin.launches)
      addLaunch(launch);
    requireWriters(types);
    return build(types);
  }

private:
  //===- Names -===//

  template <typename T>
  void declareList(StringRef type, const std::string &name, ArrayRef<T> values) {
    std::string items;
    for (T value : values)
      items += spell(value) + ", ";
    // The last element is there because C++ has no empty arrays.
    locals += fmt::format(" static constexpr {0} {1}[] = {{{2}0}};"
                          " constexpr int64_t {1}_size = {3};",
                          type.str(), name, items, values.size());
  }

  void bind(const KernelPlugin::Attribute &attribute) {
    const std::string &name = attribute.name;
    switch (attribute.kind) {
    case Kind::Int:
      return bindSize(name, node.intAttr(name, fallbackOf<int64_t>(attribute)));
    case Kind::Float:
      locals += fmt::format(" constexpr float {} = {};", name,
                            spell(node.floatAttr(name, fallbackOf<float>(attribute))));
      return;
    case Kind::String:
      locals +=
          fmt::format(" constexpr const char *{} = {};", name,
                      stringLiteral(node.stringAttr(name, fallbackOf<std::string>(attribute))));
      return;
    case Kind::Ints: {
      auto fallback = fallbackOf<std::vector<int64_t>>(attribute);
      Ints numbers =
          fallback ? node.intsAttr(name, Ints(ArrayRef(*fallback))) : node.intsAttr(name);
      for (auto [position, number] : llvm::enumerate(numbers))
        values[fmt::format("{}.{}", name, position)] = number;
      return declareList<int64_t>("int64_t", name, numbers);
    }
    case Kind::Floats:
      return declareList<float>("float", name,
                                node.floatsAttr(name, fallbackOf<std::vector<float>>(attribute)));
    case Kind::Ignored:
      return node.ignoreAttrs({name});
    }
  }

  /// What is known now is a constant, so it can be an argument of a template.
  void bindSize(const std::string &name, const Expr &given) {
    Expr size = values[name] = b.facts().simplify(given);
    if (std::optional<int64_t> number = size.constant()) {
      locals += fmt::format(" constexpr int64_t {} = {};", name, spell(*number));
      return;
    }
    sizes.push_back(size);
    sizeParameters.push_back("int64_t " + name);
  }

  void addPointer(const Port &port, DataType type, StringRef qualifier) {
    pointerParameters.push_back(fmt::format("{}void *onnxc_{}", qualifier.str(), port.name));
    locals += fmt::format(" auto *{2} = static_cast<{0}{1} *>(onnxc_{2});", qualifier.str(),
                          spell(type), port.name);
  }

  template <typename Formula>
  Formula evaluate(const Formula &formula, const Place &place) const {
    for (StringRef name : formula.symbols())
      if (auto [list, position] = name.split('.'); !values.contains(name))
        fail("its attribute {} has no element {}, which {} needs", list.str(), position.str(),
             place);
    return b.facts().simplify(formula.substitute(values));
  }

  DataType typeOf(const Port &port) const {
    return port.typeName.empty() ? port.type : typeNames.at(port.typeName);
  }

  Shape shapeOf(const Port &port) const {
    Shape shape;
    for (const KernelPlugin::Dimension &dimension : port.shape)
      if (dimension.isGroup)
        shape.append(groups.at(dimension.size.name()));
      else
        shape.push_back(evaluate(dimension.size, port.place));
    return shape;
  }

  //===- Tensors -===//

  std::string mismatch(const Port &port, Tensor input) const {
    return fmt::format("its input {} is {}{}, and must be {} as at {}", port.name,
                       nameOf(node.flow.typeOf(input)), graph::toString(input.shape()), port.text,
                       port.place);
  }

  /// The first input that has a name gives it its value.
  void learnFrom(const Port &port, Tensor input) {
    DataType type = node.flow.typeOf(input);
    if (!port.typeName.empty())
      typeNames.try_emplace(port.typeName, type);
    int64_t extra = input.rank() - std::ssize(port.shape);
    bool hasGroup = llvm::any_of(port.shape, std::mem_fn(&KernelPlugin::Dimension::isGroup));
    if (isCoded(type))
      fail("its input {} is {}, which a plugin cannot take", port.name, nameOf(type));
    if (type != typeOf(port) || (hasGroup ? extra < -1 : extra != 0))
      throw ImportError(mismatch(port, input));
    ArrayRef<Expr> rest = input.shape();
    for (const KernelPlugin::Dimension &dimension : port.shape) {
      ArrayRef<Expr> own = rest.take_front(dimension.isGroup ? extra + 1 : 1);
      rest = rest.drop_front(own.size());
      if (!isOpen(dimension))
        continue;
      bindSize(dimension.size.name(), sym::product(own));
      groups[dimension.size.name()] = Shape(own);
    }
  }

  bool isOpen(const KernelPlugin::Dimension &dimension) const {
    return dimension.size.kind() == Expr::Kind::Symbol && !values.contains(dimension.size.name()) &&
           !StringRef(dimension.size.name()).contains('.');
  }

  void bindInputs(ArrayRef<Tensor> inputs) {
    SmallVector<std::pair<const Port *, Tensor>> given;
    SmallVector<const Port *> absent;
    for (auto [position, port] : llvm::enumerate(plugin.inputs)) {
      Tensor input = position < inputs.size() ? inputs[position] : Tensor();
      if (!input && !port.isOptional)
        fail("its input {}, which {} calls {}, is missing", position, port.place, port.name);
      if (!input) {
        absent.push_back(&port);
        continue;
      }
      learnFrom(port, input);
      addPointer(port, typeOf(port), "const ");
      given.emplace_back(&port, input);
      operands.push_back(input);
    }
    for (const Port *port : absent) {
      locals += fmt::format(" const {} *{} = nullptr;", spell(typeOf(*port)), port->name);
      for (const KernelPlugin::Dimension &dimension :
           llvm::make_filter_range(port->shape, [&](const auto &each) { return isOpen(each); })) {
        bindSize(dimension.size.name(), 0);
        groups[dimension.size.name()] = {0};
      }
    }
    for (auto [port, input] : given) {
      Shape expected = shapeOf(*port);
      sym::Cond fits = sym::Cond::constant(std::ssize(expected) == input.rank());
      for (auto [size, own] : llvm::zip(expected, input.shape()))
        fits = fits && eq(size, own);
      b.require(fits, [&] {
        return fmt::format("{}, which is {}", mismatch(*port, input), graph::toString(expected));
      });
    }
  }

  graph::TensorType addBuffer(const Port &port) {
    constexpr int64_t kThreads = 256;
    Shape shape = shapeOf(port);
    for (const Expr &size : shape)
      b.require(size >= 0, [&] {
        return fmt::format("the shape {} at {} must have no negative size", graph::toString(shape),
                           port.place);
      });
    Type element = toElementType(typeOf(port), b.ops().getContext());
    // The builder refuses a size that overflows.
    graph::TensorType type = b.broadcast(b.scalar(0, element), shape).type();
    addPointer(port, typeOf(port), "");
    if (port.isZeroed) {
      std::string count = "onnxc_count_" + port.name;
      bindSize(count, type.getNumElements());
      calls.emplace_back(fmt::format("onnxc::fillWithZeros({}, {})", port.name, count), port.place);
      grids.append({ceilDiv(type.getNumElements(), kThreads), 1, 1});
      blocks.append({kThreads, 1, 1});
      sharedBytes.push_back(0);
    }
    return type;
  }

  //===- Launches -===//

  [[noreturn]] static void refuseOpenSize(StringRef what, const Expr &size, const Place &place) {
    fail("{} at {} is {}, and must be {} when compiling\n"
         "  note: --dim can fix a dimension, or bound it",
         what.str(), place, size, what.ends_with("block") ? "known" : "bounded");
  }

  void addLaunch(const KernelPlugin::Launch &launch) {
    calls.emplace_back(launch.call, launch.place);
    for (auto [axis, extent] : llvm::enumerate(launch.grid)) {
      Expr size = grids.emplace_back(evaluate(extent.value, extent.place));
      int64_t most = axis == 0 ? Target::kMaxGridX : Target::kMaxGridYZ;
      b.require(size >= 0 && size <= most, [&] {
        return fmt::format("the grid's size {} at {} must be from 0 to {}", size, extent.place,
                           most);
      });
    }
    int64_t threads = 1;
    for (auto [axis, extent] : llvm::enumerate(launch.block)) {
      Expr size = evaluate(extent.value, extent.place);
      if (!size.constant())
        refuseOpenSize("the size of the block", size, extent.place);
      int64_t length = blocks.emplace_back(size.constant().value_or(0));
      if (length < 1 || length > Target::kMaxThreadsPerBlock / threads ||
          (axis == 2 && length > Target::kMaxBlockZ))
        fail("the block at {} must have 1 to {} threads, and at most {} along z", extent.place,
             Target::kMaxThreadsPerBlock, Target::kMaxBlockZ);
      threads *= length;
    }
    const auto &[wanted, place] = launch.sharedBytes;
    Expr bytes = evaluate(wanted, place);
    std::optional<int64_t> most = b.facts().range(bytes).max;
    // Every size has the bound that its grid or its tensor gives it, which says nothing.
    if (!most || (!bytes.constant() && *most >= INT32_MAX))
      refuseOpenSize("the shared memory", bytes, place);
    if (*most < 0)
      fail("the shared memory at {} is {} bytes", place, *most);
    sharedBytes.push_back(*most);
  }

  /// The launches whose calls name the tensor. A macro may hide that, and then it is all of them.
  SmallVector<const KernelPlugin::Launch *> launchesWith(const Port &port) const {
    llvm::Regex word("(^|[^[:alnum:]_])" + port.name + "($|[^[:alnum:]_])");
    auto all =
        llvm::to_vector_of<const KernelPlugin::Launch *>(llvm::make_pointer_range(plugin.launches));
    auto named = llvm::filter_to_vector(all, [&](auto *each) { return word.match(each->call); });
    return named.empty() ? all : named;
  }

  sym::Cond isLaunched(const KernelPlugin::Launch &launch) const {
    sym::Cond hasBlocks = sym::Cond::constant(true);
    for (const KernelPlugin::Size &extent : launch.grid)
      hasBlocks = hasBlocks && evaluate(extent.value, extent.place) > 0;
    return hasBlocks;
  }

  /// An empty grid is not launched, so something else must account for what it would have written.
  void requireWriters(ArrayRef<graph::TensorType> types) {
    sym::Cond lacksInput = sym::Cond::constant(false);
    for (Value operand : operands)
      lacksInput = lacksInput || eq(cast<graph::TensorType>(operand.getType()).getNumElements(), 0);
    for (auto [position, type] : llvm::enumerate(types)) {
      bool isOutput = position < plugin.outputs.size();
      const Port &port =
          isOutput ? plugin.outputs[position] : plugin.workspace[position - plugin.outputs.size()];
      SmallVector<const KernelPlugin::Launch *> writers = launchesWith(port);
      sym::Cond holds = eq(type.getNumElements(), 0);
      // Zeros are the sum of nothing, and nothing leaves no work in a workspace.
      if (port.isZeroed || !isOutput)
        holds = holds || lacksInput;
      // A workspace matters only to the last launch that has it, which reads it.
      if (!isOutput)
        holds = holds || !isLaunched(*writers.pop_back_val());
      if (writers.empty())
        continue;
      for (const KernelPlugin::Launch *writer : writers)
        holds = holds || isLaunched(*writer);
      b.require(holds, [&] {
        return fmt::format("the grid at {} must have a block, since {} is not empty and nothing "
                           "else would write it",
                           writers.back()->grid.front().place, port.name);
      });
    }
  }

  /// The aliases come first, since the plugin's source may use them.
  std::string writeSource(SmallVectorImpl<std::string> &callees) const {
    std::string source;
    for (const auto &[name, type] : typeNames)
      source += fmt::format("{}using {} = {};\n", lineDirective(plugin.place), name, spell(type));
    source += plugin.source;
    std::string parameters =
        llvm::join(llvm::concat<const std::string>(pointerParameters, sizeParameters), ", ");
    for (const auto &[call, place] : calls) {
      callees.push_back(fmt::format("onnxcLaunch{}", callees.size()));
      source +=
          fmt::format("{}ONNXC_DEVICE void {}({}) {{{}\n{}{}\n;}}\n", lineDirective(plugin.place),
                      callees.back(), parameters, locals, lineDirective(place), call);
    }
    return source;
  }

  Tensors build(ArrayRef<graph::TensorType> types) {
    OpBuilder &ops = b.ops();
    SmallVector<std::string> callees;
    std::string source = writeSource(callees);
    SmallVector<Type> elements;
    Shape counts;
    for (graph::TensorType type : types) {
      elements.push_back(type.getElementType());
      counts.push_back(type.getNumElements());
    }
    Location where = NameLoc::get(ops.getStringAttr(node.flow.node));
    Value handle = ops.create<plugin::CallOp>(
        where, graph::TensorType::get({}, ops.getI1Type()), operands, plugin.name, source,
        ops.getTypeArrayAttr(elements), ArrayRef<Expr>(counts), ArrayRef<Expr>(sizes),
        ops.getStrArrayAttr(SmallVector<StringRef>(callees.begin(), callees.end())),
        ArrayRef<Expr>(grids), ArrayRef<int64_t>(blocks), ArrayRef<int64_t>(sharedBytes));
    Tensors outputs;
    for (auto [position, type] : llvm::enumerate(types.take_front(plugin.outputs.size())))
      outputs.push_back(b.tensor(ops.create<plugin::ResultOp>(where, type, handle, position)));
    return outputs;
  }

  const KernelPlugin &plugin;
  Node &node;
  Builder &b;
  sym::Substitution values;
  std::map<std::string, Shape> groups;
  std::map<std::string, DataType> typeNames;

  // What each launch's function takes, declares and does.
  std::vector<std::string> pointerParameters, sizeParameters;
  /// On one line, so that an error in them names the operator's.
  std::string locals;
  std::vector<std::pair<std::string, Place>> calls;

  SmallVector<Value> operands;
  Shape sizes, grids;
  Ints blocks, sharedBytes;
};

} // namespace

Tensors callPlugin(const KernelPlugin &plugin, ArrayRef<Tensor> inputs, Node &node, Builder &b) {
  b.ops().getContext()->loadDialect<plugin::PluginDialect>();
  return CallBuilder(plugin, node, b).run(inputs);
}

} // namespace onnxc::importer
