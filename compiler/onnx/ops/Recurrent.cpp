// RNN, GRU and LSTM. A layer of the usual cells is one routine. In any other, both directions go
// through one loop, as a batch.
#include "compiler/onnx/ops/Recurrent.h"

#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Quantization.h"
#include "compiler/onnx/ops/Routines.h"
#include "ir/target/Target.h"

#include <cmath>

namespace onnxc::importer {
using routine::Cell;

/// The budget's bytes, and how many of them an f32 weight takes.
static constexpr llvm::StringLiteral kBudgetAttr = "import.cell_budget";

CellBudget::CellBudget(mlir::ModuleOp module, const CompileOptions &options) : module(module) {
  // A block reads about a third of these again at each step, which takes as long as a loop's round.
  constexpr int64_t kBytesOfBlock = 512 << 10, kBlocksOfCluster = 8;
  bool hasClusters = llvm::all_of(options.targets, [](const std::string &name) {
    std::optional<Target> target = Target::find(name);
    return target && target->hasClusters();
  });
  bool narrows = options.precision == "f16" || options.precision == "bf16";
  module->setAttr(kBudgetAttr,
                  mlir::DenseI64ArrayAttr::get(
                      module.getContext(),
                      {kBytesOfBlock * (hasClusters ? kBlocksOfCluster : 1), narrows ? 2 : 4}));
}

CellBudget::~CellBudget() { module->removeAttr(kBudgetAttr); }

int64_t CellBudget::weightsFor(mlir::Operation *imported, mlir::Type element) {
  auto budget = imported->getParentOfType<mlir::ModuleOp>()->getAttrOfType<mlir::DenseI64ArrayAttr>(
      kBudgetAttr);
  return budget[0] / (element.isF32() ? budget[1] : graph::byteWidth(element));
}

namespace {

struct Activation {
  std::string name;
  float alpha = 0, beta = 0;

  bool operator==(const Activation &) const = default;

  Tensor operator()(Tensor x) const {
    Builder &b = x.builder();
    const std::map<std::string, std::function<Tensor()>> functions = {
        {"affine", [&] { return x * alpha + beta; }},
        {"elu", [&] { return b.select(x < 0, b.apply(ScalarFn::Expm1, x) * alpha, x); }},
        {"hardsigmoid", [&] { return b.clamp(x * alpha + beta, 0, 1); }},
        {"leakyrelu", [&] { return b.select(x < 0, x * alpha, x); }},
        {"relu", [&] { return b.max(x, 0); }},
        {"scaledtanh", [&] { return b.tanh(x * beta) * alpha; }},
        {"sigmoid", [&] { return b.sigmoid(x); }},
        {"softplus", [&] { return b.max(x, 0) + b.apply(ScalarFn::Log1p, b.exp(-b.abs(x))); }},
        {"softsign", [&] { return x / (b.abs(x) + 1); }},
        {"tanh", [&] { return b.tanh(x); }},
        {"thresholdedrelu", [&] { return b.select(x > alpha, x, 0); }}};
    if (!functions.contains(name))
      fail("there is no activation {:?}", name);
    return functions.at(name)();
  }
};

/// The lists of parameters have entries only for the activations that take them.
std::vector<Activation> activationsOf(Node &node, const std::vector<std::string> &usual,
                                      int64_t directions) {
  static const std::map<std::string, std::vector<float>> kDefaults = {
      {"affine", {1, 0}},     {"elu", {1}},           {"hardsigmoid", {0.2F, 0.5F}},
      {"leakyrelu", {0.01F}}, {"scaledtanh", {1, 1}}, {"thresholdedrelu", {1}}};
  std::vector<std::string> names = node.stringsAttr("activations", usual);
  if (names.size() < usual.size())
    fail("it needs {} activations", usual.size());
  std::array given = {node.floatsAttr("activation_alpha", std::vector<float>()),
                      node.floatsAttr("activation_beta", std::vector<float>())};
  std::array<size_t, 2> taken = {};
  std::vector<Activation> all;
  for (size_t index : llvm::seq(usual.size() * directions)) {
    Activation &activation =
        all.emplace_back(Activation{llvm::StringRef(names[index % names.size()]).lower()});
    if (kDefaults.contains(activation.name))
      for (auto [which, fallback] : llvm::enumerate(kDefaults.at(activation.name)))
        (which == 0 ? activation.alpha : activation.beta) =
            taken[which] < given[which].size() ? given[which][taken[which]++] : fallback;
  }
  return all;
}

/// States are [direction, batch, hidden], and the gates lie side by side on the last axis.
class Recurrence {
public:
  using Step = llvm::function_ref<Tensors(Tensor projected, llvm::ArrayRef<Tensor> states)>;

  /// Quantized weights are given transposed, and their scales and zero points from input 8 on.
  Recurrence(Node &node, Builder &b, int64_t gates, const std::vector<std::string> &usual,
             bool isQuantized = false)
      : node(node), b(b),
        direction(node.choiceAttr("direction", {"forward", "reverse", "bidirectional"})),
        directions(direction == "bidirectional" ? 2 : 1),
        isBatchFirst(node.boolAttr("layout", false)), isQuantized(isQuantized),
        hidden(node.inputOfRank(2, 3, 3).dim(isQuantized ? 1 : 2)),
        activations(activationsOf(node, usual, directions)),
        clip(node.floatAttr("clip", INFINITY)) {
    b.require(eq(hidden, node.hasAttr("hidden_size") ? Expr(node.intAttr("hidden_size")) : hidden),
              [] { return "its hidden_size must match its weights"; });
    node.ignoreAttrs({"output_sequence"});
    biases = node.hasInput(3) ? b.reshape(node.input(3), {directions, 2, gates * hidden})
                              : b.broadcast(b.scalar(0, node.input(0).elementType()),
                                            {directions, 2, gates * hidden});
    weights = weightsOf(2, hidden, gates * hidden);
  }

  Tensor peepholes() const {
    return node.hasInput(7) ? b.reshape(node.input(7), {directions, 1, hidden * 3}) : Tensor();
  }

  Tensor gate(Tensor all, int64_t first, int64_t count = 1) const {
    return b.slice(all, 2, hidden * first, hidden * count);
  }
  /// h * R + Rb, for these gates.
  Tensor recur(Tensor h, int64_t first, int64_t count) const {
    return multiply(h, gate(weights, first, count), 10) +
           gate(b.slice(biases, 1, 1, 1), first, count);
  }

  Tensor activate(size_t slot, Tensor x, bool clips = true) const {
    x = clips && !std::isinf(clip) ? b.clamp(x, -clip, clip) : x;
    const Activation &first = activations[slot],
                     &second =
                         activations[slot + activations.size() / directions * (directions - 1)];
    return first == second ? first(x) : b.select(b.positions(2, 0, 3) < 1, first(x), second(x));
  }

  /// Whether the layer is that cell with these activations, and small enough for one kernel.
  bool fitsRoutine(Cell cell, llvm::ArrayRef<llvm::StringRef> usual) const {
    int64_t units = hidden.constant().value_or(0);
    for (auto [slot, activation] : llvm::enumerate(activations))
      if (activation.name != usual[slot % usual.size()])
        return false;
    return !isQuantized && std::isinf(clip) && units > 0 && units <= routine::kMaxHidden &&
           routine::gatesOf(cell) * units * units <=
               CellBudget::weightsFor(b.ops().getBlock()->getParentOp(), weights.elementType());
  }

  Tensor runAsRoutine(Cell cell) const {
    Tensor x = swapIfBatchFirst(node.inputOfRank(0, 3, 3));
    Expr steps = x.dim(0), batch = x.dim(1), width = weights.dim(2);
    Tensor inner = b.slice(biases, 1, 1, 1), late = b.scalar(0, x.elementType());
    // A GRU resets its last gate's product together with that bias.
    if (cell == Cell::Gru) {
      late = b.squeeze(gate(inner, 2), {1});
      inner = b.padWithZeros(gate(inner, 0, 2), {0, 0, 0}, {0, 0, hidden});
    }
    Tensor matrix = b.swapAxes(b.reshape(node.input(1), {width * directions, x.dim(2)}), 0, 1);
    Tensor projected = b.matmul(b.reshape(x, {steps * batch, x.dim(2)}), matrix) +
                       flatten(b.slice(biases, 1, 0, 1) + inner);

    Tensors states;
    for (Tensor state : initialStates(routine::statesOf(cell), batch))
      states.push_back(b.unsqueeze(b.swapAxes(state, 0, 1), {0}));
    Tensor lengths = node.hasInput(4) ? b.reshape(asInt64(node.input(4)), {batch, 1}) : Tensor();
    Tensor valid = lengths ? node.checks.lengths(lengths, steps) : Tensor();
    Tensor all = makeRoutine<routine::RecurrentOp>(
        b, {steps + std::ssize(states), batch, directions, hidden}, x.elementType(), cell,
        b.reshape(projected, {steps, batch, directions, width}),
        b.reshape(node.input(2), {directions, width, hidden}),
        b.broadcast(late, {directions, hidden}), b.concat(states, 0),
        lengths ? flatten(lengths) : Tensor(), direction != "forward");

    for (auto [index, initial] : llvm::enumerate(states)) {
      Tensor last = b.slice(all, 0, steps + static_cast<int64_t>(index), 1);
      if (!b.facts().canProve(steps > 0))
        last = b.select(b.materialize(steps, b.ops().getI64Type()) > 0, last, initial);
      node.setOutput(index + 1,
                     swapIfBatchFirst(orPoison(valid, b.swapAxes(b.squeeze(last, {0}), 0, 1), 1)));
    }
    Tensor y = orPoison(valid, b.swapAxes(b.slice(all, 0, 0, steps), 1, 2), 2);
    return isBatchFirst ? moveAxis(y, 2, 0) : y;
  }

  Tensor run(size_t numStates, Step step) const {
    Tensor x = swapIfBatchFirst(node.inputOfRank(0, 3, 3));
    Expr steps = x.dim(0), batch = x.dim(1);
    Tensor lengths = node.hasInput(4) ? b.reshape(asInt64(node.input(4)), {batch, 1}) : Tensor();
    // What no sequence reaches, and below the states that have ended, have no say in the range.
    if (isQuantized && lengths)
      x = b.select(b.positions(steps, 0, 3) < b.reduce(Combiner::Max, lengths, {0}), x, 0);
    Tensor projected = multiply(b.reshape(x, {steps * batch, x.dim(2)}),
                                weightsOf(1, x.dim(2), weights.dim(2)), 8) +
                       b.slice(biases, 1, 0, 1);
    projected = inOwnOrder(b.swapAxes(b.regroup(projected, 1, 2, {steps, batch}), 0, 1), lengths);

    Tensors states = initialStates(numStates, batch);
    Tensor valid = lengths ? node.checks.lengths(lengths, steps) : Tensor();
    Tensors results =
        node.flow.loop(steps, {}, states, [&](const Expr &time, llvm::ArrayRef<Tensor> old) {
          Tensors read(old);
          if (isQuantized && lengths)
            read[0] = b.select(lengths >= time, read[0], 0);
          Tensors next = step(pick(projected, 0, time), read);
          if (!lengths)
            return FlowBuilder::Round{next, {next[0]}};
          for (auto [state, before] : llvm::zip(next, old))
            state = b.select(lengths > time, state, before);
          return FlowBuilder::Round{next, {b.select(lengths > time, next[0], 0)}};
        });
    for (size_t index : llvm::seq(numStates))
      node.setOutput(index + 1, swapIfBatchFirst(orPoison(valid, results[index], 1)));
    Tensor y = orPoison(valid, inOwnOrder(results.back(), lengths), 2);
    return isBatchFirst ? moveAxis(y, 2, 0) : y;
  }

private:
  Tensors initialStates(size_t numStates, const Expr &batch) const {
    Tensors states;
    for (size_t index : llvm::seq<size_t>(5, 5 + numStates))
      states.push_back(b.broadcast(node.hasInput(index)
                                       ? swapIfBatchFirst(node.inputOfRank(index, 3, 3))
                                       : b.scalar(0, node.input(0).elementType()),
                                   {directions, batch, hidden}));
    return states;
  }

  /// [direction, input, output]
  Tensor weightsOf(size_t index, const Expr &inputs, const Expr &outputs) const {
    return isQuantized
               ? b.reshape(node.input(index), {directions, inputs, outputs})
               : b.swapAxes(b.reshape(node.input(index), {directions, outputs, inputs}), 1, 2);
  }

  Tensor multiply(Tensor x, Tensor weight, size_t scaleIndex) const {
    if (!isQuantized)
      return b.matmul(x, weight);
    auto parameter = [&](size_t index) {
      Tensor given = node.inputOfRank(index, 1, 2);
      return b.reshape(given, {directions, 1, given.rank() == 2 ? weight.dim(2) : 1});
    };
    DynamicallyQuantized own(x, {x.rank() - 2, x.rank() - 1}, node.flow);
    return multiplyQuantized(node, own.codes, own.scale, own.zero, weight, parameter(scaleIndex),
                             parameter(scaleIndex + 1));
  }

  Tensor swapIfBatchFirst(Tensor x) const { return isBatchFirst ? b.swapAxes(x, 0, 1) : x; }

  /// Turns the backward direction of [time, direction, batch, ...] around, within each length.
  Tensor inOwnOrder(Tensor x, Tensor lengths) const {
    if (direction == "forward")
      return x;
    Tensor time = b.positions(x.dim(0), 0, 4),
           length = lengths ? lengths : b.materialize(x.dim(0), time.elementType());
    return takeAlong(x,
                     b.select((b.positions(directions, 1, 4) >= directions - 1) & (time < length),
                              length - 1 - time, time),
                     0);
  }

  Node &node;
  Builder &b;
  std::string direction;
  int64_t directions;
  bool isBatchFirst, isQuantized;
  Expr hidden;
  std::vector<Activation> activations;
  float clip;
  Tensor weights, biases;
};

Tensor lowerRnn(Node &node, Builder &b) {
  Recurrence r(node, b, 1, {"Tanh"});
  for (Cell cell : {Cell::Tanh, Cell::Relu})
    if (r.fitsRoutine(cell, routine::stringifyCell(cell)))
      return r.runAsRoutine(cell);
  return r.run(1, [&](Tensor x, llvm::ArrayRef<Tensor> h) {
    return Tensors{r.activate(0, x + r.recur(h[0], 0, 1))};
  });
}

Tensor lowerGru(Node &node, Builder &b) {
  Recurrence r(node, b, 3, {"Sigmoid", "Tanh"});
  bool resetsLast = node.boolAttr("linear_before_reset", false);
  if (resetsLast && r.fitsRoutine(Cell::Gru, {"sigmoid", "tanh"}))
    return r.runAsRoutine(Cell::Gru);
  return r.run(1, [&](Tensor x, llvm::ArrayRef<Tensor> h) {
    Tensor own = r.recur(h[0], 0, resetsLast ? 3 : 2);
    Tensor update = r.activate(0, r.gate(x, 0) + r.gate(own, 0)),
           reset = r.activate(0, r.gate(x, 1) + r.gate(own, 1));
    Tensor candidate = r.activate(
        1, r.gate(x, 2) + (resetsLast ? reset * r.gate(own, 2) : r.recur(reset * h[0], 2, 1)));
    return Tensors{(1.0 - update) * candidate + update * h[0]};
  });
}

template <bool IsQuantized>
Tensor lowerLstm(Node &node, Builder &b) {
  Recurrence r(node, b, 4, {"Sigmoid", "Tanh", "Tanh"}, IsQuantized);
  bool isCoupled = node.boolAttr("input_forget", false);
  Tensor peepholes = r.peepholes();
  if (!isCoupled && !peepholes && r.fitsRoutine(Cell::Lstm, {"sigmoid", "tanh", "tanh"}))
    return r.runAsRoutine(Cell::Lstm);
  return r.run(2, [&](Tensor x, llvm::ArrayRef<Tensor> old) {
    Tensor all = x + r.recur(old[0], 0, 4);
    auto gate = [&](int64_t number, Tensor cell) {
      return r.activate(0, peepholes ? r.gate(all, number) + r.gate(peepholes, number) * cell
                                     : r.gate(all, number));
    };
    Tensor input = gate(0, old[1]), cell = (isCoupled ? 1.0 - input : gate(2, old[1])) * old[1] +
                                           input * r.activate(1, r.gate(all, 3));
    return Tensors{gate(1, cell) * r.activate(2, cell, /*clips=*/false), cell};
  });
}

} // namespace

llvm::ArrayRef<OpLowering> recurrentOps() {
  static const OpLowering rows[] = {
      {"GRU", {7, 14, 22}, lowerGru},
      {"LSTM", {7, 14, 22}, lowerLstm<false>},
      {"RNN", {7, 14, 22}, lowerRnn},
      {"com.microsoft.DynamicQuantizeLSTM", {1}, lowerLstm<true>},
  };
  return rows;
}

} // namespace onnxc::importer
