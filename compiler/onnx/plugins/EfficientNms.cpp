// TensorRT's EfficientNMS_TRT. Graph ops decode the boxes, and Suppression.cuh does the rest.
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/plugins/Lowering.h"

namespace onnxc::importer {

static constexpr std::string_view kDescription = R"(
operator: EfficientNMS_TRT
attributes:
  score_threshold: float = 0
  iou_threshold: float = 0.5
  max_output_boxes: int = 100
  background_class: int = -1
  score_activation: int = 0
  class_agnostic: int = 0
inputs:
  boxes: float32[images, anchors, variants, 4]
  scores: Score[images, anchors, classes]
outputs:
  num_detections: int32[images, 1]
  detection_boxes: float32[images, max_output_boxes, 4]
  detection_scores: float32[images, max_output_boxes]
  detection_classes: int32[images, max_output_boxes]
workspace:
  keys: uint64[images, anchors, classes]
  counts: zeroed uint32[images]
requires:
  - variants == 1 || variants == classes
  - anchors * classes < 2147483648
  - max_output_boxes < 2147483648
source: |
  namespace nms = onnxc::suppression;
  ONNXC_DEVICE float logit(float p) { return p <= 0 ? -INFINITY : logf(p / (1 - p)); }
launches:
  - kernel: >
      nms::collect(scores, (onnxc::u64 *)keys, counts, anchors * classes, classes,
      score_activation ? logit(score_threshold) : score_threshold, background_class)
    grid: ceildiv(anchors * classes, 256), images
    block: 256
  - kernel: >
      nms::suppress((const float4 *)boxes, scores, (onnxc::u64 *)keys, counts, num_detections,
      (float4 *)detection_boxes, detection_scores, detection_classes,
      {unsigned(anchors * classes), unsigned(classes), unsigned(variants),
      unsigned(max_output_boxes), iou_threshold, class_agnostic != 0})
    grid: images
    block: 512
)";

static const KernelPlugin &suppression() {
  static const KernelPlugin plugin = [] {
    Plugins plugins;
    plugins.parse(kDescription, "EfficientNMS_TRT");
    plugins.kernels.front().source.insert(0, "#include \"Suppression.cuh\"\n");
    return plugins.kernels.front();
  }();
  return plugin;
}

/// As two corners. `anchors` may be null.
static Tensor decode(Tensor boxes, Tensor anchors, bool isCentred) {
  Builder &b = boxes.builder();
  auto halves = [&](Tensor x) {
    Tensor first = b.slice(x, 3, 0, 2), second = b.slice(x, 3, 2, 2);
    return isCentred ? std::pair(first, second)
                     : std::pair(b.min(first, second), b.max(first, second));
  };
  if (!anchors && !isCentred)
    return boxes;
  auto [first, second] = halves(boxes);
  if (anchors) {
    auto [ownFirst, ownSecond] = halves(anchors);
    first = (isCentred ? first * ownSecond : first) + ownFirst;
    second = isCentred ? b.exp(second) * ownSecond : second + ownSecond;
  }
  return isCentred ? b.concat({first - second / 2, first + second / 2}, 3)
                   : b.concat({first, second}, 3);
}

Tensor lowerEfficientNms(Node &node, Builder &b) {
  node.refuseInputsFrom(3);
  Tensor given = node.inputOfRank(0, 3, 4), scores = node.inputOfRank(1, 3, 4);
  if (!given.isFloat() || !scores.isFloat())
    fail("its boxes and scores must be floats");
  b.require(eq(given.dim(-1), 4), [] { return "a box must have 4 coordinates"; });
  if (scores.rank() == 4)
    scores = b.reshape(scores, scores.shape().drop_back());
  Tensor anchors =
      node.hasInput(2) ? b.unsqueeze(asFloat32(node.inputOfRank(2, 3, 3)), {2}) : Tensor();
  if (anchors)
    b.require(eq(anchors.dim(-1), 4), [] { return "an anchor must have 4 coordinates"; });
  int64_t coding = node.intAttr("box_coding", 0);
  if (coding != 0 && coding != 1)
    fail("its attribute box_coding is {}, and must be 0 or 1", coding);
  Tensor boxes =
      decode(asFloat32(given.rank() == 3 ? b.unsqueeze(given, {2}) : given), anchors, coding == 1);

  Tensors outputs = callPlugin(suppression(), {boxes, scores}, node, b);
  if (node.boolAttr("score_activation", false))
    outputs[2] = b.select(b.cast(b.iota(outputs[2].dim(1)), outputs[0].elementType()) < outputs[0],
                          b.sigmoid(outputs[2]), 0);
  for (int64_t real : {1, 2})
    outputs[real] = b.cast(outputs[real], given.elementType());
  return node.setOutputs(outputs);
}

} // namespace onnxc::importer
