#include "compiler/artifact/Interface.h"

#include "compiler/onnx/Types.h"
#include "ir/graph/DeviceSizes.h"
#include "ir/plan/PlanOps.h"

using namespace mlir;

namespace onnxc::artifact {

format::ElementType formatTypeOf(importer::DataType type) {
  using enum importer::DataType;
  // In the order of format::ElementType.
  constexpr std::array kTypes = {
      Bool,       Int8,         Int16,          Int32,      Int64,          UInt8,
      UInt16,     UInt32,       UInt64,         Float16,    BFloat16,       Float32,
      Float64,    Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0,
      Float4E2M1, Int4,         UInt4,          Int2,       UInt2};
  static_assert(kTypes.size() == static_cast<size_t>(format::ElementType::MAX) + 1);
  return static_cast<format::ElementType>(llvm::find(kTypes, type) - kTypes.begin());
}

Flow interfaceOf(func::FuncOp plan) {
  auto portOf = [](Attribute name, Type type) {
    auto tensor = cast<graph::TensorType>(type);
    return Flow::Port{cast<StringAttr>(name).str(), importer::toDataType(tensor.getElementType()),
                      graph::Shape(tensor.getShape())};
  };
  Flow flow{.sizes = graph::Sizes::of(plan)};
  flow.sizes.typical = graph::typicalSizes(plan);
  for (BlockArgument input : plan.getArguments())
    flow.inputs.push_back(
        portOf(plan.getArgAttr(input.getArgNumber(), graph::kNameAttr), input.getType()));
  for (auto output : plan->getAttrOfType<ArrayAttr>(plan::kOutputsAttr).getAsRange<ArrayAttr>())
    flow.outputs.push_back(portOf(output[0], cast<TypeAttr>(output[1]).getValue()));
  flow.onDevice = graph::symbolsOnDevice(plan);
  for (auto [output, shape] : llvm::zip(flow.outputs, graph::DeviceSizes::of(plan).results))
    output.shape = shape;
  return flow;
}

static std::optional<sym::Expr> nameOf(const sym::Expr &size, const sym::Substitution &names) {
  sym::Expr plain = sym::Analyzer().simplify(size.substitute(names));
  return plain.kind() == sym::Expr::Kind::Symbol ? std::optional(plain) : std::nullopt;
}

/// The model's own names for the symbols that the importer has told apart, such as "n@x.0", and
/// for the sizes that are one of them wherever the names hold, as their broadcast is.
static sym::Substitution declaredNames(const Flow &flow) {
  sym::Substitution names;
  for (const Flow::Port &input : flow.inputs)
    for (auto [axis, size] : llvm::enumerate(input.shape))
      if (StringRef name = size.kind() == sym::Expr::Kind::Symbol ? StringRef(size.name()) : "";
          name.consume_back(fmt::format("@{}.{}", input.name, axis)))
        names.emplace(size.name(), sym::Expr::symbol(name));
  for (const graph::Definition &definition : flow.sizes.definitions)
    if (std::optional<sym::Expr> name = nameOf(definition.value, names))
      names.emplace(definition.symbol, *name);
  return names;
}

static void describe(const Flow::Port &port, const sym::Substitution &names,
                     format::TensorT &tensor, SizeProgram &sizes) {
  tensor.name = port.name;
  tensor.type = formatTypeOf(port.type);
  tensor.is_sequence = port.isSequence;
  tensor.is_optional = port.isOptional;
  tensor.dims = sizes.add(port.shape);
  for (const sym::Expr &size : port.shape) {
    tensor.is_bounded |= sizes.isOnDevice(size.symbols());
    std::optional<sym::Expr> name = nameOf(size, names);
    tensor.dim_names.push_back(name ? name->name() : size.str());
  }
}

static void addInstructions(const Flow &flow, format::ModelT &model, SizeProgram &sizes) {
  model.num_registers = flow.numRegisters;
  model.num_variables = flow.variables.size();
  model.is_capturable = flow.isCapturable;
  for (const Flow::Instruction &source : flow.instructions) {
    format::InstructionT &instruction = addTo(model.flow);
    instruction.op = source.op;
    instruction.inputs = source.inputs;
    instruction.outputs = source.outputs;
    instruction.dead = source.dead;
    instruction.sizes = sizes.add(source.sizes);
    instruction.number = source.number;
    instruction.node = source.node;
    instruction.message = source.message;
    for (const sym::Expr &variable : source.variables)
      instruction.variables.push_back(llvm::find(flow.variables, variable) -
                                      flow.variables.begin());
  }
}

SizeProgram describe(const Flow &flow, format::ModelT &model) {
  SizeProgram sizes(flow, model.sizes);
  sym::SymbolSet symbols;
  sym::Substitution names = declaredNames(flow);
  for (const Flow::Port &input : flow.inputs) {
    describe(input, names, addTo(model.inputs), sizes);
    for (const sym::Expr &size : input.shape)
      symbols.merge(size.symbols());
  }
  for (const Flow::Port &output : flow.outputs)
    describe(output, names, addTo(model.outputs), sizes);
  for (const graph::Alias &alias : flow.sizes.aliases) {
    auto share = [&](format::TensorT &tensor, int64_t other) {
      tensor.sharing = std::make_unique<format::SharingT>();
      tensor.sharing->other = other;
      tensor.sharing->axis = alias.appends() ? alias.axis : 0;
      tensor.sharing->capacity =
          alias.capacity.is(0) ? tensor.dims[tensor.sharing->axis] : sizes.add(alias.capacity);
    };
    share(*model.inputs[alias.input], alias.output);
    share(*model.outputs[alias.output], alias.input);
    symbols.merge(alias.capacity.symbols());
  }

  auto nameSize = [&](format::NamedSizeT &size, const std::string &symbol) {
    size.name = symbol;
    size.size = sizes.add(sym::Expr::symbol(symbol));
    size.typical = flow.sizes.typical.at(symbol);
  };
  sym::Analyzer required;
  for (const graph::Requirement &stated : flow.sizes.requirements)
    if (stated.condition.symbols().size() == 1)
      required.assume(stated.condition);
  for (const std::string &symbol : symbols) {
    format::NamedSizeT &size = addTo(model.symbols);
    nameSize(size, symbol);
    sym::Range range = required.range(sym::Expr::symbol(symbol));
    size.least = range.min.value_or(0);
    size.most = range.max.value_or(INT64_MAX);
  }
  for (const graph::Requirement &stated : flow.sizes.requirements) {
    if (sizes.isOnDevice(stated.condition.symbols()))
      continue;
    format::RequirementT &requirement = addTo(model.requirements);
    requirement.condition = sizes.add(stated.condition);
    requirement.message = stated.message;
    for (const std::string &symbol : stated.condition.symbols())
      nameSize(addTo(requirement.mentions), symbol);
  }
  addInstructions(flow, model, sizes);
  return sizes;
}

} // namespace onnxc::artifact
