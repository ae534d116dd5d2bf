// Branches and loops become jumps, and what their regions yield is moved to registers.
#include "compiler/onnx/flow/Linearizer.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;
using graph::Shape;
using graph::typeOf;
using sym::Expr;

void Linearizer::measure(ArrayRef<Value> registers, ArrayRef<Expr> variables) {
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

Shape Linearizer::lengthsOf(const Recorded &step) const {
  return llvm::filter_to_vector<4>(step.variables,
                                   [&](const Expr &size) { return residence.holds(size); });
}

Shape Linearizer::lengthsFrom(const Recorded &step, ArrayRef<Value> values) const {
  Shape lengths = lengthsOf(step), given(lengths.size(), 0);
  for (auto [merged, value] : llvm::zip(step.writes, values))
    for (auto [size, own] : llvm::zip(typeOf(merged).getShape(), typeOf(value).getShape()))
      if (const Expr *found = llvm::find(lengths, size); found != lengths.end())
        given[found - lengths.begin()] = own;
  return given;
}

Value Linearizer::conform(const Recorded &step, Value merged, Value value) {
  Shape shape(typeOf(merged).getShape());
  for (auto [size, own] : llvm::zip(shape, typeOf(value).getShape()))
    size = llvm::is_contained(step.variables, size) ? own : size;
  return copyOf(value, shape);
}

void Linearizer::yield(const Recorded &step, ArrayRef<Value> values, Value vector, Shape first) {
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

size_t Linearizer::jumpUnless(const sym::Cond &condition) {
  emit(FlowOp::JumpUnless, {}, {}, asNumber(condition));
  return steps.size() - 1;
}

void Linearizer::lowerIf(Recorded &branch) {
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

sym::Cond Linearizer::isBelowCount(const Recorded &loop, const Expr &round) {
  return loop.count ? round < *loop.count : sym::Cond();
}

void Linearizer::lowerLoopOnCpu(Recorded &loop) {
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

void Linearizer::lowerLoopOnDevice(Recorded &loop) {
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

Recorded &Linearizer::keeperOf(Region &body) {
  return *llvm::find_if(body.steps, [&](const Recorded &step) {
    return step.op == FlowOp::Move && step.writes == body.yields;
  });
}

graph::ConcatOp Linearizer::appendTo(Value old, Value next) {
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

Value Linearizer::append(Value old, Value added, int64_t axis) {
  Shape part(typeOf(old).getShape()), whole = part;
  part[axis] = typeOf(added).getRank() < std::ssize(part) ? 1 : typeOf(added).getDim(axis);
  whole[axis] = whole[axis] + part[axis];
  Value longer = ops.create<graph::ConcatOp>(
      nameOfNode(), graph::TensorType::get(whole, typeOf(old).getElementType()),
      ValueRange{old, copyOf(added, part)}, axis);
  flow.appends.insert(longer);
  return longer;
}

} // namespace onnxc::importer
