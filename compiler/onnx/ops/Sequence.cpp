// Operators on sequences and optionals.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"

namespace onnxc::importer {
namespace {

std::optional<Expr> positionInput(Node &node, size_t index) {
  return node.hasInput(index) ? std::optional(node.sizeInput(index, Sign::Any)) : std::nullopt;
}

Tensor emptySequence(Node &node, DataType type) {
  return node.flow.nothing({.type = type, .rank = Form::Rank::NotYet, .isSequence = true});
}

Tensor lowerSequenceEmpty(Node &node, Builder &) {
  return emptySequence(node, node.dataTypeAttr("dtype", DataType::Float32));
}

Tensor sequenceOf(Node &node, llvm::ArrayRef<Tensor> tensors) {
  Tensor sequence = emptySequence(node, node.flow.typeOf(node.input(0)));
  for (Tensor tensor : tensors)
    sequence = node.flow.insert(sequence, tensor);
  return sequence;
}

Tensor lowerSequenceConstruct(Node &node, Builder &) { return sequenceOf(node, node.inputs()); }
Tensor lowerSequenceInsert(Node &node, Builder &) {
  return node.flow.insert(node.input(0), node.input(1), positionInput(node, 2));
}
Tensor lowerSequenceErase(Node &node, Builder &) {
  return node.flow.erase(node.input(0), positionInput(node, 1));
}
Tensor lowerSequenceAt(Node &node, Builder &) {
  return node.flow.take(node.input(0), node.sizeInput(1, Sign::Any));
}
Tensor lowerSequenceLength(Node &node, Builder &b) {
  return b.sizes(node.flow.lengthOf(node.input(0)), {}, b.ops().getI64Type());
}

Tensor lowerConcatFromSequence(Node &node, Builder &) {
  return node.flow.join(node.input(0), node.intAttr("axis"), node.boolAttr("new_axis", false));
}

Tensor lowerSplitToSequence(Node &node, Builder &b) {
  FlowBuilder &flow = node.flow;
  Tensor x = node.input(0), lengths = node.optionalInput(1);
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  bool keepsAxis = node.boolAttr("keepdims", true) || lengths,
       isListed = lengths && lengths.rank() > 0;
  Expr each = lengths && !isListed ? node.sizeInput(1) : 1;
  b.require(each >= 1, [] { return "its split must be positive"; });
  if (isListed) {
    Tensor total = b.sum(asInt64(lengths), {0});
    lengths = orElse(
        node.checks.inRange(total, x.dim(axis), x.dim(axis), x.dim(axis),
                            "its parts add up to {value}, and must to the axis's size, {size}"),
        lengths, 0);
  }
  Tensor starts =
      isListed ? scan(Combiner::Add, asInt64(lengths), 0, /*exclusive=*/true) : Tensor();
  return flow.loop(
      isListed ? lengths.dim(0) : ceilDiv(x.dim(axis), each), {}, sequenceOf(node, {}),
      [&](const Expr &round, llvm::ArrayRef<Tensor> carried) {
        Shape part = {round * each, min(each, x.dim(axis) - round * each)};
        if (isListed)
          part = flow.sizesOf(
              b.concat({b.slice(starts, 0, round, 1), b.slice(asInt64(lengths), 0, round, 1)}, 0),
              Sign::NotNegative);
        b.require(part[1] >= 0 && part[0] + part[1] <= x.dim(axis),
                  [] { return "its parts must lie within the axis"; });
        Tensor tensor = b.slice(x, axis, part[0], keepsAxis ? part[1] : 1);
        return FlowBuilder::Round{
            {flow.insert(carried[0], keepsAxis ? tensor : b.squeeze(tensor, axis))}};
      })[0];
}

Tensor lowerOptional(Node &node, Builder &) {
  if (node.hasInput(0)) {
    node.ignoreAttrs({"type"});
    return node.flow.setOptional(node.input(0), true);
  }
  Form form = node.formAttr("type");
  return node.flow.nothing({form.type, form.shape,
                            form.rank == Form::Rank::Known ? form.rank : Form::Rank::NotYet,
                            form.isSequence, /*isOptional=*/true});
}

Tensor lowerOptionalHasElement(Node &node, Builder &b) {
  bool isOptional = node.hasInput(0) && node.flow.formOf(node.input(0)).isOptional;
  return b.cast(b.sizes(isOptional ? node.flow.isPresent(node.input(0)) : Expr(node.hasInput(0)),
                        {}, b.ops().getI64Type()),
                b.ops().getI1Type());
}

Tensor lowerOptionalGetElement(Node &node, Builder &) {
  return node.flow.setOptional(node.input(0), false);
}

} // namespace

llvm::ArrayRef<OpLowering> sequenceOps() {
  static const OpLowering rows[] = {
      {"ConcatFromSequence", {11}, lowerConcatFromSequence, "", true},
      {"Optional", {15}, lowerOptional, "", true},
      {"OptionalGetElement", {15, 18}, lowerOptionalGetElement, "", true},
      {"OptionalHasElement", {15, 18}, lowerOptionalHasElement, "", true},
      {"SequenceAt", {11}, lowerSequenceAt, "", true},
      {"SequenceConstruct", {11}, lowerSequenceConstruct},
      {"SequenceEmpty", {11}, lowerSequenceEmpty},
      {"SequenceErase", {11}, lowerSequenceErase, "", true},
      {"SequenceInsert", {11}, lowerSequenceInsert, "", true},
      {"SequenceLength", {11}, lowerSequenceLength, "", true},
      {"SplitToSequence", {11, 24}, lowerSplitToSequence},
  };
  return rows;
}

} // namespace onnxc::importer
