// Operators with subgraphs.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"

namespace onnxc::importer {
namespace {

using Round = FlowBuilder::Round;

Tensor lowerIf(Node &node, Builder &) {
  node.ignoreAttrs({"then_branch", "else_branch"});
  return node.setOutputs(node.flow.branch(
      node.flow.conditionOf(node.input(0)), [&] { return node.inlineGraph("then_branch"); },
      [&] { return node.inlineGraph("else_branch"); }));
}

Tensors inputsFrom(Node &node, size_t first, size_t end) {
  return llvm::map_to_vector<4>(llvm::seq(std::min(first, end), end),
                                [&](size_t index) { return node.input(index); });
}

Round splitResults(llvm::ArrayRef<Tensor> results, size_t numCarried) {
  if (results.size() < numCarried)
    fail("its body gives too few results for the {} values that it carries", numCarried);
  return {Tensors(results.take_front(numCarried)), Tensors(results.drop_front(numCarried))};
}

Tensor lowerLoop(Node &node, Builder &b) {
  std::optional<Expr> count =
      node.hasInput(0) ? std::optional(node.sizeInput(0, Sign::Any)) : std::nullopt;
  sym::Cond starts = node.hasInput(1) ? node.flow.conditionOf(node.input(1)) : sym::Cond();
  return node.setOutputs(node.flow.loop(count, starts, inputsFrom(node, 2, node.numInputs()),
                                        [&](const Expr &round, llvm::ArrayRef<Tensor> carried) {
                                          Tensors arguments = {
                                              b.sizes(round, {}, b.ops().getI64Type()),
                                              b.scalar(1, b.ops().getI1Type())};
                                          llvm::append_range(arguments, carried);
                                          Tensors results = node.inlineGraph("body", arguments);
                                          Round next = splitResults(results, carried.size() + 1);
                                          next.goesOn = next.carried.front();
                                          next.carried.erase(next.carried.begin());
                                          return next;
                                        }));
}

int64_t entryOr(llvm::ArrayRef<int64_t> list, size_t index) {
  return index < list.size() ? list[index] : 0;
}

/// Scans along the first axes.
Tensors scanBody(Node &node, llvm::ArrayRef<Tensor> states, llvm::ArrayRef<Tensor> scanned,
                 const Expr &length, llvm::ArrayRef<int64_t> backwards) {
  return node.flow.loop(length, {}, states, [&](const Expr &round, llvm::ArrayRef<Tensor> carried) {
    Tensors arguments(carried);
    for (auto [index, input] : llvm::enumerate(scanned))
      arguments.push_back(
          pick(input, 0, entryOr(backwards, index) != 0 ? length - 1 - round : round));
    return splitResults(node.inlineGraph("body", arguments), carried.size());
  });
}

/// In version 8, every input has a batch axis, and each entry of the batch a length of its own.
Tensors scanBatch(Node &node, Builder &b, llvm::ArrayRef<Tensor> states,
                  llvm::ArrayRef<Tensor> scanned) {
  Ints backwards = node.intsAttr("directions", Ints());
  auto isShort = [](int64_t rank) { return [rank](Tensor x) { return x.rank() < rank; }; };
  if (llvm::any_of(states, isShort(1)) || llvm::any_of(scanned, isShort(2)))
    fail("its inputs need a batch axis, and the scanned ones a second axis");
  Expr longest = scanned.front().dim(1);
  return node.flow.loop(
      scanned.front().dim(0), {}, {}, [&](const Expr &entry, llvm::ArrayRef<Tensor>) {
        auto own = [&](llvm::ArrayRef<Tensor> all) {
          return llvm::map_to_vector<4>(all, [&](Tensor x) { return pick(x, 0, entry); });
        };
        Expr length =
            node.hasInput(0)
                ? node.flow.sizesOf(pick(node.inputOfRank(0, 1, 1), 0, entry), Sign::NotNegative)
                      .front()
                : longest;
        Tensors results = scanBody(node, own(states), own(scanned), length, backwards);
        for (Tensor &stack : llvm::drop_begin(results, states.size())) {
          Shape high(stack.rank(), 0);
          high[0] = longest - length;
          stack = b.padWithZeros(stack, Shape(stack.rank(), 0), high);
        }
        return Round{{}, results};
      });
}

Tensor lowerScan(Node &node, Builder &b) {
  size_t first = node.version() == 8, numScanned = node.positiveAttr("num_scan_inputs");
  if (first + numScanned > node.numInputs())
    fail("it has fewer inputs than num_scan_inputs");
  Tensors states = inputsFrom(node, first, node.numInputs() - numScanned),
          scanned = inputsFrom(node, first + states.size(), node.numInputs());
  if (node.version() == 8)
    return node.setOutputs(scanBatch(node, b, states, scanned));
  Ints inputAxes = node.intsAttr("scan_input_axes", Ints()),
       outputAxes = node.intsAttr("scan_output_axes", Ints()),
       backwards = node.intsAttr("scan_output_directions", Ints());
  for (auto [index, input] : llvm::enumerate(scanned)) {
    input = moveAxis(input, normalizeAxis(entryOr(inputAxes, index), input.rank()), 0);
    b.require(eq(input.dim(0), scanned.front().dim(0)),
              [] { return "the scanned inputs must have one length"; });
  }
  Tensors results = scanBody(node, states, scanned, scanned.front().dim(0),
                             node.intsAttr("scan_input_directions", Ints()));
  for (auto [index, stack] : llvm::enumerate(llvm::drop_begin(results, states.size())))
    stack = moveAxis(entryOr(backwards, index) != 0 ? reverse(stack, 0) : stack, 0,
                     normalizeAxis(entryOr(outputAxes, index), stack.rank()));
  return node.setOutputs(results);
}

Tensor lowerSequenceMap(Node &node, Builder &) {
  FlowBuilder &flow = node.flow;
  Tensors empty;
  auto apply = [&](const Expr &round) {
    return node.inlineGraph("body", llvm::map_to_vector<4>(node.inputs(), [&](Tensor x) {
                              return flow.formOf(x).isSequence ? flow.take(x, round) : x;
                            }));
  };
  Expr length = flow.lengthOf(node.input(0));
  for (DataType type : flow.typesOf([&] { return apply(0); }))
    empty.push_back(flow.nothing({.type = type, .rank = Form::Rank::NotYet, .isSequence = true}));
  return node.setOutputs(
      flow.loop(length, {}, empty, [&](const Expr &round, llvm::ArrayRef<Tensor> carried) {
        Tensors results = apply(round);
        for (auto [result, sequence] : llvm::zip(results, carried))
          result = flow.insert(sequence, result);
        return Round{results};
      }));
}

} // namespace

llvm::ArrayRef<OpLowering> controlOps() {
  static const OpLowering rows[] = {
      {"If", {1, 11, 13, 16, 19, 21, 23, 24, 25}, lowerIf},
      {"Loop",
       {1, 11, 13, 16, 19, 21, 23, 24, 25},
       lowerLoop,
       "a carried tensor keeps its rank after four rounds",
       true},
      {"Scan", {8, 9, 11, 16, 19, 21, 23, 24, 25}, lowerScan},
      {"SequenceMap", {17}, lowerSequenceMap, "", true},
  };
  return rows;
}

} // namespace onnxc::importer
