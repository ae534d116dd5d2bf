#include "tools/onnxc/quantize/Rewrite.h"

#include "tools/onnxc/quantize/Numbers.h"

namespace onnxc::quantize {
namespace {

/// Refills a copy of the document. What a node needs is added just before it.
class Writer {
public:
  Writer(const Document &original, const Calibration &calibration,
         llvm::ArrayRef<const Layer *> layers)
      : document(original), calibration(calibration) {
    if (calibration.format != Format::Int4)
      placement = placePairs(original, layers);
    // Scales by channel came with opset 13, narrow ones with 19, and blocks and output_dtype
    // with 21.
    bool isNarrow = llvm::any_of(layers, [](auto *x) { return x->type != DataType::Float32; });
    opset = calibration.format != Format::Int8 ? 21 : isNarrow ? 19 : 13;
  }

  /// The node as it reads the pairs' results and its quantized weight.
  Node quantized(Node node, int position, const Layer *layer) {
    for (std::string &input : *node.mutable_input())
      if (auto pair = placement.find(input);
          pair != placement.end() && pair->second.readers.contains(position) &&
          (layer || pair->second.shortcut || calibration.activations.at(input).smoothing.empty()))
        input = resultOfPair(input, pair->second);
    if (layer)
      node.set_input(1, dequantizedWeight(*layer));
    return node;
  }

  Document finish() && {
    document.prune();
    document.upgrade(opset, calibration.types);
    return std::move(document);
  }

  Document document;

private:
  std::string addFloats(const std::string &name, std::vector<int64_t> shape,
                        std::span<const float> values, DataType type) {
    return document.addConstant(name,
                                makeTensor(type, std::move(shape), bytesOfFloats(values, type)));
  }

  std::string addZeros(const std::string &name, DataType type, const std::vector<int64_t> &shape) {
    return document.addConstant(
        name, makeTensor(type, shape, std::vector<std::byte>(shape.empty() ? 1 : shape[0])));
  }

  std::string smoothed(const std::string &name, const Pair &pair) {
    const Activation &activation = calibration.activations.at(name);
    if (activation.smoothing.empty())
      return name;
    // The factors are positive, so they pass through. The original is left to any float readers.
    if (pair.pool) {
      Node pool = *pair.pool;
      pool.set_name(document.freshName(pool.name() + "/smoothed"));
      pool.set_input(0, resultOfPair(pool.input(0), placement.at(pool.input(0))));
      pool.set_output(0, document.freshName(name + "/smoothed"));
      document.append(pool);
      return pool.output(0);
    }
    std::vector<int64_t> shape(1 + activation.laterAxes, 1);
    shape[0] = std::ssize(activation.smoothing);
    std::string factors = addFloats(name + "/smoothing", shape, activation.smoothing,
                                    calibration.types.at(name).type);
    return document.add("Mul", name + "/smoothed", {name, factors}).name();
  }

  std::string resultOfPair(const std::string &name, const Pair &pair) {
    std::string &result = results[name];
    if (!result.empty())
      return result;
    DataType type = calibration.types.at(name).type;
    std::string x = smoothed(name, pair);
    double range = 0;
    for (const std::string &member : pair.group)
      range = std::max(range, calibration.activations.at(member).range);
    bool isFp8 = calibration.format == Format::Fp8;
    double largest = isFp8 ? kLargestFp8 : pair.isUnsigned ? 255 : 127;
    // The samples say nothing of a tensor that was all zeros.
    float step = roundScale((range > 0 ? range : 1) / largest, type);
    std::string scale = addFloats(name + "/scale", {}, {&step, 1}, type);
    if (isFp8)
      return result = addFp8Pair(name, x, scale);
    DataType code = pair.isUnsigned ? DataType::UInt8 : DataType::Int8;
    std::string zero = addZeros(name + "/zero_point", code, {});
    std::string codes = document.add("QuantizeLinear", name + "/codes", {x, scale, zero}).name();
    // No weights follow a shortcut's pair that could take the factors back, so its scales do.
    if (std::vector<float> steps = calibration.activations.at(name).smoothing;
        pair.shortcut && !steps.empty()) {
      for (float &factor : steps)
        factor = step / factor;
      scale = addFloats(name + "/scales", {std::ssize(steps)}, steps, type);
      zero = addZeros(name + "/zero_points", code, {std::ssize(steps)});
    }
    return result =
               document.add("DequantizeLinear", name + "/dequantized", {codes, scale, zero}).name();
  }

  /// ONNX Runtime's optimizer takes float8 for an integer. Given a zero point, it drops a Relu
  /// before the pair. And it turns a direct reader into an integer operator that it then refuses;
  /// a Max of one operand hides the pair from it, and compiles to nothing.
  std::string addFp8Pair(const std::string &name, const std::string &x, const std::string &scale) {
    Node &codes = document.add("QuantizeLinear", name + "/codes", {x, scale});
    setAttribute(codes, "output_dtype", static_cast<int64_t>(DataType::Float8E4M3FN));
    Node &values = document.add("DequantizeLinear", name + "/dequantized", {codes.name(), scale});
    return document.add("Max", name + "/unfused", {values.name()}).name();
  }

  std::string dequantizedWeight(const Layer &layer) {
    const QuantizedWeight &weight = calibration.weights.at(layer.node);
    std::string &result = weights[weight.codes.bytes.data()];
    if (!result.empty())
      return result;
    const std::string &name = layer.weightName;
    std::vector inputs = {document.addConstant(name + "/codes", weight.codes),
                          document.addConstant(name + "/scale", weight.scales)};
    // ONNX Runtime's integer kernels want one for each scale.
    if (calibration.format == Format::Int8)
      inputs.push_back(addZeros(name + "/zero_point", DataType::Int8, weight.scales.shape));
    Node &node = document.add("DequantizeLinear", name + "/dequantized", inputs);
    setAttribute(node, "axis", weight.axis);
    if (weight.block > 0)
      setAttribute(node, "block_size", weight.block);
    return result = node.name();
  }

  const Calibration &calibration;
  Placement placement;
  int opset;
  std::map<std::string, std::string> results;
  std::map<const std::byte *, std::string> weights;
};

/// Its place among the layers, or their number.
size_t findLayer(llvm::ArrayRef<const Layer *> layers, int position) {
  return llvm::find_if(layers, [&](const Layer *x) { return x->node == position; }) -
         layers.begin();
}

} // namespace

Document quantizeLayers(const Document &document, const Calibration &calibration,
                        llvm::ArrayRef<const Layer *> layers) {
  Writer writer(document, calibration, layers);
  int position = 0;
  for (Node &node : writer.document.takeNodes()) {
    size_t layer = findLayer(layers, position);
    writer.document.append(writer.quantized(std::move(node), position++,
                                            layer < layers.size() ? layers[layer] : nullptr));
  }
  return std::move(writer).finish();
}

Document quantizeSwitchably(const Document &document, const Calibration &calibration,
                            llvm::ArrayRef<const Layer *> layers) {
  Writer writer(document, calibration, layers);
  Document &edited = writer.document;
  std::string switches = edited.addInput("switches", DataType::Bool, std::ssize(layers));
  int position = 0;
  for (Node &node : edited.takeNodes()) {
    size_t layer = findLayer(layers, position++);
    if (layer == layers.size()) {
      edited.append(std::move(node));
      continue;
    }
    std::string result = node.output(0);
    Node twin = writer.quantized(node, layers[layer]->node, layers[layer]);
    twin.set_name(edited.freshName(node.name()));
    twin.set_output(0, edited.freshName(result));
    node.set_output(0, edited.freshName(result));
    edited.append(twin);
    edited.append(node);
    auto bytes = std::as_bytes(std::span(&layer, 1));
    std::string index =
        edited.addConstant("layer", makeTensor(DataType::Int64, {}, {bytes.begin(), bytes.end()}));
    std::string isOn = edited.add("Gather", "switch", {switches, index}).name();
    edited.add("Where", "choice", {isOn, twin.output(0), node.output(0)}).set_output(0, result);
  }
  return std::move(writer).finish();
}

} // namespace onnxc::quantize
