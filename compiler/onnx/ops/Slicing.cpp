// Operators that cut, join or pad along axes.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Composites.h"
#include "compiler/onnx/ops/Siblings.h"

namespace onnxc::importer {

/// Bounds like INT64_MAX mean "to the end", and must not enter sums. No axis is this long.
static constexpr int64_t kFarAway = int64_t{1} << 60;

static constexpr const char *kZeroStep = "a step is 0";

/// Counts a negative position from the end, and keeps it within the bounds.
static Expr clampPosition(const Expr &position, const Expr &size, const Expr &least,
                          const Expr &most, const sym::Analyzer &facts) {
  if (std::optional<int64_t> number = position.constant();
      number && (*number >= kFarAway || *number <= -kFarAway))
    return *number > 0 ? most : min(least, most);
  Expr absolute = sym::select(facts.simplify(position < 0), position + size, position);
  return facts.simplify(min(max(absolute, least), most));
}

/// The n of `x[i : i + n]`, if the bounds are computed so.
static std::optional<int64_t> distanceOf(Tensor starts, Tensor ends) {
  auto source = [](mlir::Value value) {
    while (auto reshape = value.getDefiningOp<graph::ReshapeOp>())
      value = reshape.getInput();
    return value;
  };
  auto sum = source(ends).getDefiningOp<graph::ElementwiseOp>();
  if (!sum || sum.getFn() != ScalarFn::Add || source(sum.getInputs()[0]) != source(starts))
    return std::nullopt;
  std::optional<graph::Constant> added = graph::splatOf(sum.getInputs()[1]);
  return added ? std::optional(std::max<int64_t>(added->intAt(0), 0)) : std::nullopt;
}

/// Where bounds are data, the device clamps them and only the lengths are read.
static Tensor sliceByData(Node &node, Builder &b) {
  Tensor x = node.input(0), starts = asInt64(node.inputOfRank(1, 1, 1)),
         ends = asInt64(node.input(2)), given = node.optionalInput(4);
  Ints axes;
  if (node.hasInput(3)) {
    axes = node.intsInput(3);
  } else if (std::optional<int64_t> length = starts.dim(0).constant()) {
    axes = axisRange(0, std::min(*length, kMaxRank));
  } else {
    // The lists cover some leading axes, and the others stay whole.
    Expr covered = starts.dim(0);
    b.require(covered <= x.rank(), [] { return "it must not have more starts than axes"; });
    auto complete = [&](Tensor list, int64_t rest) {
      return b.pad(b.reshape(asInt64(list), covered), PadMode::Constant,
                   b.materialize(rest, starts.elementType()), {0}, x.rank() - covered);
    };
    ends = complete(ends, kFarAway);
    given = given ? complete(given, 1) : given;
    starts = complete(starts, 0);
    axes = axisRange(0, x.rank());
  }
  axes = normalizeAxes(axes, x.rank());
  int64_t count = std::ssize(axes);
  Tensor sizes = b.sizes(llvm::map_to_vector(axes, [&](int64_t axis) { return x.dim(axis); }),
                         count, starts.elementType());
  Tensor steps =
      given ? b.clamp(asInt64(given), -kFarAway, kFarAway) : b.scalar(1, starts.elementType());
  steps = b.broadcast(steps, Expr(count));
  steps = orElse(node.checks.that(~b.equal(steps, 0), steps, kZeroStep), steps, 1);
  Tensor backwards = asInt64(steps < 0);
  auto clamp = [&](Tensor bounds, const graph::Operand &least) {
    Tensor position = b.reshape(bounds, Expr(count));
    return b.clamp(b.select(position < 0, position + sizes, position), least, sizes - backwards);
  };
  Tensor first = clamp(starts, 0), span = clamp(ends, -backwards) - first;
  // The clamp changes nothing, but shows the bound that keeps a length on the device.
  Shape lengths = node.flow.sizesOf(b.clamp(-b.binary(ScalarFn::FloorDiv, -span, steps), 0, sizes),
                                    Sign::NotNegative);
  // The rank of what takes the result as its shape follows from this.
  if (std::optional<int64_t> most = distanceOf(node.input(1), node.input(2)); most && !given)
    for (const Expr &length : lengths)
      b.require(length <= *most, [] { return "its ends must not overflow"; });
  for (auto [entry, axis, length] : llvm::enumerate(axes, lengths))
    x = b.take(x, b.slice(first, 0, entry, 1) + b.iota(length) * b.slice(steps, 0, entry, 1), axis);
  return x;
}

static Tensor lowerSlice(Node &node, Builder &b) {
  Tensor x = node.input(0);
  if (node.version() >= 10 &&
      (!node.knownSizes(1) || !node.knownSizes(2) || (node.hasInput(4) && !node.knownConstant(4))))
    return sliceByData(node, b);
  std::optional<Shape> starts = node.sizesAttrOrInput("starts", 10, 1),
                       ends = node.sizesAttrOrInput("ends", 10, 2);
  if (!starts || !ends)
    fail("its starts or ends are missing");
  Ints axes = normalizeAxes(
      node.intsAttrOrInput("axes", 10, 3).value_or(axisRange(0, std::ssize(*starts))), x.rank());
  Ints steps = node.hasInput(4) ? node.intsInput(4) : Ints(axes.size(), 1);
  checkLength("starts", starts->size(), axes.size());
  checkLength("ends", ends->size(), axes.size());
  checkLength("steps", steps.size(), axes.size());

  Shape first(x.rank(), 0), shape(x.shape());
  Ints strides(x.rank(), 1);
  for (auto [axis, start, end, given] : llvm::zip(axes, *starts, *ends, steps)) {
    if (!node.checks.expect(ne(Expr(given), 0), [] { return kZeroStep; }))
      continue;
    const Expr &size = x.dim(axis);
    int64_t step = std::clamp(given, -kFarAway, kFarAway);
    Expr most = step > 0 ? size : size - 1;
    first[axis] = clampPosition(start, size, 0, most, b.facts());
    // A start past the end leaves nothing either way, and unclamped it does not repeat the size.
    bool isPlain = step > 0 && start.constant() >= 0 && start.constant() < kFarAway;
    Expr span = clampPosition(end, size, step > 0 ? 0 : -1, most, b.facts()) -
                (isPlain ? start : first[axis]);
    shape[axis] = b.facts().simplify(ceilDiv(max(step > 0 ? span : -span, 0), std::abs(step)));
    strides[axis] = b.facts().canProve(shape[axis] <= 1) ? 1 : step;
  }
  return b.stridedSlice(x, first, strides, shape);
}

static Tensor lowerSplit(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  auto count = static_cast<int64_t>(node.numOutputs());
  if (node.intAttr("num_outputs", count) != count)
    fail("its num_outputs is not the number of its outputs, {}", count);
  Shape sizes = node.sizesAttrOrInput("split", 13, 1).value_or(Shape());
  if (sizes.empty()) {
    sizes.assign(count, node.version() >= 18 ? ceilDiv(x.dim(axis), count) : x.dim(axis) / count);
    if (node.version() >= 18)
      sizes.back() = x.dim(axis) - sizes.front() * (count - 1);
  }
  checkLength("split", sizes.size(), count);
  auto what = [&] {
    return fmt::format("the parts {} must add up to the axis's size, {}", graph::toString(sizes),
                       x.dim(axis));
  };
  b.require(eq(sym::sum(sizes), x.dim(axis)), what);
  Tensors parts;
  Expr start = 0;
  for (const Expr &size : sizes) {
    b.require(size >= 0, what);
    parts.push_back(b.slice(x, axis, start, size));
    start = b.shorten(start + size);
  }
  return node.setOutputs(parts);
}

static Tensor lowerConcat(Node &node, Builder &b) {
  int64_t axis = node.axisAttr("axis", node.input(0).rank());
  Tensor batched = concatSiblings(node.inputs(), axis, node.flow);
  return batched ? batched : b.concat(node.inputs(), axis);
}

/// Where the amounts are data, only the result's lengths are read.
static Tensor padByData(Node &node, PadMode mode, llvm::ArrayRef<int64_t> axes, Tensor fill) {
  Tensor x = node.input(0);
  Builder &b = x.builder();
  int64_t count = std::ssize(axes);
  Tensor pads = b.reshape(node.input(1), {2, count}), low = pick(pads, 0, 0),
         high = pick(pads, 0, 1);
  Tensor sizes = b.sizes(llvm::map_to_vector(axes, [&](int64_t axis) { return x.dim(axis); }),
                         count, pads.elementType());
  Tensor fronts = b.max(-low, 0), kepts = sizes - fronts + b.min(high, 0);
  Tensor padded = b.max(low + sizes + high, -1);
  if (mode != PadMode::Constant)
    padded = orElse(node.checks.that((kepts > 0) | (padded <= 0), kepts,
                                     "the pads leave {value} elements of an axis to pad with"),
                    padded, 0);
  Shape lengths = node.flow.sizesOf(padded, Sign::NotNegative);
  for (auto [entry, axis, length] : llvm::enumerate(axes, lengths)) {
    Tensor front = pick(fronts, 0, entry), kept = pick(kepts, 0, entry),
           at = b.iota(length) - pick(low, 0, entry) - front;
    Tensor period = b.max(kept * 2 - 2, 1),
           folded = b.binary(ScalarFn::Mod, at, mode == PadMode::Wrap ? kept : period);
    Tensor inside = mode == PadMode::Wrap      ? folded
                    : mode == PadMode::Reflect ? b.min(folded, period - folded)
                                               : b.clamp(at, 0, kept - 1);
    x = b.take(x, front + inside, axis);
    if (mode == PadMode::Constant)
      x = b.select(b.unsqueeze((at >= 0) & (at < kept), axisRange(1, x.rank() - axis)), x, fill);
  }
  return x;
}

static Tensor lowerPad(Node &node, Builder &b) {
  Tensor x = node.input(0);
  PadMode mode =
      *symbolizePadMode(node.choiceAttr("mode", {"constant", "reflect", "edge", "wrap"}));
  Ints axes =
      node.hasInput(3) ? normalizeAxes(node.intsInput(3), x.rank()) : axisRange(0, x.rank());
  bool hasFill = node.hasInput(2) && !node.input(2).type().getNumElements().is(0);
  Tensor fill =
      hasFill ? b.reshape(node.input(2), {})
              : b.scalar(node.version() < 11 ? node.floatAttr("value", 0) : 0, x.elementType());
  if (node.version() >= 11 && !node.knownSizes(1))
    return padByData(node, mode, axes, fill);

  Shape pads = node.sizesAttrOrInput("pads", 11, 1).value_or(Shape());
  checkLength("pads", pads.size(), 2 * axes.size());
  Shape low(x.rank(), 0), high(x.rank(), 0);
  for (auto [position, axis] : llvm::enumerate(axes)) {
    low[axis] = pads[position];
    high[axis] = pads[position + axes.size()];
  }
  if (mode == PadMode::Constant)
    return b.pad(x, mode, fill, low, high);

  // What is cropped is not reflected or wrapped back in.
  for (int64_t axis : axes) {
    Expr front = max(-low[axis], 0), kept = x.dim(axis) - front - max(-high[axis], 0);
    b.require(kept >= 0,
              [&] { return fmt::format("the pads remove more than all of axis {}", axis); });
    x = b.slice(x, axis, front, kept);
    low[axis] = b.facts().simplify(max(low[axis], 0));
    high[axis] = b.facts().simplify(max(high[axis], 0));
  }
  return b.pad(x, mode, fill, low, high);
}

static Tensor lowerTrilu(Node &node, Builder &b) {
  Tensor x = node.inputOfRank(0, 2);
  Tensor diagonal = b.positions(x.dim(-1), 1, 2) - b.positions(x.dim(-2), 0, 2);
  Tensor k = node.hasInput(1) ? b.reshape(node.input(1), {}) : b.scalar(0, b.ops().getI64Type());
  return b.select(node.boolAttr("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

llvm::ArrayRef<OpLowering> slicingOps() {
  static const OpLowering rows[] = {
      {"Concat", {4, 11, 13}, lowerConcat},
      {"Pad", {2, 11, 13, 18, 19, 21, 23, 24, 25}, lowerPad},
      {"Slice", {1, 10, 11, 13}, lowerSlice},
      {"Split", {2, 11, 13, 18}, lowerSplit},
      {"Trilu", {14}, lowerTrilu},
  };
  return rows;
}

} // namespace onnxc::importer
