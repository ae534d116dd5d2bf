// Operators that scan, sort, search or filter.
#include "compiler/onnx/OpTable.h"
#include "compiler/onnx/ops/Reduction.h"
#include "compiler/onnx/ops/Routines.h"
#include "compiler/onnx/ops/TensorRt.h"

namespace onnxc::importer {
namespace {

template <Combiner How>
Tensor lowerCumulative(Node &node, Builder &) {
  Tensor x = node.input(0);
  Ints axes = normalizeAxes(node.intsInput(1), x.rank());
  checkLength("axis", axes.size(), 1);
  bool backwards = node.boolAttr("reverse", false);
  Tensor y =
      scan(How, backwards ? reverse(x, axes[0]) : x, axes[0], node.boolAttr("exclusive", false));
  return backwards ? reverse(y, axes[0]) : y;
}

Tensor lowerTopK(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t axis = node.axisAttr("axis", x.rank(), -1), last = x.rank() - 1;
  Expr k = node.version() < 10 ? Expr(node.intAttr("k")) : node.sizeInput(1);
  b.require(k >= 0 && k <= x.dim(axis), [&] {
    return fmt::format("k, {}, must be from 0 to the axis's size, {}", k, x.dim(axis));
  });
  node.ignoreAttrs({"sorted"});
  if (axis == 0 && node.rowsUsed())
    k = b.facts().simplify(min(k, *node.rowsUsed()));
  bool largest = node.boolAttr("largest", true);
  Tensor positions =
      k.is(1) && largest
          ? positionOfExtreme(Combiner::Max, x, axis, /*last=*/false)
          : moveAxis(sortedPositions(moveAxis(x, axis, last), largest, k), last, axis);
  node.setOutput(1, positions);
  return takeAlong(x, positions, axis);
}

/// [rank, positions]
Tensor coordinatesOf(Tensor positions, llvm::ArrayRef<Expr> shape) {
  Builder &b = positions.builder();
  Tensors rows;
  for (auto [axis, size] : llvm::enumerate(shape))
    rows.push_back(b.unsqueeze(
        b.binary(ScalarFn::Mod, positions / sym::product(shape.drop_front(axis + 1)), size), {0}));
  return rows.empty() ? b.broadcast(positions, {0, positions.dim(0)}) : b.concat(rows, 0);
}

Tensor lowerNonZero(Node &node, Builder &b) {
  Tensor x = node.input(0);
  return coordinatesOf(positionsOfTrue(b.cast(flatten(x), b.ops().getI1Type()), node.flow),
                       x.shape());
}

Tensor lowerCompress(Node &node, Builder &b) {
  Tensor x = node.hasAttr("axis") ? node.input(0) : flatten(node.input(0)),
         mask = node.inputOfRank(1, 1, 1);
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  return b.take(x, positionsOfTrue(b.slice(mask, 0, 0, min(mask.dim(0), x.dim(axis))), node.flow),
                axis);
}

Tensor differ(Tensor a, Tensor other) {
  Builder &b = a.builder();
  return a.isFloat() ? ~b.equal(a, other) & (b.equal(a, a) | b.equal(other, other))
                     : ~b.equal(a, other);
}

/// For each row of a matrix, how many come before it in lexicographic order.
Tensor rowRanks(Tensor rows) {
  Builder &b = rows.builder();
  Tensor own = b.unsqueeze(rows, {1}), others = b.unsqueeze(rows, {0});
  Tensor first = b.reduce(Combiner::Min,
                          b.select(differ(own, others), b.iota(rows.dim(1)), rows.dim(1) - 1), {2});
  return b.reshape(b.sum(asInt64(takeAlong(others, first, 2) < takeAlong(own, first, 2)), {1}),
                   rows.dim(0));
}

Tensor lowerUnique(Node &node, Builder &b) {
  Tensor x = node.hasAttr("axis") ? node.input(0) : flatten(node.input(0));
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  Expr length = x.dim(axis);
  Tensor rows = moveAxis(x, axis, 0);
  Tensor keys = x.rank() == 1
                    ? x
                    : rowRanks(b.reshape(rows, {length, sym::product(rows.shape().drop_front())}));
  Tensor order = sortedPositions(keys, /*descending=*/false, length),
         sorted = b.take(keys, order, 0), place = b.iota(length);
  Tensor isFirst = b.equal(place, 0) | differ(sorted, b.take(sorted, place - 1, 0));
  Tensor starts = positionsOfTrue(isFirst, node.flow), firsts = b.take(order, starts, 0),
         next = b.iota(starts.dim(0)) + 1;
  Tensor counts = b.select(next < starts.dim(0), b.take(starts, next, 0), length) - starts;
  Tensor groups = overwrite(place, order, scan(Combiner::Add, asInt64(isFirst), 0) - 1);
  if (!node.boolAttr("sorted", true)) {
    Tensor byAppearance = sortedPositions(firsts, /*descending=*/false, starts.dim(0));
    firsts = b.take(firsts, byAppearance, 0);
    counts = b.take(counts, byAppearance, 0);
    groups = b.take(overwrite(next, byAppearance, next - 1), groups, 0);
  }
  return node.setOutputs({b.take(x, firsts, axis), firsts, groups, counts});
}

Tensor lowerNonMaxSuppression(Node &node, Builder &b) {
  Tensor scores = node.inputOfRank(1, 3, 3), given = node.inputOfRank(0, 3, 3);
  given = b.broadcast(given, {scores.dim(0), scores.dim(2), 4});
  bool isCentred = node.boolAttr("center_point_box", false);
  Tensor p = b.slice(given, 2, 0, 2), q = b.slice(given, 2, 2, 2);
  Tensor boxes =
      b.concat({isCentred ? p - q / 2 : b.min(p, q), isCentred ? p + q / 2 : b.max(p, q)}, 2);
  Tensor limit =
      node.hasInput(3) ? b.reshape(node.input(3), {}) : b.scalar(0, scores.elementType());
  Tensor open = node.hasInput(4) ? scores > b.reshape(node.input(4), {}) : b.equal(scores, scores);
  open = both(open, node.checks.that((limit >= 0) & (limit <= 1), limit,
                                     "the IoU threshold {value} must be from 0 to 1"));
  Expr most = 0;
  if (node.hasInput(2) && node.knownSizes(2))
    most = max(min(node.sizeInput(2, Sign::Any), scores.dim(2)), 0);
  else if (node.hasInput(2)) // Callers pass the largest integer for "all".
    most = node.flow
               .sizesOf(b.clamp(b.reshape(node.input(2), {}), 0,
                                b.materialize(scores.dim(2), node.input(2).elementType())),
                        Sign::NotNegative)
               .front();
  // No class gives more of the first rows than there are.
  if (node.rowsUsed())
    most = b.facts().simplify(min(most, *node.rowsUsed()));
  // NaN puts those that are not open last.
  Tensor order = sortedPositions(b.select(open, -scores, NAN), /*descending=*/false, scores.dim(2));
  Tensor picks = makeRoutine<routine::SuppressOp>(
      b, {scores.dim(0), scores.dim(1), most}, order.elementType(),
      b.select(takeAlong(open, order, 2), order, -1), boxes, b.cast(limit, boxes.elementType()));
  Tensor isPick = flatten(picks >= 0);
  Tensor kept = (scores.dim(0) * scores.dim(1)).is(1)
                    ? b.iota(node.flow.sizesOf(b.sum(asInt64(isPick), {0}), Sign::NotNegative)[0])
                    : positionsOfTrue(isPick, node.flow);
  Tensor owners = b.slice(coordinatesOf(kept, picks.shape()), 0, 0, 2);
  // The clamp changes nothing, but tells the checks of indices that they are in range.
  Tensor numbers = b.clamp(b.take(flatten(picks), kept, 0), 0, max(scores.dim(2) - 1, 0));
  return b.swapAxes(b.concat({owners, b.unsqueeze(numbers, {0})}, 0), 0, 1);
}

/// Compares each position with each n-gram of the pool.
Tensor lowerTfIdfVectorizer(Node &node, Builder &b) {
  Tensor x = asInt64(node.inputOfRank(0, 1, 2)), text = x.rank() == 1 ? b.unsqueeze(x, {0}) : x;
  Ints pool = node.intsAttr("pool_int64s"), starts = node.intsAttr("ngram_counts"),
       columns = node.intsAttr("ngram_indexes");
  int64_t least = node.positiveAttr("min_gram_length"), most = node.positiveAttr("max_gram_length"),
          skips = node.intAttr("max_skip_count");
  starts.push_back(std::ssize(pool));
  if (columns.empty() || starts.front() < 0 || !llvm::is_sorted(starts) ||
      *llvm::min_element(columns) < 0 || *llvm::max_element(columns) > INT32_MAX || skips < 0 ||
      skips > INT32_MAX)
    fail("its ngram_counts, ngram_indexes or max_skip_count are out of range");
  auto constant = [&](llvm::ArrayRef<int64_t> values) {
    return b.constant(graph::Constant::ofInts(x.elementType(), {std::ssize(values)}, values));
  };
  Expr width = *llvm::max_element(columns) + 1;
  Tensor counts = b.broadcast(b.scalar(0, b.ops().getI32Type()), {text.dim(0), width});
  for (int64_t n = 1, first = 0; n < std::ssize(starts); ++n) {
    int64_t grams = (starts[n] - starts[n - 1]) / n;
    if (first + grams > std::ssize(columns))
      fail("its pool has more n-grams than ngram_indexes");
    if (grams > 0 && n >= least && n <= most) {
      // The axes are [row, n-gram, skip, start, item].
      Tensor at = b.positions(text.dim(1), 1, 3) +
                  (b.positions(n == 1 ? 1 : skips + 1, 0, 3) + 1) * b.positions(n, 2, 3);
      Tensor wanted = b.reshape(constant(llvm::ArrayRef(pool).slice(starts[n - 1], grams * n)),
                                {grams, 1, 1, n});
      Tensor matches = b.reduce(
          Combiner::Min,
          b.equal(b.unsqueeze(b.take(text, at, 1), {1}), wanted) & (at < text.dim(1)), {4});
      Tensor found = b.squeeze(b.sum(b.cast(matches, counts.elementType()), {2, 3}), {2, 3, 4});
      counts = b.scatter(Combiner::Add, counts,
                         b.positions(text.dim(0), 0, 2) * width +
                             constant(llvm::ArrayRef(columns).slice(first, grams)),
                         found);
    }
    first += grams;
  }
  std::string mode = node.choiceAttr("mode", {"TF", "IDF", "TFIDF"});
  Tensor y = asFloat32(mode == "IDF" ? b.min(counts, 1) : counts);
  auto weights = llvm::to_vector_of<double>(node.floatsAttr("weights", std::vector<float>()));
  if (mode != "TF" && !weights.empty())
    y = y * b.constant(graph::Constant::ofFloats(y.elementType(), {std::ssize(weights)}, weights));
  return x.rank() == 1 ? b.squeeze(y, {0}) : y;
}

} // namespace

llvm::ArrayRef<OpLowering> orderingOps() {
  static const OpLowering rows[] = {
      {"Compress", {9, 11}, lowerCompress},
      {"CumProd", {26}, lowerCumulative<Combiner::Mul>},
      {"CumSum", {11, 14}, lowerCumulative<Combiner::Add>},
      {"EfficientNMS_TRT", {1}, lowerEfficientNms, "in any domain"},
      {"NonMaxSuppression", {10, 11}, lowerNonMaxSuppression},
      {"NonZero", {9, 13}, lowerNonZero},
      {"TfIdfVectorizer", {9}, lowerTfIdfVectorizer, "no strings"},
      {"TopK", {1, 10, 11, 24}, lowerTopK},
      {"Unique", {11}, lowerUnique, "along an axis, its time is quadratic"},
  };
  return rows;
}

} // namespace onnxc::importer
