#include "compiler/onnx/flow/FlowBuilder.h"

#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

Form Form::of(const InputDef &declared) {
  Form form{.type = declared.type,
            .rank = declared.shape ? Rank::Known : Rank::Unknown,
            .isSequence = declared.isSequence,
            .isOptional = declared.isOptional};
  for (const InputDef::Dimension &dimension :
       declared.shape.value_or(std::vector<InputDef::Dimension>())) {
    const auto *size = std::get_if<int64_t>(&dimension);
    form.shape.push_back(size ? std::optional<Expr>(*size) : std::nullopt);
  }
  return form;
}

FlowBuilder::FlowBuilder(func::FuncOp function, graph::Builder &builder, sym::Analyzer &facts,
                         Folder &folder)
    : function(function), b(builder), facts(facts), folder(folder) {
  b.ops().setListener(this);
}

Form FlowBuilder::formOf(Tensor value) const {
  auto found = forms.find(value);
  if (found != forms.end() && (found->second.isList() || found->second.rank != Form::Rank::Known))
    return found->second;
  return {found == forms.end() ? toDataType(value.elementType()) : found->second.type,
          {value.shape().begin(), value.shape().end()}};
}

Tensor FlowBuilder::retype(Tensor codes, DataType type) {
  if (typeOf(codes) == type)
    return codes;
  Value same = b.ops().create<graph::ElementwiseOp>(Value(codes).getLoc(), codes.type(),
                                                    ScalarFn::Cast, Value(codes));
  if (isCoded(type))
    forms[same] = {type};
  return b.tensor(same);
}

Tensor FlowBuilder::reinterpret(Tensor bytes, ArrayRef<Expr> shape) {
  return produce(FlowOp::Reshape, bytes, {DataType::UInt8, {shape.begin(), shape.end()}}, shape);
}

Recorded &FlowBuilder::record(FlowOp op, ArrayRef<Tensor> reads, ArrayRef<Tensor> writes,
                              ArrayRef<Expr> sizes, ArrayRef<Expr> assigned) {
  if (llvm::any_of(reads, [](Value value) { return value.getDefiningOp(); }))
    cut();
  return recorded.emplace_back(
      Recorded{{.op = op, .sizes = Shape(sizes), .variables = Shape(assigned), .node = node},
               {reads.begin(), reads.end()},
               {writes.begin(), writes.end()},
               scope});
}

void FlowBuilder::cut() {
  if (recorded.empty() || recorded.back().op != FlowOp::Call || recorded.back().scope != scope)
    record(FlowOp::Call).checked = checked;
  recorded.back().requirements = graph::Sizes::of(function).requirements;
  checked = recorded.back().requirements.size();
}

Expr FlowBuilder::addVariable(StringRef stem, int64_t typical) {
  // The number also orders alike segments' sizes alike, so that they can share their code.
  return addVariableNamed(
      fmt::format("{} {} of {}", stem.str(), std::max<size_t>(variables.size(), 1), node), typical);
}

Expr FlowBuilder::addVariableNamed(std::string name, int64_t typical) {
  constexpr StringLiteral kSeed = "seed0";
  if (variables.empty() && name != kSeed)
    addVariableNamed(kSeed.str(), 0);
  auto isTakenBy = [&](Type input) {
    return llvm::is_contained(cast<graph::TensorType>(input).getShape(), Expr::symbol(name));
  };
  while (llvm::any_of(function.getArgumentTypes(), isTakenBy))
    name += '_';
  graph::Sizes sizes = graph::Sizes::of(function);
  sizes.typical[name] = typical;
  sizes.store(function);
  facts.assume(variables.emplace_back(Expr::symbol(name)) >= 0);
  return variables.back();
}

Tensor FlowBuilder::addRegister(const Form &form) {
  Shape shape;
  if (!form.isList()) {
    if (form.rank != Form::Rank::Known)
      fail("the rank of a tensor in a sequence or optional is not known when compiling\n"
           "  note: the model must declare its shape, and all tensors of one sequence must have "
           "one rank");
    int64_t typical = graph::typicalLength(llvm::count(form.shape, std::nullopt));
    for (const std::optional<Expr> &size : form.shape)
      shape.push_back(size ? *size : addVariable("length", shape.empty() ? 1 : typical));
  }
  Value value = function.front().addArgument(
      graph::TensorType::get(shape, toElementType(form.type, function.getContext())),
      b.ops().getUnknownLoc());
  if (form.isList() || isCoded(form.type))
    forms[value] = form;
  return b.tensor(value);
}

Shape FlowBuilder::variablesOf(Tensor value, const Form &form) {
  Shape own;
  for (auto [size, known] : llvm::zip(value.shape(), form.shape))
    if (!known)
      own.push_back(size);
  return own;
}

Tensor FlowBuilder::produce(FlowOp op, ArrayRef<Tensor> reads, const Form &form,
                            ArrayRef<Expr> sizes, int64_t number) {
  Tensor result = addRegister(form);
  record(op, reads, result, sizes).number = number;
  if (Shape own = variablesOf(result, form); !own.empty())
    record(FlowOp::Measure, result, {}, {}, own);
  return result;
}

FlowBuilder::Draw FlowBuilder::draw(StringRef name) {
  auto counter = llvm::find_if(recorded, [&](const Recorded &each) {
    return each.op == FlowOp::Set && each.scope == scope;
  });
  Expr draws = counter != recorded.end() ? counter->variables.front() : addVariable("draw", 1);
  if (counter == recorded.end())
    record(FlowOp::Set, {}, {}, draws + 1, draws);
  facts.assume(variables.front() >= 0);
  return {variables.front(), draws, numDraws[name]++};
}

Region FlowBuilder::takeRegion(size_t start, ArrayRef<Tensor> yields) {
  Region region{.yields = {yields.begin(), yields.end()}};
  std::ranges::move(llvm::drop_begin(recorded, start), std::back_inserter(region.steps));
  recorded.resize(start);
  return region;
}

void FlowBuilder::assume(const sym::Cond &fact) {
  bool wasChecked = checked == graph::Sizes::of(function).requirements.size();
  b.require(fact, [&] { return fmt::format("it needs {}", fact); });
  if (wasChecked)
    checked = graph::Sizes::of(function).requirements.size();
}

void FlowBuilder::bound(const Expr &variable, const Expr &most) {
  bounds.emplace(variable.name(), most);
  if (std::optional<int64_t> number = facts.range(most).max)
    assume(variable <= *number);
}

FlowBuilder::Knowledge FlowBuilder::save() const {
  graph::Sizes sizes = graph::Sizes::of(function);
  Knowledge now{facts, folder.known, sizes.requirements, checked,
                scope, {},           recorded.size(),    sizes.definitions.size()};
  for (Type type : func::FuncOp(function).getArgumentTypes())
    for (const Expr &size : cast<graph::TensorType>(type).getShape())
      now.symbols.merge(size.symbols());
  for (const Expr &variable : variables)
    now.symbols.insert(variable.name());
  for (const graph::Definition &definition : sizes.definitions)
    now.symbols.insert(definition.symbol);
  return now;
}

void FlowBuilder::restore(const Knowledge &knowledge) {
  facts = knowledge.facts;
  folder.known = knowledge.values;
  checked = knowledge.checked;
  scope = knowledge.scope;
  graph::Sizes sizes = graph::Sizes::of(function);
  sizes.requirements = knowledge.requirements;
  sizes.store(function);
  for (const Expr &variable : variables)
    if (!knowledge.symbols.contains(variable.name()))
      facts.assume(variable >= 0);
}

void FlowBuilder::rewind(const Knowledge &knowledge) {
  recorded.resize(knowledge.numRecorded);
  graph::Sizes sizes = graph::Sizes::of(function);
  sizes.definitions.resize(knowledge.numDefinitions);
  sizes.store(function);
  restore(knowledge);
}

void FlowBuilder::abandon(const Knowledge &knowledge) {
  recorded.resize(knowledge.numRecorded);
  restore(knowledge);
}

bool FlowBuilder::precedes(const sym::Cond &condition, size_t numVariables) const {
  return !dependOn(condition.symbols(), ArrayRef(variables).drop_front(numVariables),
                   graph::Sizes::of(function).definitions);
}

static void replaceIn(std::vector<Recorded> &steps, Value input, Value value) {
  for (auto [position, step] : llvm::enumerate(steps)) {
    for (Region &region : step.regions) {
      replaceIn(region.steps, input, value);
      llvm::replace(region.yields, input, value);
    }
    if (!llvm::is_contained(step.reads, input))
      continue;
    llvm::replace(step.reads, input, value);
    if (position == 0 || steps[position - 1].op != FlowOp::Call)
      fail("--io cannot narrow an input that goes straight into a sequence or an optional");
  }
}

void FlowBuilder::replace(Value input, Value value) {
  input.replaceAllUsesExcept(value, value.getDefiningOp());
  replaceIn(recorded, input, value);
}

void FlowBuilder::finishAlone() {
  graph::Sizes sizes = graph::Sizes::of(function);
  // Loops that were unrolled after all leave registers and variables.
  for (const Expr &variable : variables)
    sizes.typical.erase(variable.name());
  sizes.store(function);
  size_t numInputs = function.getArgumentTypes().size();
  tidy(function, facts);
  function.front().eraseArguments(numInputs, function.front().getNumArguments() - numInputs);
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     function.getResultTypes()));
}

} // namespace onnxc::importer
