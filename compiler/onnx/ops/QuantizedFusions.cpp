// What ONNX Runtime's quantizer makes of an operator between DequantizeLinear and QuantizeLinear.
// Each is taken apart into those again, so that the passes meet one spelling.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Heads.h"
#include "compiler/onnx/ops/Quantization.h"
#include "compiler/onnx/ops/Window.h"

namespace onnxc::importer {
namespace {

/// Its scale and zero point are the next two inputs.
Tensor dequantized(Node &node, size_t index) {
  return node.apply("DequantizeLinear", node.optionalInputs({index, index + 1, index + 2}));
}

/// In the type of the input `like`.
Tensor quantized(Node &node, Tensor y, size_t scaleIndex, size_t like = 0) {
  return node.apply("QuantizeLinear",
                    {y, node.input(scaleIndex), node.optionalInput(scaleIndex + 1)},
                    {{"output_dtype", static_cast<int64_t>(node.flow.typeOf(node.input(like)))}});
}

Tensor binary(Node &node, llvm::StringRef op) {
  return quantized(node, node.apply(op, {dequantized(node, 0), dequantized(node, 3)}), 6);
}

Tensor unary(Node &node, llvm::StringRef op, int opset = 0) {
  return quantized(node, node.become(op, dequantized(node, 0), opset), 3);
}

Tensor pool(Node &node, llvm::StringRef op) {
  bool isLast = node.boolAttr("channels_last", false);
  node.inputOfRank(0, 3);
  Tensor y = node.become(op, channelsFirstIf(isLast, dequantized(node, 0)));
  return quantized(node, channelsLastIf(isLast, y), 3);
}

Tensor lowerSoftmax(Node &node, Builder &) {
  int opset = static_cast<int>(std::min<int64_t>(node.positiveAttr("opset"), kNewestOpset));
  Tensor y =
      node.apply("Softmax", dequantized(node, 0), {{"axis", node.intAttr("axis", -1)}}, opset);
  return quantized(node, y, 3);
}

Tensor lowerConcat(Node &node, Builder &) {
  if (node.numInputs() < 5 || node.numInputs() % 3 != 2)
    fail("it needs a scale and a zero point, and then three inputs for each part");
  Tensors parts;
  for (size_t index = 2; index < node.numInputs(); index += 3)
    parts.push_back(dequantized(node, index));
  return quantized(node, node.become("Concat", parts), 0, 2);
}

Tensor lowerWhere(Node &node, Builder &) {
  return quantized(
      node, node.apply("Where", {node.input(0), dequantized(node, 1), dequantized(node, 4)}), 7, 1);
}

Tensor lowerConv(Node &node, Builder &) {
  bool isLast = node.boolAttr("channels_last", false);
  Tensors inputs = node.optionalInputs({0, 1, 2, 3, 4, 5, 6, 7, 8});
  inputs[0] = channelsFirstIf(isLast, node.inputOfRank(0, 3));
  return channelsLastIf(isLast, node.become("QLinearConv", inputs));
}

Tensor lowerGemm(Node &node, Builder &b) {
  auto factor = [&](size_t index, llvm::StringRef isTransposed) {
    Tensor x = node.inputOfRank(index, 2, 2);
    return node.boolAttr(isTransposed, false) ? b.swapAxes(x, 0, 1) : x;
  };
  Tensor sums = node.apply("MatMulInteger", {factor(0, "transA"), factor(3, "transB"),
                                             node.optionalInput(2), node.optionalInput(5)});
  if (node.hasInput(6))
    sums = sums + b.broadcast(node.input(6), sums.shape());
  Tensor left = spread(asFloat32(node.input(1)), sums, 0) * node.floatAttr("alpha", 1),
         right = spread(asFloat32(node.input(4)), sums, 1);
  return node.hasInput(7) ? requantize(node, sums, left, right, 7)
                          : asFloat32(sums) * (left * right);
}

Tensor lowerMatMulIntegerToFloat(Node &node, Builder &) {
  Tensor y = multiplyQuantized(node, node.input(0), node.input(2), node.optionalInput(4),
                               node.input(1), node.input(3), node.optionalInput(5));
  return node.hasInput(6) ? y + node.input(6) : y;
}

Tensor lowerDynamicQuantizeMatMul(Node &node, Builder &) {
  DynamicallyQuantized x(node.input(0), axisRange(0, node.input(0).rank()), node.flow);
  Tensor y = multiplyQuantized(node, x.codes, x.scale, x.zero, node.input(1), node.input(2),
                               node.optionalInput(3));
  return node.hasInput(4) ? y + node.input(4) : y;
}

Tensor lowerAttention(Node &node, Builder &) {
  Tensor projected =
      multiplyQuantized(node, node.inputOfRank(0, 3, 3), node.input(3), node.optionalInput(6),
                        node.inputOfRank(1, 2, 2), node.input(4), node.optionalInput(7));
  return attendProjected(node, projected + node.input(2), node.optionalInput(5),
                         node.hasInput(8) ? node.inputOfRank(8, 5, 5) : Tensor(), {});
}

Tensor lowerEmbedLayerNormalization(Node &node, Builder &) {
  Tensors inputs = node.optionalInputs({0, 1, 2, 3, 4, 5, 6, 7});
  for (size_t index : llvm::seq<size_t>(2, 7))
    if (inputs[index])
      inputs[index] =
          node.apply("DequantizeLinear", node.optionalInputs({index, index + 6, index + 11}));
  return node.become("com.microsoft.EmbedLayerNormalization", inputs);
}

} // namespace

llvm::ArrayRef<OpLowering> quantizedFusionOps() {
  static const OpLowering rows[] = {
      {"com.microsoft.DequantizeLinear",
       {1},
       [](Node &node, Builder &) {
         return node.become("DequantizeLinear", node.optionalInputs({0, 1, 2}));
       }},
      {"com.microsoft.DynamicQuantizeMatMul", {1}, lowerDynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", {1}, lowerMatMulIntegerToFloat},
      {"com.microsoft.QAttention", {1}, lowerAttention, "no shared buffer"},
      {"com.microsoft.QEmbedLayerNormalization", {1}, lowerEmbedLayerNormalization},
      {"com.microsoft.QGemm", {1}, lowerGemm},
      {"com.microsoft.QLinearAdd", {1}, [](Node &node, Builder &) { return binary(node, "Add"); }},
      {"com.microsoft.QLinearAveragePool",
       {1},
       [](Node &node, Builder &) { return pool(node, "AveragePool"); }},
      {"com.microsoft.QLinearConcat", {1}, lowerConcat},
      {"com.microsoft.QLinearConv", {1}, lowerConv},
      {"com.microsoft.QLinearGlobalAveragePool",
       {1},
       [](Node &node, Builder &) { return pool(node, "GlobalAveragePool"); }},
      {"com.microsoft.QLinearLeakyRelu",
       {1},
       [](Node &node, Builder &) { return unary(node, "LeakyRelu"); }},
      {"com.microsoft.QLinearMul", {1}, [](Node &node, Builder &) { return binary(node, "Mul"); }},
      {"com.microsoft.QLinearReduceMean",
       {1},
       [](Node &node, Builder &) { return unary(node, "ReduceMean", 13); }},
      {"com.microsoft.QLinearSigmoid",
       {1},
       [](Node &node, Builder &) { return unary(node, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", {1}, lowerSoftmax},
      {"com.microsoft.QLinearWhere", {1}, lowerWhere},
      {"com.microsoft.QuantizeLinear",
       {1},
       [](Node &node, Builder &) {
         return node.become("QuantizeLinear", node.optionalInputs({0, 1, 2}));
       }},
  };
  return rows;
}

} // namespace onnxc::importer
