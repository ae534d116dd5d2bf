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
  assume(condition);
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
  std::vector<Region> sides;
  std::array<SmallVector<Form>, 2> results;
  std::array<sym::Analyzer, 2> atEnd;
  SmallVector<int64_t> ranks;
  for (size_t side : {0, 1}) {
    enter(side == 0 ? condition : !condition);
    Tensors values = side == 0 ? ifTrue() : ifFalse();
    cut();
    sides.push_back(takeRegion(outside.numRecorded, values));
    results[side] = llvm::map_to_vector(values, [&](Tensor value) { return formOf(value); });
    ranks.resize(values.size());
    for (auto [rank, value] : llvm::zip(ranks, values))
      rank = std::max(rank, value.rank());
    atEnd[side] = facts;
    restore(outside);
  }
  if (results[0].size() != results[1].size())
    fail("its branches give {} and {} results", results[0].size(), results[1].size());
  undo.release();
  if (!joins()) {
    rewind(before);
    return std::nullopt;
  }

  std::array known = {facts.assuming(condition), facts.assuming(!condition)};
  Tensors merged;
  // Dimensions that are equal on both sides share a variable.
  SmallVector<std::pair<Expr, Expr>> pairs;
  Shape lengths;
  auto lengthFor = [&](const Expr &x, const Expr &y, int64_t typical) {
    size_t number = llvm::find(pairs, std::pair(x, y)) - pairs.begin();
    if (number == pairs.size()) {
      pairs.emplace_back(x, y);
      lengths.push_back(addVariable("length", typical));
      bounds.emplace(lengths.back().name(), max(x, y));
      std::array most = {atEnd[0].range(x).max, atEnd[1].range(y).max};
      if (most[0] && most[1])
        assume(lengths.back() <= std::max(*most[0], *most[1]));
    }
    return lengths[number];
  };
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
    if (!form.isList() && form.rank != Form::Rank::Known) {
      merged.push_back(addRegister({form.type, decltype(form.shape)(rank)}));
      declare(merged.back(), form);
      continue;
    }
    int64_t typical = graph::typicalLength(llvm::count(form.shape, std::nullopt));
    for (auto [axis, size] : llvm::enumerate(form.shape))
      if (!size && !form.isList())
        size = lengthFor(*first.shape[axis], *second.shape[axis], axis == 0 ? 1 : typical);
    merged.push_back(addRegister(form));
  }
  Recorded &branch = record(FlowOp::If, {}, merged, {}, lengths);
  branch.condition = condition;
  branch.regions = std::move(sides);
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
  for (;; rewind(before)) {
    Recorded loop{{.op = FlowOp::While, .node = node}, {initial.begin(), initial.end()}, {}, scope};
    loop.condition = starts;
    loop.count = count;
    Expr round = loop.round = addVariable("round", 1);
    loop.more = addVariable("more", 1);
    Tensors carried;
    for (const Form &form : forms) {
      loop.writes.push_back(carried.emplace_back(addRegister(form)));
      loop.variables.append(variablesOf(carried.back(), form));
    }
    cut();
    sym::Cond isBelowCount = count ? round < *count : sym::Cond();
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
    Tensors kept = llvm::map_to_vector<4>(given, [&](Tensor value) {
      Form form = formOf(value);
      Tensor copy = addRegister(
          form.isList() ? form : Form{form.type, {value.shape().begin(), value.shape().end()}});
      declare(copy, form);
      return copy;
    });
    cut();
    record(FlowOp::Move, given, kept);
    sym::Cond next = loop.goesOn = result.goesOn ? conditionOf(result.goesOn) : sym::Cond();
    cut();
    loop.regions.push_back(takeRegion(outside.numRecorded, kept));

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
    bool isSettled = true;
    for (auto [form, value] : llvm::zip(forms, result.carried)) {
      Form united = unite(form, formOf(value), before.symbols);
      isSettled &= std::exchange(form, united) == united;
    }
    if (!isSettled)
      continue;

    hint.carried = forms;
    boundCarried(loop);
    restore(outside);
    for (Tensor value : result.stacked) {
      Form form = unite(formOf(value), formOf(value), before.symbols);
      if (form.isList())
        fail("a scan output must be a tensor");
      // What held in the body need not hold if it never ran.
      for (std::optional<Expr> &size : form.shape)
        if (size && !facts.canProve(*size >= 0))
          size = max(*size, 0);
      form.shape.insert(form.shape.begin(), isCounted ? *count : round);
      loop.writes.push_back(carried.emplace_back(addRegister(form)));
      loop.variables.append(variablesOf(carried.back(), form));
    }
    recorded.push_back(std::move(loop));
    return carried;
  }
}

/// A length that grows by a bounded step in each round is bounded by the count. It needs the facts
/// of the body's end.
void FlowBuilder::boundCarried(const Recorded &loop) {
  if (loop.count)
    bounds.emplace(loop.round.name(), *loop.count);
  struct Length {
    Expr variable, first, next, step;
  };
  SmallVector<Length> lengths;
  for (auto [first, carried, next] : llvm::zip(loop.reads, loop.writes, loop.regions[0].yields))
    for (auto [axis, size] : llvm::enumerate(graph::typeOf(carried).getShape()))
      if (llvm::is_contained(loop.variables, size))
        lengths.push_back(
            {size, graph::typeOf(first).getDim(axis), graph::typeOf(next).getDim(axis)});
  // Where lengths must be equal, as those of keys and values, one may follow from another.
  bool areLinked = false;
  for (Length &length : lengths) {
    length.step = length.next - length.variable;
    if (std::optional<int64_t> most = facts.range(length.step).max) {
      length.step = *most;
      continue;
    }
    for (const Length &other : lengths) {
      if (std::optional<int64_t> most = facts.range(length.next - other.variable).max) {
        length.step = *most;
        areLinked = true;
        break;
      }
    }
  }
  for (const Length &length : lengths) {
    Expr first = length.first, step = max(length.step, 0);
    for (const Length &other : areLinked ? ArrayRef(lengths) : ArrayRef<Length>())
      first = max(first, other.first), step = max(step, other.step);
    if (step.is(0) || loop.count)
      bounds.emplace(length.variable.name(), first + step * loop.count.value_or(0));
  }
}

} // namespace onnxc::importer
