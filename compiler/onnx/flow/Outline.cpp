// Moves the recorded ops into segments, and gives the values between them registers.
#include "compiler/onnx/flow/FlowBuilder.h"

#include "compiler/onnx/Types.h"
#include "compiler/onnx/flow/DraftPasses.h"
#include "compiler/onnx/flow/Linearize.h"
#include "compiler/onnx/model/Error.h"
#include "ir/graph/DeviceSizes.h"
#include "ir/interpreter/Interpreter.h"
#include "ir/plugin/PluginOps.h"
#include "runtime/format/Model.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

namespace {
class Outliner {
public:
  Outliner(const Draft &draft, const LinearFlow &linear, Folder &folder, Flow &flow)
      : function(draft.function), linear(linear), recorded(linear.steps), scopes(draft.scopes),
        flow(flow), known(graph::Sizes::of(function)), typical(graph::typicalSizes(function)),
        segments(recorded.size()) {
    for (Value input : function.getArguments().take_front(flow.inputs.size()))
      registerOf(input, 0);
    for (Operation &op : function.front()) {
      if (llvm::all_of(op.getOperands(),
                       [&](Value v) { return dataFree.contains(v.getDefiningOp()); }) &&
          (!isHeavy(&op) || folder.constantOf(op.getResult(0))))
        dataFree.insert(&op);
    }
  }

  std::vector<OwningOpRef<ModuleOp>> run() {
    SmallVector<size_t> cutBefore;
    for (auto [position, instruction] : llvm::enumerate(recorded)) {
      if (instruction.op == FlowOp::Call)
        cuts.push_back(position);
      cutBefore.push_back(cuts.empty() ? 0 : cuts.back());
      for (Value value : instruction.reads)
        if (value.getDefiningOp())
          segments[place(value, cutBefore.back())].results.insert(value);
      if (instruction.op == FlowOp::Call)
        for (auto [value, target] : llvm::zip_equal(instruction.reads, instruction.writes))
          targets[value] = target;
    }

    std::vector<OwningOpRef<ModuleOp>> modules;
    SmallVector<int64_t> newPositions;
    for (auto [position, instruction] : llvm::enumerate(recorded)) {
      newPositions.push_back(std::ssize(flow.instructions));
      Segment &segment = segments[position];
      bool isCall = instruction.op == FlowOp::Call;
      if (isCall ? segment.results.empty() && instruction.unchecked().empty()
                 : instruction.op == FlowOp::Move && instruction.reads.empty())
        continue;
      Flow::Instruction &made = flow.instructions.emplace_back(instruction);
      if (isCall) {
        made.number = std::ssize(modules);
        modules.push_back(build(segment, position, made.sizes));
      }
      for (Value value : isCall ? segment.arguments.getArrayRef() : instruction.reads)
        made.inputs.push_back(registerOf(value, cutBefore[position]));
      for (Value value : isCall ? segment.results.getArrayRef() : instruction.writes)
        made.outputs.push_back(registerOf(value, position));
    }
    for (Flow::Instruction &instruction : flow.instructions)
      if (llvm::is_contained({FlowOp::JumpUnless, FlowOp::If, FlowOp::While}, instruction.op))
        instruction.number = newPositions[instruction.number];
    flow.numRegisters = registers.size();
    markDeadRegisters();
    return modules;
  }

private:
  struct Segment {
    llvm::SetVector<Operation *> ops;
    llvm::SetVector<Value> arguments, results;
  };

  /// Each segment that needs such an op has a copy of its own.
  bool isRepeated(Operation *op) const {
    return dataFree.contains(op) ||
           isa<graph::BroadcastOp, graph::ReshapeOp, graph::TransposeOp, graph::SliceOp>(op);
  }

  /// Gives the cut whose segment computes the value for one that needs it at `cut`.
  size_t place(Value root, size_t cut) {
    SmallVector<std::pair<Operation *, size_t>> pending;
    auto ownerOf = [&](Operation *op, size_t needed) {
      size_t owner = needed;
      if (!isRepeated(op)) {
        // An op from outside a branch or loop runs before it.
        auto last = llvm::find_if(llvm::reverse(cuts), [&](size_t each) {
          return each <= needed && recorded[each].scope == scopes.at(op);
        });
        // All of a plugin's results come from where it runs.
        Operation *maker = isa<plugin::ResultOp>(op) ? op->getOperand(0).getDefiningOp() : op;
        owner = owners.try_emplace(maker, *last).first->second;
      }
      if (segments[owner].ops.insert(op))
        pending.emplace_back(op, owner);
      return owner;
    };
    size_t first = ownerOf(root.getDefiningOp(), cut);
    while (!pending.empty()) {
      auto [op, here] = pending.pop_back_val();
      for (Value operand : op->getOperands()) {
        std::optional<size_t> owner = operand.getDefiningOp()
                                          ? std::optional(ownerOf(operand.getDefiningOp(), here))
                                          : std::nullopt;
        if (owner != here)
          segments[here].arguments.insert(operand);
        if (owner && owner != here)
          segments[*owner].results.insert(operand);
      }
    }
    return first;
  }

  uint32_t registerOf(Value value, size_t cut) {
    value = targets.lookup_or(value, value);
    Operation *op = value.getDefiningOp();
    return registers.try_emplace({value, op && isRepeated(op) ? cut : 0}, registers.size())
        .first->second;
  }

  /// The facts that bear on the segment. `passed` gets the symbols that it takes as a shape.
  graph::Sizes sizesFor(const Segment &segment, const Recorded &cut, Shape &passed) const {
    sym::SymbolSet symbols;
    for (Operation *op : segment.ops)
      symbols.merge(symbolsIn(op));
    std::vector<bool> isTaken(cut.requirements.size());
    for (size_t number = cut.checked; number < isTaken.size(); ++number) {
      isTaken[number] = true;
      symbols.merge(cut.requirements[number].condition.symbols());
    }
    addSources(symbols, known.definitions);
    // Those that are checked already only help proofs. In a chain of sizes each is linked to all
    // before it, so they may bring in just a few more symbols.
    constexpr size_t kMaxMoreSymbols = 4;
    size_t most = symbols.size() + kMaxMoreSymbols;
    for (bool grows = true; std::exchange(grows, false);) {
      for (size_t number = cut.checked; number-- > 0;) {
        if (isTaken[number])
          continue;
        sym::SymbolSet used = cut.requirements[number].condition.symbols();
        size_t numNew =
            llvm::count_if(used, [&](const std::string &name) { return !symbols.contains(name); });
        if (numNew < used.size() && symbols.size() + numNew <= most) {
          isTaken[number] = true;
          grows |= numNew > 0;
          symbols.merge(used);
        }
      }
    }
    addSources(symbols, known.definitions);
    graph::Sizes sizes;
    for (auto [number, requirement] : llvm::enumerate(cut.requirements))
      if (isTaken[number])
        sizes.requirements.push_back(requirement);
    for (const graph::Definition &definition : known.definitions)
      if (symbols.erase(definition.symbol) != 0)
        sizes.definitions.push_back(definition);
    passed = {0};
    for (const std::string &symbol : symbols) {
      passed.push_back(Expr::symbol(symbol));
      sizes.typical[symbol] = typical.at(symbol);
    }
    return sizes;
  }

  /// Adds it if need be. The first argument holds the sizes.
  static int64_t argumentFor(Segment &segment, Value value) {
    segment.arguments.insert(value);
    return llvm::find(segment.arguments, value) - segment.arguments.begin() + 1;
  }

  /// Adds the arguments that hold them.
  graph::DeviceSizes deviceSizesFor(Segment &segment, size_t position,
                                    ArrayRef<Expr> passed) const {
    graph::DeviceSizes sizes;
    for (const Expr &symbol : passed.drop_front())
      if (auto home = linear.homes.find(symbol.name()); home != linear.homes.end())
        sizes.sources.push_back(
            {symbol.name(), argumentFor(segment, home->second.vector), home->second.element});
    if (linear.gate && position >= linear.firstGated && position < linear.endOfGated)
      sizes.gate = argumentFor(segment, linear.gate);
    for (Value result : segment.results)
      sizes.results.emplace_back(graph::typeOf(result).getShape());
    return sizes;
  }

  OwningOpRef<ModuleOp> build(Segment &segment, size_t position, Shape &passed) {
    const Recorded &cut = recorded[position];
    OpBuilder ops(function.getContext());
    Location nowhere = ops.getUnknownLoc();
    OwningOpRef<ModuleOp> module = ModuleOp::create(nowhere);
    (*module)->setAttrs(function->getParentOp()->getAttrs());
    ops.setInsertionPointToEnd(module->getBody());
    auto part = ops.create<func::FuncOp>(nowhere, "main", ops.getFunctionType({}, {}));
    graph::Sizes sizes = sizesFor(segment, cut, passed);
    for (auto [output, result] : llvm::enumerate(segment.results))
      if (auto concat = result.getDefiningOp<graph::ConcatOp>(); linear.appends.contains(result))
        sizes.aliases.push_back({static_cast<int64_t>(output),
                                 argumentFor(segment, concat.getInputs().front()),
                                 static_cast<int64_t>(concat.getAxis())});
    sizes.store(part);
    deviceSizesFor(segment, position, passed).store(part);

    Block *body = part.addEntryBlock();
    body->addArgument(graph::TensorType::get(passed, ops.getI8Type()), nowhere);
    IRMapping copies;
    for (Value argument : segment.arguments)
      copies.map(argument, body->addArgument(argument.getType(), nowhere));
    ops.setInsertionPointToEnd(body);
    SmallVector<Operation *> ordered(segment.ops.getArrayRef());
    llvm::sort(ordered, std::mem_fn(&Operation::isBeforeInBlock));
    for (Operation *op : ordered)
      ops.clone(*op, copies);
    ops.create<func::ReturnOp>(nowhere, llvm::map_to_vector(segment.results, [&](Value value) {
                                 return copies.lookup(value);
                               }));
    part.setType(ops.getFunctionType(body->getArgumentTypes(), {}));
    tidy(part, graph::analyzerFor(part));

    auto nameOf = [&](Value value) {
      SmallVector<StringRef> nodes = graph::nodeNames(value.getLoc());
      return ops.getStringAttr(nodes.empty() ? cut.node : nodes.front());
    };
    part.setArgAttr(0, graph::kNameAttr, ops.getStringAttr("sizes"));
    for (auto [index, value] : llvm::enumerate(segment.arguments))
      part.setArgAttr(index + 1, graph::kNameAttr, nameOf(value));
    for (auto [index, value] : llvm::enumerate(segment.results))
      part.setResultAttr(index, graph::kNameAttr, nameOf(value));
    return module;
  }

  void markDeadRegisters() {
    std::vector<size_t> first(flow.numRegisters, SIZE_MAX), last(flow.numRegisters);
    std::fill_n(first.begin(), flow.inputs.size(), 0);
    for (auto [position, instruction] : llvm::enumerate(flow.instructions)) {
      for (uint32_t index : llvm::concat<uint32_t>(instruction.inputs, instruction.outputs)) {
        first[index] = std::min(first[index], position + 1);
        last[index] = position;
      }
      // What a loop uses of the values before it is needed until the loop ends.
      auto head = static_cast<size_t>(instruction.number);
      if (instruction.op == FlowOp::JumpUnless && head <= position)
        for (auto [made, used] : llvm::zip(first, last))
          used = made <= head && used >= head ? position : used;
    }
    for (auto [index, position] : llvm::enumerate(last))
      if (position + 1 < flow.instructions.size())
        flow.instructions[position + 1].dead.push_back(index);
  }

  func::FuncOp function;
  const LinearFlow &linear;
  ArrayRef<Recorded> recorded;
  const DenseMap<Operation *, unsigned> &scopes;
  Flow &flow;
  graph::Sizes known;
  sym::Valuation typical;
  /// By the position of their cut.
  std::vector<Segment> segments;
  SmallVector<size_t> cuts;
  /// They follow from constants and sizes, and cheaply.
  DenseSet<Operation *> dataFree;
  DenseMap<Operation *, size_t> owners;
  DenseMap<std::pair<Value, size_t>, uint32_t> registers;
  /// The reserved registers that results go into.
  DenseMap<Value, Value> targets;
};

} // namespace

std::vector<OwningOpRef<ModuleOp>> FlowBuilder::outline(ArrayRef<Tensor> outputs, Flow &flow) {
  cut();
  record(FlowOp::Return, outputs);
  Expr unknown =
      addVariableNamed(fmt::format("unknown{}", std::max<size_t>(variables.size(), 1)), 1);
  graph::Sizes known = graph::Sizes::of(function);
  auto followsFromInputs = [&](sym::SymbolSet symbols) {
    return !dependOn(std::move(symbols), variables, known.definitions);
  };
  Draft draft{function, std::move(recorded), std::move(scopes), std::move(bounds)};
  for (const auto &[value, form] : forms)
    if (form.isList() || form.rank != Form::Rank::Known)
      draft.irregular.insert(value);
  for (auto [port, output] : llvm::zip_equal(flow.outputs, outputs)) {
    for (const Expr &size : output.shape())
      port.shape.push_back(followsFromInputs(size.symbols()) ? size : unknown);
    draft.hasOpenShapes |= llvm::is_contained(port.shape, unknown);
  }

  hoistInvariants(draft);
  mergeEqualWork(draft, equal);
  dropUnusedReads(draft);
  Residence residence = Residence::choose(draft, variables.front());
  for (const auto &[symbol, most] : residence.most) {
    if (!draft.bounds.contains(symbol))
      continue;
    flow.bounds.emplace(symbol, draft.bounds.at(symbol));
    // A short list is usually full, and of many candidates few pass.
    known.typical[symbol] = std::min(most, std::max<int64_t>(most / 8, 1024));
  }
  known.store(function);
  flow.onDevice = residence.symbols;
  flow.isCapturable = residence.isCapturable;
  flow.variables = variables;
  flow.sizes = {.definitions = known.definitions, .typical = graph::typicalSizes(function)};
  llvm::copy_if(
      known.requirements, std::back_inserter(flow.sizes.requirements),
      [&](const graph::Requirement &each) { return followsFromInputs(each.condition.symbols()); });
  LinearFlow linear = linearize(draft, residence, variables.front());
  return Outliner(draft, linear, folder, flow).run();
}

} // namespace onnxc::importer
