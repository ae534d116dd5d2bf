// Branches and loops. Their bodies are imported again until the forms of their results are settled.
#include "compiler/onnx/flow/FlowBuilder.h"

#include "compiler/onnx/Types.h"
#include "compiler/onnx/model/Error.h"
#include "runtime/format/Model.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace onnxc::importer {
using format::FlowOp;

/// A loop of this many rounds is written out, so that it needs no CPU and fuses.
static constexpr int64_t kMaxUnrolledRounds = 4;
/// Nested ones are, from the innermost on, while no body is imported more often than this.
static constexpr int64_t kMaxImportsOfBody = 32;
/// Exporters write a count like INT64_MAX for "no limit".
static constexpr int64_t kEndless = int64_t{1} << 62;

Form FlowBuilder::unite(Form a, const Form &other, const sym::SymbolSet &visible) const {
  using Rank = Form::Rank;
  if (a.type != other.type || a.isSequence != other.isSequence)
    fail("a value is {}{} in one place and {}{} in another", a.isSequence ? "a sequence of " : "",
         nameOf(a.type), other.isSequence ? "a sequence of " : "", nameOf(other.type));
  a.isOptional |= other.isOptional;
  if (a.rank == Rank::NotYet) {
    a.rank = other.rank;
    a.shape = other.shape;
  } else if (other.rank != Rank::NotYet &&
             (a.rank != other.rank || a.shape.size() != other.shape.size())) {
    a.rank = Rank::Unknown;
    a.shape.clear();
  }
  for (auto [axis, size] : llvm::enumerate(a.shape)) {
    const std::optional<Expr> &second = other.rank == Rank::NotYet ? size : other.shape[axis];
    if (size && (!second || !std::ranges::includes(visible, size->symbols()) ||
                 !facts.canProveEqual(*size, *second)))
      size.reset();
  }
  return a;
}

void FlowBuilder::enter(const sym::Cond &condition) {
  scope = numScopes++;
  bool wasChecked = checked == graph::Sizes::of(function).requirements.size();
  b.require(condition, [] { return "its condition must hold"; });
  if (wasChecked)
    checked = graph::Sizes::of(function).requirements.size();
}

bool FlowBuilder::chooseRank(const sym::Cond &condition, bool isUsual) {
  for (bool holds : {true, false}) {
    // The analyzer need not prove all that it was told.
    sym::Cond way = holds ? condition : !condition;
    if (facts.canProve(way) ||
        llvm::any_of(graph::Sizes::of(function).requirements,
                     [&](const graph::Requirement &each) { return each.condition == way; }))
      return holds;
  }
  if (forksOnRanks)
    throw RankChoice{condition, isUsual};
  sym::Cond usual = isUsual ? condition : !condition;
  b.require(usual, [&] {
    return fmt::format("a rank depends on whether {}, and only that case is compiled; --dim or "
                       "--bind chooses the other",
                       usual);
  });
  return isUsual;
}

Tensors FlowBuilder::branch(const sym::Cond &condition, Branch ifTrue, Branch ifFalse) {
  if (facts.canProve(condition) || facts.canProve(!condition))
    return facts.canProve(condition) ? ifTrue() : ifFalse();
  std::array<SmallVector<int64_t>, 2> ranks;
  auto side = [&](size_t number, Branch make) {
    Tensors values = make();
    ranks[number] = llvm::map_to_vector(values, std::mem_fn(&Tensor::rank));
    return values;
  };
  if (std::optional<Tensors> merged = tryBranch(
          condition, [&] { return side(0, ifTrue); }, [&] { return side(1, ifFalse); },
          [&] { return ranks[0] == ranks[1]; }))
    return *merged;
  // PyTorch exports a squeeze of a dynamic axis so.
  bool isUsual = condition.evaluate(graph::typicalSizes(function)).value_or(true);
  return chooseRank(condition, isUsual) ? ifTrue() : ifFalse();
}

std::optional<Tensors> FlowBuilder::tryBranch(const sym::Cond &condition, Branch ifTrue,
                                              Branch ifFalse, function_ref<bool()> joins) {
  Knowledge before = save();
  auto undo = llvm::make_scope_exit([&] { abandon(before); });
  cut();
  Knowledge outside = save();
  std::array<size_t, 2> jumps = {}, moves = {};
  std::array<SmallVector<Form>, 2> results;
  SmallVector<int64_t> ranks;
  for (size_t side : {0, 1}) {
    jumps[side] = recorded.size();
    record(FlowOp::JumpUnless, {}, {}, side == 0 ? sym::select(condition, 1, 0) : 0);
    enter(side == 0 ? condition : !condition);
    Tensors values = side == 0 ? ifTrue() : ifFalse();
    cut();
    record(FlowOp::Move, values);
    moves[side] = recorded.size() - 1;
    results[side] = llvm::map_to_vector(values, [&](Tensor value) { return formOf(value); });
    ranks.resize(values.size());
    for (auto [rank, value] : llvm::zip(ranks, values))
      rank = std::max(rank, value.rank());
    restore(outside);
  }
  recorded[jumps[0]].number = static_cast<int64_t>(jumps[1]) + 1;
  recorded[jumps[1]].number = std::ssize(recorded);
  if (results[0].size() != results[1].size())
    fail("its branches give {} and {} results", results[0].size(), results[1].size());
  undo.release();
  if (!joins()) {
    rewind(before);
    return std::nullopt;
  }

  std::array known = {facts.assuming(condition), facts.assuming(!condition)};
  Tensors merged;
  for (auto [first, second, rank] : llvm::zip(results[0], results[1], ranks)) {
    // A side may have put in a size what its condition says.
    for (auto [x, y] : llvm::zip(first.shape, second.shape)) {
      auto serves = [&](size_t side, const Expr &size) {
        return std::ranges::includes(outside.symbols, size.symbols()) &&
               known[side].canProveEqual(*x, *y);
      };
      if (x && y && x != y && serves(0, *y))
        x = y;
      else if (x && y && x != y && serves(1, *x))
        y = x;
    }
    Form form = unite(first, second, outside.symbols);
    if (form.isList() || form.rank == Form::Rank::Known) {
      measure(merged.emplace_back(addRegister(form)), form);
    } else {
      merged.push_back(addRegister({form.type, decltype(form.shape)(rank)}));
      declare(merged.back(), form);
    }
    for (size_t move : moves)
      recorded[move].writes.push_back(merged.back());
  }
  return merged;
}

void FlowBuilder::refuse(const std::string &message) { record(FlowOp::Fail).message = message; }

SmallVector<DataType> FlowBuilder::typesOf(Branch make) {
  Knowledge before = save();
  auto undo = llvm::make_scope_exit([&] { abandon(before); });
  scope = numScopes++;
  auto types = llvm::map_to_vector(make(), [&](Tensor value) { return typeOf(value); });
  undo.release();
  rewind(before);
  return types;
}

FlowBuilder::Round FlowBuilder::importBody(Nest &inner, Body body, const Expr &round,
                                           ArrayRef<Tensor> carried) {
  std::swap(nest, inner);
  auto leave = llvm::make_scope_exit([&] { std::swap(nest, inner); });
  return body(round, carried);
}

Tensors FlowBuilder::unroll(int64_t count, Tensors carried, Body body) {
  SmallVector<Tensors> stacks;
  for (int64_t round : llvm::seq(count)) {
    // More is known of one round than of all, so the hints would be too vague.
    Nest inner{.importsAround = nest.importsAround * (count + 1)};
    Round result = importBody(inner, body, round, carried);
    nest.importsWithin = std::max(nest.importsWithin, inner.importsWithin * (count + 1));
    carried = result.carried;
    stacks.resize(result.stacked.size());
    for (auto [stack, value] : llvm::zip_equal(stacks, result.stacked))
      stack.push_back(b.unsqueeze(value, {0}));
  }
  for (const Tensors &stack : stacks)
    carried.push_back(b.concat(stack, 0));
  return carried;
}

/// Lets the sizes vary that did so before.
static void widen(Form &form, const Form &earlier) {
  if (form.rank != earlier.rank || form.shape.size() != earlier.shape.size())
    return;
  for (auto [size, before] : llvm::zip(form.shape, earlier.shape))
    if (!before)
      size.reset();
}

static bool changesRank(ArrayRef<Tensor> before, ArrayRef<Tensor> after) {
  return !llvm::equal(before, after, [](Tensor a, Tensor b) { return a.rank() == b.rank(); });
}

Tensors FlowBuilder::loop(const std::optional<Expr> &limit, const sym::Cond &starts,
                          ArrayRef<Tensor> initial, Body body) {
  std::optional<Expr> count = limit && limit->constant() < kEndless
                                  ? std::optional(facts.simplify(max(*limit, 0)))
                                  : std::nullopt;
  SmallVector<Form> stacked;
  if (std::optional<Tensors> results = repeat(count, starts, initial, body, stacked))
    return *results;
  if (chooseRank(count ? starts && *count > 0 : starts, /*isUsual=*/true))
    return peel(count, initial, body, 1);
  Tensors results(initial);
  for (const Form &form : stacked) {
    Shape shape = {0};
    for (const std::optional<Expr> &size : form.shape)
      shape.push_back(size.value_or(0));
    Tensor zero = b.scalar(0, toElementType(form.type, function.getContext()));
    results.push_back(retype(b.broadcast(zero, shape), form.type));
  }
  return results;
}

Tensors FlowBuilder::peel(const std::optional<Expr> &count, ArrayRef<Tensor> initial, Body body,
                          int numPeeled) {
  if (numPeeled > kMaxUnrolledRounds)
    fail("a value that it carries keeps changing its rank");
  Nest inner{.importsAround = nest.importsAround * 2};
  Round first = importBody(inner, body, 0, initial);
  std::optional<Expr> left = count ? std::optional(facts.simplify(*count - 1)) : std::nullopt;
  sym::Cond goesOn = first.goesOn ? conditionOf(first.goesOn) : sym::Cond();
  auto later = [&](const Expr &round, ArrayRef<Tensor> carried) {
    return body(round + 1, carried);
  };
  SmallVector<Form> stacked;
  std::optional<Tensors> rest = repeat(left, goesOn, first.carried, later, stacked);
  if (!rest) {
    b.require(left ? goesOn && *left > 0 : goesOn, [&] {
      return fmt::format("it must run over {} rounds, in which a carried value changes its rank",
                         numPeeled);
    });
    rest = peel(left, first.carried, later, numPeeled + 1);
  }
  for (auto [stack, value] : llvm::zip(llvm::drop_begin(*rest, initial.size()), first.stacked)) {
    if (stack.rank() != value.rank() + 1)
      fail("a scan output changes its rank");
    stack =
        b.concat({b.unsqueeze(value, {0}), b.regroup(stack, 1, stack.rank(), value.shape())}, 0);
  }
  return *rest;
}

std::optional<Tensors> FlowBuilder::repeat(const std::optional<Expr> &count,
                                           const sym::Cond &starts, ArrayRef<Tensor> initial,
                                           Body body, SmallVector<Form> &stacked) {
  Knowledge before = save();
  auto forms = llvm::map_to_vector(initial, [&](Tensor value) { return formOf(value); });
  LoopHint ownHint;
  if (nest.hints && nest.hints->size() == nest.numLoops)
    nest.hints->emplace_back();
  LoopHint &hint = nest.hints
                       ? *std::next(nest.hints->begin(), static_cast<ptrdiff_t>(nest.numLoops++))
                       : ownHint;
  for (auto [form, earlier] : llvm::zip(forms, hint.carried))
    widen(form, earlier);
  for (size_t &numStacked = hint.numStacked;; rewind(before)) {
    Expr round = addVariable("round", 1), goesOn = addVariable("more", 1);
    Tensors carried, stacks;
    for (const Form &form : forms)
      carried.push_back(addRegister(form));
    while (stacks.size() < numStacked)
      stacks.push_back(nothing({.type = DataType::UInt8, .isSequence = true}));
    cut();
    record(FlowOp::Move, initial, carried);
    record(FlowOp::Set, {}, {}, {0, sym::select(starts, 1, 0)}, {round, goesOn});
    size_t head = recorded.size();
    for (auto [value, form] : llvm::zip(carried, forms))
      measure(value, form);
    size_t exit = recorded.size();
    sym::Cond isBelowCount = count ? round < *count : sym::Cond();
    record(FlowOp::JumpUnless, {}, {}, sym::select(isBelowCount && ne(goesOn, 0), 1, 0));

    Knowledge outside = save();
    enter(facts.canProve(!isBelowCount) ? sym::Cond() : isBelowCount);
    Nest inner{.hints = &hint.inner, .importsAround = nest.importsAround};
    auto undo = llvm::make_scope_exit([&] { abandon(before); });
    Round result = importBody(inner, body, round, carried);
    undo.release();
    nest.importsWithin = std::max(nest.importsWithin, inner.importsWithin);
    if (result.carried.size() != carried.size())
      fail("its body gives {} carried values, but takes {}", result.carried.size(), carried.size());
    // One segment computes all that the round gives.
    Tensors given = result.carried;
    given.append(result.stacked);
    Tensors kept =
        llvm::map_to_vector<4>(given, [&](Tensor) { return addRegister({DataType::UInt8}); });
    cut();
    record(FlowOp::Move, given, kept);
    sym::Cond next = result.goesOn ? conditionOf(result.goesOn) : sym::Cond();
    for (auto [stack, value] : llvm::zip(stacks, ArrayRef(kept).drop_front(carried.size())))
      record(FlowOp::Insert, {stack, value}, stack);
    record(FlowOp::Move, ArrayRef(kept).take_front(carried.size()), carried);
    record(FlowOp::Set, {}, {}, {round + 1, sym::select(next, 1, 0)}, {round, goesOn});
    record(FlowOp::JumpUnless, {}, {}, Expr(0)).number = static_cast<int64_t>(head);
    recorded[exit].number = std::ssize(recorded);

    bool isCounted = count && next.isTrue() && starts.isTrue();
    if (int64_t rounds = isCounted ? count->constant().value_or(0) : 0;
        rounds > 0 && rounds <= kMaxUnrolledRounds &&
        (nest.importsAround * (rounds + 1) * inner.importsWithin <= kMaxImportsOfBody ||
         changesRank(carried, result.carried))) {
      rewind(before);
      return unroll(rounds, Tensors(initial), body);
    }
    if (changesRank(carried, result.carried)) {
      for (Tensor value : result.stacked)
        stacked.push_back(unite(formOf(value), formOf(value), before.symbols));
      rewind(before);
      return std::nullopt;
    }
    bool isSettled = std::exchange(numStacked, result.stacked.size()) == result.stacked.size();
    for (auto [form, value] : llvm::zip(forms, result.carried)) {
      Form united = unite(form, formOf(value), before.symbols);
      isSettled &= std::exchange(form, united) == united;
    }
    if (!isSettled)
      continue;

    hint.carried = forms;
    restore(outside);
    for (auto [stack, value] : llvm::zip(stacks, result.stacked)) {
      Form form = unite(formOf(value), formOf(value), before.symbols);
      if (form.isList())
        fail("a scan output must be a tensor");
      form.shape.insert(form.shape.begin(), isCounted ? *count : round);
      auto ifEmpty = llvm::map_to_vector(
          form.shape, [](const std::optional<Expr> &size) { return size.value_or(0); });
      carried.push_back(produce(FlowOp::Stack, stack, form, ifEmpty));
    }
    return carried;
  }
}

} // namespace onnxc::importer
