#include "compiler/onnx/flow/Linearize.h"

#include "ir/graph/Builder.h"
#include "runtime/format/Model.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;
using graph::Shape;
using graph::Tensor;
using graph::typeOf;
using sym::Expr;

namespace {
using Values = SmallVector<Value>;

Expr asNumber(const sym::Cond &condition) { return sym::select(condition, 1, 0); }

class Linearizer : public OpBuilder::Listener {
public:
  Linearizer(Draft &draft, const Residence &residence, Expr seed)
      : draft(draft), residence(residence), seed(std::move(seed)),
        ops(OpBuilder::atBlockEnd(&draft.function.front(), this)),
        b(ops, ops.getUnknownLoc(), noFacts), i64(ops.getI64Type()) {}

  LinearFlow run() && {
    // For the gate, if it is needed.
    emit(FlowOp::Move);
    newCut();
    for (Recorded &step : draft.steps) {
      size_t start = steps.size();
      bool hadGate = flow.gate != nullptr;
      lower(step);
      if (flow.gate && !hadGate)
        flow.firstGated = start;
    }
    joinReads(flow, draft.function);
    if (flow.gate)
      openGate();
    return std::move(flow);
  }

private:
  /// A region, and what holds at its last cut.
  struct Place {
    unsigned scope = 0;
    std::vector<graph::Requirement> requirements;
  };

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    draft.scopes[op] = place.scope;
  }

  //===- Instructions -===//

  Recorded &emit(FlowOp op, ArrayRef<Value> reads = {}, ArrayRef<Value> writes = {},
                 ArrayRef<Expr> sizes = {}, ArrayRef<Expr> variables = {}) {
    return steps.emplace_back(
        Recorded{{.op = op, .sizes = Shape(sizes), .variables = Shape(variables), .node = node},
                 Values(reads),
                 Values(writes),
                 place.scope});
  }

  Recorded &newCut() {
    Recorded &call = emit(FlowOp::Call);
    call.requirements = place.requirements;
    call.checked = call.requirements.size();
    return call;
  }

  Recorded &cut() {
    const Recorded &last = steps.back();
    return last.op == FlowOp::Call && last.scope == place.scope && last.writes.empty()
               ? steps.back()
               : newCut();
  }

  Value addRegister(ArrayRef<Expr> shape, Type element) {
    return draft.function.front().addArgument(graph::TensorType::get(shape, element),
                                              ops.getUnknownLoc());
  }

  /// Registers with the values, which segments from here on can read.
  Values hold(ArrayRef<Value> values) {
    Values held = llvm::map_to_vector(values, [&](Value value) {
      return addRegister(typeOf(value).getShape(), typeOf(value).getElementType());
    });
    cut();
    emit(FlowOp::Move, values, held);
    return held;
  }

  void reserve(ArrayRef<Value> registers) {
    for (Value each : registers)
      emit(FlowOp::Reserve, {}, each, typeOf(each).getShape()).number =
          graph::byteWidth(typeOf(each).getElementType());
  }

  /// An op of its own, whose result can have a memory of its own.
  Value copyOf(Value value, ArrayRef<Expr> shape) {
    return ops.create<graph::ReshapeOp>(
        nameOfNode(), graph::TensorType::get(shape, typeOf(value).getElementType()), value);
  }
  Value copyOf(Value value) { return copyOf(value, typeOf(value).getShape()); }

  /// The registers have been reserved.
  static void write(Recorded &call, ArrayRef<Value> values, ArrayRef<Value> registers) {
    llvm::append_range(call.reads, values);
    llvm::append_range(call.writes, registers);
  }

  Value vectorOf(ArrayRef<Expr> sizes) { return b.sizes(sizes, std::ssize(sizes), i64); }

  /// A register for variables on the device, after `skipped` other elements.
  Value addHome(ArrayRef<Expr> variables, int64_t skipped = 0) {
    Value vector = addRegister(Expr(skipped + std::ssize(variables)), i64);
    for (const Expr &variable : variables)
      flow.homes[variable.name()] = {vector, skipped++};
    return vector;
  }

  Location nameOfNode() { return NameLoc::get(ops.getStringAttr(node)); }

  void lower(Recorded &step) {
    node = step.node;
    b.setLocation(nameOfNode());
    switch (step.op) {
    case FlowOp::Call:
      return lowerCall(step);
    case FlowOp::Read:
    case FlowOp::ReadSigned:
      if (residence.holds(step.variables.front()))
        return lowerRead(step);
      step.message = residence.reasons.at(step.variables.front().name());
      break;
    case FlowOp::Set:
      if (residence.holds(step.variables.front()))
        return lowerDraw(step);
      break;
    case FlowOp::Measure:
      return measure(step.reads, step.variables);
    case FlowOp::If:
      return lowerIf(step);
    case FlowOp::While:
      return residence.steers(step) ? lowerLoopOnDevice(step) : lowerLoopOnCpu(step);
    case FlowOp::Return:
      addShapes(step);
      break;
    default:
      break;
    }
    steps.push_back(std::move(step));
  }

  /// Leaves the region's place, until the result is dropped.
  [[nodiscard]] std::unique_ptr<llvm::SaveAndRestore<Place>> lower(Region &region) {
    auto outer = std::make_unique<llvm::SaveAndRestore<Place>>(place);
    std::string own = node;
    auto first =
        llvm::find_if(region.steps, [](const Recorded &x) { return x.op == FlowOp::Call; });
    place.scope = first->scope;
    place.requirements.assign(first->requirements.begin(),
                              first->requirements.begin() + static_cast<ptrdiff_t>(first->checked));
    for (Recorded &step : region.steps)
      lower(step);
    node = own;
    b.setLocation(nameOfNode());
    return outer;
  }

  //===- Sizes on the device -===//

  /// The message names its node already.
  Tensor check(Tensor holds, Tensor value, StringRef message, const Expr &shown) {
    b.setLocation(ops.getUnknownLoc());
    Tensor flag = b.check(holds, value, 0,
                          escaped(fmt::format("{}; here {}", message.str(), shown)) + " = {value}");
    b.setLocation(nameOfNode());
    return flag;
  }

  /// A segment before the call's checks what the CPU cannot, and else closes the gate.
  void lowerCall(Recorded &call) {
    auto first = call.requirements.begin() + static_cast<ptrdiff_t>(call.checked);
    auto end = std::stable_partition(first, call.requirements.end(), [&](const auto &requirement) {
      return residence.holds(requirement.condition.symbols());
    });
    place.requirements.assign(call.requirements.begin(), first);
    Tensor all;
    for (const auto &[condition, message] : llvm::make_range(first, end)) {
      sym::SymbolSet used = condition.symbols();
      Expr shown = Expr::symbol(*llvm::find_if(
          used, [&](const std::string &symbol) { return residence.symbols.contains(symbol); }));
      if (llvm::is_contained(settled, condition))
        continue;
      Tensor flag = check(b.tensor(vectorOf(asNumber(condition))) > 0, b.tensor(vectorOf(shown)),
                          message, shown);
      all = all ? all & flag : flag;
    }
    if (all) {
      flow.gate = flow.gate ? flow.gate : addRegister(Expr(1), i64);
      write(newCut(), copyOf(b.cast(all, i64)), flow.gate);
    }
    call.checked = end - call.requirements.begin();
    place.requirements = call.requirements;
    steps.push_back(std::move(call));
  }

  void openGate() {
    place = {};
    steps.front() = {
        {.op = FlowOp::Reserve, .sizes = {1}, .number = sizeof(int64_t)}, {}, {flow.gate}};
    // The model's first segment can do it, if that comes before the first check.
    bool isEarly = steps[2].op == FlowOp::Call && flow.firstGated > 2;
    write(steps[isEarly ? 2 : 1], copyOf(vectorOf(Expr(1))), flow.gate);
    for (Recorded &step : llvm::drop_begin(steps, flow.firstGated))
      if (step.op == FlowOp::While)
        step.reads.push_back(flow.gate);
  }

  /// A value that is out of its range becomes 0, so that kernels stay within their buffers.
  void lowerRead(const Recorded &read) {
    Tensor values = b.tensor(read.reads.front());
    values = b.reshape(values, values.type().getNumElements());
    Shape variables = read.variables;
    if (read.op == FlowOp::ReadSigned) {
      values = b.concat({b.max(values, 0), -b.clamp(values, -INT64_MAX, 0)}, 0);
      for (size_t i = 0, half = variables.size() / 2; i < variables.size(); ++i)
        variables[i] = read.variables[i % half * 2 + i / half];
    } else if (read.mayBeNegative) {
      values = b.select(b.check(values >= 0, values, 0, "the size {value} must not be negative"),
                        values, 0);
    }
    if (auto claim = residence.claims.find(variables.front().name());
        claim != residence.claims.end()) {
      const Expr &most = draft.bounds.at(claim->first);
      values = b.select(check(values <= most, values, claim->second, variables.front()), values, 0);
      settled.push_back(variables.front() <= most);
    }
    emit(FlowOp::Move, Value(values), addHome(variables));
  }

  void lowerDraw(const Recorded &set) {
    for (const Expr &variable : {seed, set.variables.front()})
      emit(FlowOp::State, {},
           flow.homes.contains(variable.name()) ? flow.homes.at(variable.name()).vector
                                                : addHome(variable),
           {}, variable);
    write(newCut(), copyOf(vectorOf(set.sizes)),
          flow.homes.at(set.variables.front().name()).vector);
  }

  /// The caller gets the outputs' real shapes from the device.
  void addShapes(Recorded &end) {
    flow.endOfGated = steps.size();
    Shape all;
    for (Value output : end.reads)
      llvm::append_range(all, typeOf(output).getShape());
    end.number = residence.holds(symbolsIn(all));
    if (end.number == 0 && (!draft.hasOpenShapes || !residence.isCapturable))
      return;
    Tensor shapes = b.tensor(vectorOf(all));
    if (flow.gate) {
      end.reads = hold(end.reads);
      flow.endOfGated = steps.size();
      shapes = shapes * b.tensor(flow.gate);
      cut();
    }
    end.reads.push_back(shapes);
  }

  //===- Regions -===//

  void measure(ArrayRef<Value> registers, ArrayRef<Expr> variables) {
    for (Value each : registers) {
      Shape axes, own;
      for (auto [axis, size] : llvm::enumerate(typeOf(each).getShape())) {
        if (llvm::is_contained(variables, size) && !residence.holds(size)) {
          axes.push_back(static_cast<int64_t>(axis));
          own.push_back(size);
        }
      }
      if (!axes.empty())
        emit(FlowOp::Measure, each, {}, axes, own);
    }
  }

  /// The dimensions of a region's results that vary on the device.
  Shape lengthsOf(const Recorded &step) const {
    return llvm::filter_to_vector<4>(step.variables,
                                     [&](const Expr &size) { return residence.holds(size); });
  }

  /// What those become if the results take these values.
  Shape lengthsFrom(const Recorded &step, ArrayRef<Value> values) const {
    Shape lengths = lengthsOf(step), given(lengths.size(), 0);
    for (auto [merged, value] : llvm::zip(step.writes, values))
      for (auto [size, own] : llvm::zip(typeOf(merged).getShape(), typeOf(value).getShape()))
        if (const Expr *found = llvm::find(lengths, size); found != lengths.end())
          given[found - lengths.begin()] = own;
    return given;
  }

  /// The value in the terms of the result that takes it, but for the dimensions that vary.
  Value conform(const Recorded &step, Value merged, Value value) {
    Shape shape(typeOf(merged).getShape());
    for (auto [size, own] : llvm::zip(shape, typeOf(value).getShape()))
      size = llvm::is_contained(step.variables, size) ? own : size;
    return copyOf(value, shape);
  }

  /// Gives the values to a region's results, and to `vector` the lengths after `first`.
  void yield(const Recorded &step, ArrayRef<Value> values, Value vector, Shape first = {}) {
    bool inPlace = residence.steers(step);
    Values from, to;
    for (auto [merged, value] : llvm::zip(step.writes, values)) {
      bool isBounded = residence.holds(symbolsIn(typeOf(value).getShape()));
      from.push_back(inPlace || isBounded ? conform(step, merged, value) : value);
      to.push_back(merged);
    }
    if (vector) {
      first.append(lengthsFrom(step, values));
      from.push_back(copyOf(vectorOf(first)));
      to.push_back(vector);
    }
    if (inPlace)
      write(cut(), from, to);
    else
      cut(), emit(FlowOp::Move, from, to);
  }

  size_t jumpUnless(const sym::Cond &condition) {
    emit(FlowOp::JumpUnless, {}, {}, asNumber(condition));
    return steps.size() - 1;
  }
  size_t jump() { return jumpUnless(sym::Cond::constant(false)); }
  void land(size_t from) { steps[from].number = std::ssize(steps); }

  void lowerIf(Recorded &branch) {
    Value vector = lengthsOf(branch).empty() ? Value() : addHome(lengthsOf(branch));
    size_t start = 0;
    if (residence.steers(branch)) {
      Values flag = hold(vectorOf(asNumber(branch.condition)));
      reserve(branch.writes);
      reserve(vector ? ArrayRef(vector) : ArrayRef<Value>());
      start = steps.size();
      emit(FlowOp::If, flag);
    } else {
      start = jumpUnless(branch.condition);
    }
    for (Region &side : branch.regions) {
      auto inside = lower(side);
      yield(branch, side.yields, vector);
      size_t end = &side == branch.regions.data() ? jump() : start;
      land(std::exchange(start, end));
    }
    measure(branch.writes, branch.variables);
  }

  static sym::Cond isBelowCount(const Recorded &loop, const Expr &round) {
    return loop.count ? round < *loop.count : sym::Cond();
  }

  void lowerLoopOnCpu(Recorded &loop) {
    Region &body = loop.regions.front();
    size_t numCarried = loop.reads.size();
    Value vector = lengthsOf(loop).empty() ? Value() : addHome(lengthsOf(loop));
    yield(loop, loop.reads, vector);
    Values lists;
    while (lists.size() < body.yields.size() - numCarried)
      emit(FlowOp::Clear, {}, lists.emplace_back(addRegister({}, i64)));
    emit(FlowOp::Set, {}, {}, {0, asNumber(loop.condition)}, {loop.round, loop.more});
    int64_t head = std::ssize(steps);
    measure(ArrayRef(loop.writes).take_front(numCarried), loop.variables);
    size_t exit = jumpUnless(isBelowCount(loop, loop.round) && ne(loop.more, 0));
    {
      auto inside = lower(body);
      for (auto [list, entry] : llvm::zip(lists, llvm::drop_begin(body.yields, numCarried)))
        emit(FlowOp::Insert, {list, entry}, list);
      yield(loop, ArrayRef(body.yields).take_front(numCarried), vector);
      emit(FlowOp::Set, {}, {}, {loop.round + 1, asNumber(loop.goesOn)}, {loop.round, loop.more});
    }
    steps[jump()].number = head;
    land(exit);
    for (auto [list, stack] : llvm::zip(lists, llvm::drop_begin(loop.writes, numCarried))) {
      Shape ifEmpty(typeOf(stack).getShape());
      std::ranges::replace_if(
          ifEmpty, [&](const Expr &x) { return llvm::is_contained(loop.variables, x); }, 0);
      emit(FlowOp::Stack, list, stack, ifEmpty);
      measure(stack, loop.variables);
    }
  }

  /// Its vector has whether it goes on, the round and the lengths. A round ends with two segments:
  /// one computes from the old values, and the next overwrites them.
  void lowerLoopOnDevice(Recorded &loop) {
    Region &body = loop.regions.front();
    size_t numCarried = loop.reads.size();
    Shape variables = {loop.round};
    variables.append(lengthsOf(loop));
    Value vector = addHome(variables, /*skipped=*/1);
    Values carried(ArrayRef(loop.writes).take_front(numCarried)), stacks;
    for (Value result : llvm::drop_begin(loop.writes, numCarried)) {
      Shape shape(typeOf(result).getShape());
      shape.front() = loop.round;
      stacks.push_back(addRegister(shape, typeOf(result).getElementType()));
    }
    reserve(carried), reserve(stacks), reserve(vector);
    yield(loop, loop.reads, vector, {asNumber(loop.condition && isBelowCount(loop, 0)), 0});
    size_t head = steps.size();
    emit(FlowOp::While, vector);
    {
      Recorded &keeps = keeperOf(body);
      Values given = keeps.reads, kept = body.yields;
      // Of a value that only grows, the body keeps what it adds.
      SmallVector<std::optional<int64_t>> growsAlong(numCarried);
      for (auto [number, target] : llvm::enumerate(carried)) {
        if (graph::ConcatOp concat = appendTo(target, given[number])) {
          growsAlong[number] = concat.getAxis();
          Value added = given[number] = keeps.reads[number] = concat.getInputs().back();
          kept[number] = keeps.writes[number] =
              addRegister(typeOf(added).getShape(), typeOf(added).getElementType());
        }
      }
      auto inside = lower(body);
      Shape next = {asNumber(loop.goesOn && isBelowCount(loop, loop.round + 1)), loop.round + 1};
      next.append(lengthsFrom(loop, ArrayRef(body.yields).take_front(numCarried)));
      // What the body only passed on may lie in another carried value's memory.
      Values staged = {vectorOf(next)};
      SmallVector<size_t> passedOn;
      for (auto [number, source] : llvm::enumerate(given)) {
        bool stays = number < numCarried && source == carried[number] && !growsAlong[number];
        if (stays) {
          kept[number] = {};
        } else if (!source.getDefiningOp()) {
          passedOn.push_back(number);
          staged.push_back(copyOf(kept[number]));
        }
      }
      Values held = hold(staged), results, targets;
      for (auto [number, copy] : llvm::zip_equal(passedOn, llvm::drop_begin(held)))
        kept[number] = copy;
      for (auto [target, value, axis] : llvm::zip(carried, kept, growsAlong)) {
        if (!value)
          continue;
        results.push_back(axis ? append(target, value, *axis) : conform(loop, target, value));
        targets.push_back(target);
      }
      for (auto [stack, entry] : llvm::zip(stacks, llvm::drop_begin(kept, numCarried))) {
        results.push_back(append(stack, entry, 0));
        targets.push_back(stack);
      }
      write(newCut(), results, targets);
      // The vector changes last if a copy needs its old sizes.
      bool needsSizes = llvm::any_of(
          results, [&](Value copy) { return residence.holds(symbolsIn(typeOf(copy).getShape())); });
      write(needsSizes ? newCut() : steps.back(), copyOf(held.front()), vector);
    }
    steps[jump()].number = static_cast<int64_t>(head);
    land(head);
    emit(FlowOp::Move, stacks, ArrayRef(loop.writes).drop_front(numCarried));
  }

  /// The step that moves what a loop's body computed to its yields.
  static Recorded &keeperOf(Region &body) {
    return *llvm::find_if(body.steps, [&](const Recorded &step) {
      return step.op == FlowOp::Move && step.writes == body.yields;
    });
  }

  /// Null unless `next` is `old` and then one part, and leaves the elements of `old` where they
  /// are.
  static graph::ConcatOp appendTo(Value old, Value next) {
    auto concat = next.getDefiningOp<graph::ConcatOp>();
    if (!concat || concat.getInputs().size() != 2 || concat.getInputs().front() != old)
      return nullptr;
    ArrayRef<Expr> before = typeOf(old).getShape(), after = concat.getType().getShape();
    size_t axis = concat.getAxis();
    return sym::product(before.take_front(axis)).is(1) &&
                   before.drop_front(axis + 1) == after.drop_front(axis + 1)
               ? concat
               : nullptr;
  }

  /// `added` has one axis less than `old` if it is an entry of a stack.
  Value append(Value old, Value added, int64_t axis) {
    Shape part(typeOf(old).getShape()), whole = part;
    part[axis] = typeOf(added).getRank() < std::ssize(part) ? 1 : typeOf(added).getDim(axis);
    whole[axis] = whole[axis] + part[axis];
    Value longer = ops.create<graph::ConcatOp>(
        nameOfNode(), graph::TensorType::get(whole, typeOf(old).getElementType()),
        ValueRange{old, copyOf(added, part)}, axis);
    flow.appends.insert(longer);
    return longer;
  }

  Draft &draft;
  const Residence &residence;
  Expr seed;
  OpBuilder ops;
  /// The ops that check the facts must not be simplified by them.
  sym::Analyzer noFacts;
  graph::Builder b;
  Type i64;
  LinearFlow flow;
  std::vector<Recorded> &steps = flow.steps;
  Place place;
  std::string node;
  /// Requirements that were checked as their variable was read.
  std::vector<sym::Cond> settled;
};

} // namespace

LinearFlow linearize(Draft &draft, const Residence &residence, const Expr &seed) {
  return Linearizer(draft, residence, seed).run();
}

} // namespace onnxc::importer
