// Resize and Upsample, an axis at a time.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/SizeRounding.h"
#include "compiler/onnx/ops/Composites.h"

#include <cmath>

namespace onnxc::importer {
namespace {

/// One axis. Scalars are float64, and rounded to float32 where ONNX Runtime computes in that, so
/// that a coordinate between two pixels falls the same way under any --precision.
struct Stretch {
  int64_t axis;
  Expr length;
  Tensor scale, start, end;
  /// The scale, if it is known to be whole.
  std::optional<int64_t> wholeScale;
};

Tensor single(Tensor x) { return asFloat64(asFloat32(x)); }

/// floor(size * scale). As in ONNX Runtime, the product is a float32: 10 times 0.7 is 7, though the
/// scale is a little less. A whole scale or a power of two gives the exact product.
Expr scaled(Builder &b, const Expr &size, double scale) {
  if (!(scale > 0 && scale < INT32_MAX))
    fail("a scale is {}, and must be positive", scale);
  int shift = 0;
  for (; scale != std::floor(scale); ++shift)
    scale *= 2;
  auto digits = static_cast<int64_t>(scale);
  if (shift > 62)
    return 0;
  Expr product = shift == 0 || digits == 1 ? size * digits
                                           : roundToFloat32(b, roundToFloat32(b, size) * digits);
  return product / (int64_t{1} << shift);
}

class Resizer {
public:
  Resizer(Node &node, Builder &b)
      : node(node), b(b), isOld(node.version() < 11), f64(b.ops().getF64Type()),
        mode(node.choiceAttr("mode", {"nearest", "linear", "cubic", "bilinear"})),
        transform(isOld ? "asymmetric"
                        : node.choiceAttr("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric",
                                           "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(node.choiceAttr("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        slope(node.floatAttr("cubic_coeff_a", -0.75F)),
        outside(node.floatAttr("extrapolation_value", 0)),
        antialiases(node.boolAttr("antialias", false)),
        excludesOutside(node.boolAttr("exclude_outside", false)) {}

  Tensor run() {
    Tensor x = node.input(0);
    Tensor y = mode == "nearest" ? x : x.isFloat() ? b.atLeastF32(x) : asFloat32(x), isInside;
    for (const Stretch &stretch : stretches()) {
      if (stretch.wholeScale && repeatsPixels()) {
        y = b.take(y, b.iota(stretch.length) / *stretch.wholeScale, stretch.axis);
        continue;
      }
      Tensor at = coordinates(stretch);
      y = mode == "nearest" ? b.take(y, b.max(asInt64(nearest(at, stretch)), 0), stretch.axis)
                            : interpolate(y, at, stretch);
      if (transform == "tf_crop_and_resize") {
        Tensor own = b.unsqueeze((at >= 0) & (at <= x.dim(stretch.axis) - 1),
                                 axisRange(1, x.rank() - stretch.axis));
        isInside = isInside ? isInside & own : own;
      }
    }
    y = isInside ? b.select(isInside, y, outside) : y;
    return x.isFloat() ? b.convert(y, x.elementType())
                       : b.cast(y.isFloat() ? b.apply(ScalarFn::Round, y) : y, x.elementType());
  }

private:
  /// Whether, at a whole scale, each pixel just comes that many times.
  bool repeatsPixels() const {
    if (transform == "asymmetric")
      return mode == "nearest" && (isOld || rounding == "floor");
    return mode == "nearest" && (transform == "half_pixel" || transform == "pytorch_half_pixel") &&
           rounding.starts_with("round");
  }

  /// An empty tensor stands for one that is left out.
  Tensor listInput(size_t index) const {
    return node.hasInput(index) && !node.input(index).type().getNumElements().is(0)
               ? node.input(index)
               : Tensor();
  }

  std::vector<Stretch> stretches() {
    Tensor x = node.input(0);
    Ints axes = normalizeAxes(node.intsAttr("axes", axisRange(0, x.rank())), x.rank());
    int64_t count = std::ssize(axes);
    Shape from = llvm::map_to_vector<4>(axes, [&](int64_t axis) { return x.dim(axis); }), lengths;
    Tensor own = asFloat64(b.sizes(from, count, b.ops().getI64Type())),
           scales = listInput(isOld ? 1 : 2);
    std::vector<double> known;
    if (node.hasAttr("scales")) {
      llvm::append_range(known, node.floatsAttr("scales"));
      scales = b.constant(graph::Constant::ofFloats(f64, {std::ssize(known)}, known));
    } else if (scales && node.knownConstant(isOld ? 1 : 2)) {
      known = node.floatsInput(isOld ? 1 : 2);
    }
    std::string policy =
        node.choiceAttr("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (scales) {
      scales = asFloat64(b.reshape(scales, Expr(count)));
      if (known.empty() && !node.checks.followFromSizes(scales))
        scales =
            orElse(node.checks.that(scales > 0, scales, "a scale is {value}, and must be positive"),
                   scales, 1);
      lengths = known.empty() ? node.flow.sizesOf(asInt64(single(own * scales)), Sign::NotNegative)
                              : llvm::map_to_vector<4>(llvm::seq(count), [&](int64_t i) {
                                  return scaled(b, from[i], known[i]);
                                });
    } else {
      lengths = node.sizesInput(3);
      checkLength("sizes", lengths.size(), count);
      scales = single(asFloat64(b.sizes(lengths, count, b.ops().getI64Type())) / own);
      if (policy != "stretch") {
        scales = b.broadcast(
            b.reduce(policy == "not_larger" ? Combiner::Min : Combiner::Max, scales, {0}),
            Expr(count));
        lengths = node.flow.sizesOf(asInt64(single(scales * own) + 0.5), Sign::NotNegative);
      }
    }

    Tensor roi = transform == "tf_crop_and_resize" && listInput(1)
                     ? asFloat64(b.reshape(listInput(1), Expr(2 * count)))
                     : Tensor();
    auto wholeScale = [&](int64_t i) -> std::optional<int64_t> {
      constexpr int64_t kLargest = 32;
      bool isGiven = !known.empty() || (!listInput(isOld ? 1 : 2) && policy == "stretch");
      for (int64_t scale = 2; isGiven && scale <= kLargest; ++scale)
        if (known.empty() ? lengths[i] == from[i] * scale : known[i] == static_cast<double>(scale))
          return scale;
      return std::nullopt;
    };
    std::vector<Stretch> all;
    for (int64_t i : llvm::seq(count))
      if (roi || (known.empty() ? !node.hasInput(3) || policy != "stretch" || lengths[i] != from[i]
                                : known[i] != 1))
        all.push_back({axes[i], lengths[i], pick(scales, 0, i),
                       roi ? pick(roi, 0, i) : b.scalar(0, f64),
                       roi ? pick(roi, 0, count + i) : b.scalar(1, f64), wholeScale(i)});
    return all;
  }

  /// Where each result lies in the input.
  Tensor coordinates(const Stretch &s) const {
    Tensor x = asFloat64(b.iota(s.length)),
           last = b.materialize(node.input(0).dim(s.axis) - 1, f64),
           steps = b.materialize(s.length - 1, f64);
    if (transform == "asymmetric" || transform == "tf_half_pixel_for_nn")
      return single((x + (transform == "asymmetric" ? 0 : 0.5)) / s.scale);
    if (transform == "align_corners")
      return single(x * last / b.max(steps, 1));
    if (transform == "tf_crop_and_resize")
      return single(b.select(steps > 0, s.start * last + x * (s.end - s.start) * last / steps,
                             (s.start + s.end) * last / 2));
    Tensor centred = single(single((x + 0.5) / s.scale) - 0.5);
    if (transform == "half_pixel_symmetric")
      return single(centred + (last + 1 - (steps + 1) / s.scale) / 2);
    return transform == "pytorch_half_pixel" ? b.select(steps > 0, centred, 0) : centred;
  }

  Tensor nearest(Tensor at, const Stretch &s) const {
    Tensor up = b.apply(ScalarFn::Ceil, rounding == "ceil" || isOld ? at : at - 0.5);
    if (isOld)
      return b.select(s.scale < 1, up, b.floor(at));
    return rounding == "floor"               ? b.floor(at)
           : rounding == "round_prefer_ceil" ? b.floor(at + 0.5)
                                             : up;
  }

  Tensor weightAt(Tensor distance) const {
    Tensor d = b.abs(distance);
    if (mode != "cubic")
      return b.max(1.0 - d, 0);
    return b.select(d <= 1, (d * (slope + 2) - (slope + 3)) * d * d + 1,
                    b.select(d < 2, (((d - 5) * d + 8) * d - 4) * slope, 0));
  }

  Tensor interpolate(Tensor x, Tensor at, const Stretch &s) const {
    // Antialiasing widens the filter by as much as the axis shrinks.
    Tensor narrowing = antialiases ? b.min(s.scale, 1) : b.scalar(1, f64);
    Expr reach = mode == "cubic" ? 2 : 1;
    if (antialiases)
      reach =
          node.flow
              .sizesOf(asInt64(b.apply(ScalarFn::Ceil, b.binary(ScalarFn::Div, reach, narrowing))),
                       Sign::NotNegative)
              .front();
    Tensor taps = b.unsqueeze(b.floor(at), {1}) + asFloat64(b.iota(2 * reach) + (1 - reach));
    Tensor weights = weightAt((taps - b.unsqueeze(at, {1})) * narrowing);
    if (excludesOutside)
      weights = b.select((taps >= 0) & (taps < x.dim(s.axis)), weights, 0);
    if (excludesOutside || antialiases)
      weights = weights / b.sum(weights, {1});
    Tensor terms =
        b.take(x, b.max(asInt64(taps), 0), s.axis) *
        b.unsqueeze(b.cast(weights, x.elementType()), axisRange(2, x.rank() + 1 - s.axis));
    if (antialiases)
      return b.squeeze(b.sum(terms, s.axis + 1), s.axis + 1);
    // Written out, the few taps of all axes fuse into one kernel.
    Tensor total = pick(terms, s.axis + 1, 0);
    for (int64_t tap = 1; tap < 2 * *reach.constant(); ++tap)
      total = total + pick(terms, s.axis + 1, tap);
    return total;
  }

  Node &node;
  Builder &b;
  bool isOld;
  mlir::Type f64;
  std::string mode, transform, rounding;
  double slope, outside;
  bool antialiases, excludesOutside;
};

Tensor lowerResize(Node &node, Builder &b) { return Resizer(node, b).run(); }

} // namespace

llvm::ArrayRef<OpLowering> resizeOps() {
  static const OpLowering rows[] = {
      {"Resize", {10, 11, 13, 18, 19}, lowerResize},
      {"Upsample", {7, 9, 10}, lowerResize},
  };
  return rows;
}

} // namespace onnxc::importer
