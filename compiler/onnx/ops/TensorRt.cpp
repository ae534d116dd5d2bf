#include "compiler/onnx/ops/TensorRt.h"

#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/plugins/Lowering.h"

namespace onnxc::importer {

static constexpr std::string_view kEfficientNms = R"(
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

static constexpr std::string_view kDeformableAttention = R"(
operator: MultiscaleDeformableAttnPlugin_TRT
attributes:
  im2col_step: ignored
inputs:
  values: Value[images, pixels, heads, features]
  extents: int32[levels, 3]
  locations: Point[images, queries, heads, levels, points, 2]
  weights: Weight[images, queries, heads, levels, points]
outputs:
  results: Value[images, queries, heads, features]
requires: pixels < 16777216
source: |
  namespace deformable = onnxc::deformable;
  ONNXC_DEVICE void attend(bool hasPacks, auto... arguments) {
    hasPacks ? deformable::attend<4>(arguments...) : deformable::attend<1>(arguments...);
  }
kernel: >
  attend(features % 4 == 0, values, (const deformable::Level *)extents, locations, weights, results,
  deformable::Sizes{images, pixels, queries, heads, features, levels, points})
grid: ceildiv(images * queries * heads * select(features % 4 == 0, features / 4, features), 256)
block: 256
)";

static KernelPlugin describe(std::string_view text, std::string_view header) {
  Plugins plugins;
  plugins.parse(text, "<built in>");
  plugins.kernels.front().source.insert(0, fmt::format("#include \"{}\"\n", header));
  return std::move(plugins.kernels.front());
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
  static const KernelPlugin plugin = describe(kEfficientNms, "Suppression.cuh");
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

  Tensors outputs = callPlugin(plugin, {boxes, scores}, node, b);
  if (node.boolAttr("score_activation", false))
    outputs[2] = b.select(b.cast(b.iota(outputs[2].dim(1)), outputs[0].elementType()) < outputs[0],
                          b.sigmoid(outputs[2]), 0);
  for (int64_t real : {1, 2})
    outputs[real] = b.cast(outputs[real], given.elementType());
  return node.setOutputs(outputs);
}

Tensor lowerDeformableAttention(Node &node, Builder &b) {
  static const KernelPlugin plugin = describe(kDeformableAttention, "DeformableAttention.cuh");
  node.refuseInputsFrom(5);
  Tensor values = node.inputOfRank(0, 4, 4), sizes = node.inputOfRank(1, 2, 2),
         starts = node.inputOfRank(2, 1, 1), locations = node.input(3), weights = node.input(4);
  if (!values.isFloat() || !locations.isFloat() || !weights.isFloat() || sizes.isFloat() ||
      starts.isFloat())
    fail("its spatial shapes and start indices must be integers, and its other inputs floats");
  b.require(eq(sizes.dim(1), 2) && eq(sizes.dim(0), starts.dim(0)),
            [] { return "each level must have a height, a width and a start"; });
  Tensor height = asInt64(b.slice(sizes, 1, 0, 1)), width = asInt64(b.slice(sizes, 1, 1, 1)),
         start = asInt64(b.unsqueeze(starts, {1})), end = start + height * width;
  const Expr &pixels = values.dim(1);
  Tensor isInside = node.checks.that(
      (b.min(start, b.min(height, width)) >= 0) &
          (b.max(b.max(start, end), b.max(height, width)) <= pixels),
      end, "a level must lie within the {size} pixels, but ends at {value}", pixels);
  Tensor extents =
      b.cast(b.concat({height, width, orElse(isInside, start, -1)}, 1), b.ops().getI32Type());
  return callPlugin(plugin, {values, extents, locations, weights}, node, b).front();
}

} // namespace onnxc::importer
