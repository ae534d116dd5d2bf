#include "compiler/onnx/ops/Reduction.h"

#include "compiler/onnx/OpTable.h"

namespace onnxc::importer {
using Axes = llvm::ArrayRef<int64_t>;

void expectTerms(Node &node, Tensor x, Axes axes) {
  Expr terms = 1, results = 1;
  for (auto [axis, size] : llvm::enumerate(x.shape())) {
    Expr &count = llvm::is_contained(axes, static_cast<int64_t>(axis)) ? terms : results;
    count = count * size;
  }
  node.checks.expect(
      terms.is(0) ? sym::Cond::constant(results.is(0)) : terms > 0 || eq(results, 0), [&] {
        return fmt::format("the axes {} of the shape {} must have elements to reduce", axes,
                           graph::toString(x.shape()));
      });
}

static Tensor mean(Builder &b, Tensor x, Axes axes) { return b.mean(x, axes); }

/// `Since` is the version in which the axes became an input.
template <Tensor (*Reduce)(Builder &, Tensor, Axes), int Since = 18>
static Tensor lowerReduce(Node &node, Builder &b) {
  Tensor x = node.input(0);
  Ints axes = normalizeAxes(node.intsAttrOrInput("axes", Since, 1).value_or(Ints()), x.rank());
  if (!node.boolAttr("noop_with_empty_axes", false) && axes.empty())
    axes = axisRange(0, x.rank());
  // The mean of no floats is NaN.
  if (Reduce == mean && !x.isFloat())
    expectTerms(node, x, axes);
  Tensor y = Reduce(b, b.atLeastF32(x), axes);
  y = x.isFloat() ? b.convert(y, x.elementType()) : b.cast(y, x.elementType());
  return node.boolAttr("keepdims", true) ? y : b.squeeze(y, axes);
}

static Tensor asFloat(Builder &b, Tensor x) {
  return x.isFloat() ? x : b.cast(x, b.ops().getF64Type());
}

template <Combiner How>
static Tensor plain(Builder &b, Tensor x, Axes axes) {
  return b.reduce(How, x, axes);
}
static Tensor l1(Builder &b, Tensor x, Axes axes) { return b.sum(b.abs(x), axes); }
static Tensor sumSquare(Builder &b, Tensor x, Axes axes) { return b.sum(x * x, axes); }
static Tensor l2(Builder &b, Tensor x, Axes axes) {
  return b.sqrt(sumSquare(b, asFloat(b, x), axes));
}
static Tensor logSum(Builder &b, Tensor x, Axes axes) { return b.log(b.sum(asFloat(b, x), axes)); }

static Tensor logSumExp(Builder &b, Tensor input, Axes axes) {
  Tensor x = asFloat(b, input), largest = b.reduce(Combiner::Max, x, axes);
  Tensor shift = b.select(b.apply(ScalarFn::IsInf, largest), 0, largest);
  return b.log(b.sum(b.exp(x - shift), axes)) + shift;
}

Tensor positionOfExtreme(Combiner extreme, Tensor x, int64_t axis, bool last) {
  Builder &b = x.builder();
  Tensor wins = b.equal(x, b.reduce(extreme, x, axis));
  if (x.isFloat())
    wins = wins | b.apply(ScalarFn::IsNan, x);
  Tensor candidates =
      b.select(wins, b.positions(x.dim(axis), axis, x.rank()), last ? 0 : x.dim(axis) - 1);
  return b.reduce(last ? Combiner::Max : Combiner::Min, candidates, axis);
}

template <Combiner Extreme>
static Tensor lowerArg(Node &node, Builder &b) {
  Tensor x = node.input(0);
  int64_t axis = node.axisAttr("axis", x.rank(), 0);
  expectTerms(node, x, axis);
  Tensor position = positionOfExtreme(Extreme, x, axis, node.boolAttr("select_last_index", false));
  return node.boolAttr("keepdims", true) ? position : b.squeeze(position, axis);
}

llvm::ArrayRef<OpLowering> reductionOps() {
  static const OpLowering rows[] = {
      {"ArgMax", {1, 11, 12, 13}, lowerArg<Combiner::Max>},
      {"ArgMin", {1, 11, 12, 13}, lowerArg<Combiner::Min>},
      {"ReduceL1", {1, 11, 13, 18}, lowerReduce<l1>},
      {"ReduceL2", {1, 11, 13, 18}, lowerReduce<l2>},
      {"ReduceLogSum", {1, 11, 13, 18}, lowerReduce<logSum>},
      {"ReduceLogSumExp", {1, 11, 13, 18}, lowerReduce<logSumExp>},
      {"ReduceMax", {1, 11, 12, 13, 18, 20}, lowerReduce<plain<Combiner::Max>>},
      {"ReduceMean", {1, 11, 13, 18}, lowerReduce<mean>},
      {"ReduceMin", {1, 11, 12, 13, 18, 20}, lowerReduce<plain<Combiner::Min>>},
      {"ReduceProd", {1, 11, 13, 18}, lowerReduce<plain<Combiner::Mul>>},
      {"ReduceSum", {1, 11, 13}, lowerReduce<plain<Combiner::Add>, 13>},
      {"ReduceSumSquare", {1, 11, 13, 18}, lowerReduce<sumSquare>},
  };
  return rows;
}

} // namespace onnxc::importer
