#include "compiler/onnx/DefinitionChecks.h"

namespace onnxc::importer {

static Tensor checkLabels(const NodeDef &node, Tensor labels, const Expr &classes, Checks &checks) {
  graph::Builder &b = labels.builder();
  auto found = node.attributes.find("ignore_index");
  if (found != node.attributes.end() && std::holds_alternative<int64_t>(found->second))
    labels = b.select(
        b.equal(b.cast(labels, b.ops().getI64Type()), std::get<int64_t>(found->second)), 0, labels);
  return checks.inRange(labels, 0, classes - 1, classes,
                        "the label {value} must be one of the {size} classes");
}

// These definitions gather, and so would count a negative label or position from the end.
void checkInputsOfDefinition(const NodeDef &node, llvm::MutableArrayRef<Tensor> inputs,
                             Checks &checks) {
  auto has = [&](size_t index, int64_t rank) {
    return index < inputs.size() && inputs[index] && inputs[index].rank() >= rank;
  };
  // SoftmaxCrossEntropyLoss is defined by this one.
  if (node.op == "NegativeLogLikelihoodLoss" && has(0, 2) && has(1, 1))
    inputs[1] =
        orElse(checkLabels(node, inputs[1], inputs[0].dim(1), checks), inputs[1], INT32_MAX);
  if (node.op == "RotaryEmbedding" && has(1, 2) && has(3, 1))
    inputs[3] = orElse(checks.rotaryPositions(inputs[3], inputs[1].dim(0)), inputs[3], INT32_MAX);
}

} // namespace onnxc::importer
