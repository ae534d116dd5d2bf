// A routine's block takes a bounded part of a row. These put several launches together for a row of
// any length.
#include "compiler/onnx/ops/Routines.h"

#include <numbers>

using llvm::ArrayRef;

namespace onnxc::importer {
using namespace routine;

//===- Scans -===//

/// Each result is a reduction of its own, which fuses, and which the folder can follow in sizes.
static Tensor scanByReductions(Combiner combiner, Tensor x, bool exclusive) {
  Builder &b = x.builder();
  Tensor counts = b.positions(x.dim(1), 1, 3) + exclusive <= b.positions(x.dim(1), 0, 3);
  return b.reduce(
      combiner,
      b.select(counts, b.unsqueeze(x, {1}), b.scalar(combiner == Combiner::Mul, x.elementType())),
      2);
}

static bool followsFromArguments(const Expr &size, Builder &b) {
  mlir::func::FuncOp function = b.function();
  std::vector<graph::Definition> definitions = graph::Sizes::of(function).definitions;
  sym::SymbolSet used = size.symbols();
  addSources(used, definitions);
  for (const graph::Definition &definition : definitions)
    used.erase(definition.symbol);
  for (mlir::Type input : function.getArgumentTypes())
    for (const std::string &symbol : symbolsIn(mlir::cast<graph::TensorType>(input).getShape()))
      used.erase(symbol);
  return used.empty();
}

/// Few long rows are cut into spans, of which a reduction takes the totals first.
static Tensor scanByRoutine(Combiner combiner, Tensor x, bool exclusive) {
  constexpr int64_t kSpan = 4096, kMostSpans = 1024, kEnoughRows = 256;
  Builder &b = x.builder();
  Expr length = x.dim(1), span = max(length, 1);
  Tensor totals;
  if (!b.facts().canProve(length <= 2 * kSpan) &&
      !b.facts().canProve(x.dim(0) * ceilDiv(x.dim(2), 32) >= kEnoughRows)) {
    span = b.facts().simplify(max(ceilDiv(length, kSpan * kMostSpans), 1) * kSpan);
    // With a span that only the device knows, the totals would have no bound that is of use.
    span = span.constant() ? span : followsFromArguments(length, b) ? b.define(span) : kSpan;
    Expr whole = max(length - 1, 0) / span;
    whole = whole.constant() ? whole : b.define(whole);
    totals = b.squeeze(
        b.reduce(combiner, b.regroup(b.slice(x, 1, 0, whole * span), 1, 2, {whole, span}), 2), 2);
  }
  return makeRoutine<ScanOp>(b, Shape(x.shape()), x.elementType(), combiner, x, totals, span,
                             exclusive);
}

Tensor scan(Combiner combiner, Tensor x, int64_t axis, bool exclusive) {
  constexpr int64_t kShortRow = 16;
  Builder &b = x.builder();
  Tensor wide = b.atLeastF32(x);
  if (graph::byteWidth(wide.elementType()) < 4)
    wide = b.cast(wide, b.ops().getI32Type());
  wide = b.reshape(wide, {sym::product(x.shape().take_front(axis)), x.dim(axis),
                          sym::product(x.shape().drop_front(axis + 1))});
  Tensor y = b.facts().canProve(x.dim(axis) <= kShortRow)
                 ? scanByReductions(combiner, wide, exclusive)
                 : scanByRoutine(combiner, wide, exclusive);
  y = b.reshape(y, x.shape());
  return x.isFloat() ? b.convert(y, x.elementType()) : b.cast(y, x.elementType());
}

//===- Sorting -===//

static constexpr int64_t kLongest = (int64_t{1} << kPositionBits) - 1;

// Blocks sort spans, and each further launch merges eight runs into one. What cannot be among the
// first `count` is dropped on the way.
Tensor sortedEntries(Tensor x, bool descending, const Expr &count) {
  // The last merge takes all the runs that are left, in a time that grows with their square.
  constexpr int64_t kLongestPlanned = 1 << 23;
  Builder &b = x.builder();
  Expr rows = x.dim(0), length = x.dim(1);
  b.require(length < kLongest,
            [&] { return fmt::format("it cannot sort as many as {} elements in a row", length); });
  int64_t bound = b.facts().range(length).max.value_or(kLongest);
  int64_t planned = bound < kLongest - 1 ? bound : kLongestPlanned;
  int64_t most = std::max<int64_t>(std::min(b.facts().range(count).max.value_or(bound), bound), 1);
  int64_t covered = std::clamp<int64_t>(static_cast<int64_t>(llvm::PowerOf2Ceil(bound)), 2,
                                        most <= kMaxSelected ? kMaxSelectedSpan : kMaxSortedSpan);
  int64_t run = std::min(most, covered), words = wordsOfEntry(x.elementType());
  mlir::Type i64 = b.ops().getI64Type();
  auto shapeAfter = [&](const Expr &entries, int64_t span, int64_t keep, bool isLast) {
    Expr kept = isLast ? count : b.facts().simplify(keptOf(entries, span, keep));
    return Shape{rows, isLast || kept == entries || kept.constant() ? kept : b.define(kept), words};
  };

  Tensor entries = makeRoutine<SortOp>(b, shapeAfter(length, covered, run, covered >= bound), i64,
                                       x, covered, run, descending);
  for (bool isLast = covered >= bound; !isLast;) {
    covered *= kMergeWays;
    isLast = covered >= planned;
    int64_t span = run * (isLast ? llvm::divideCeilSigned(bound, covered) : 1) * kMergeWays;
    int64_t keep = std::min(most, span);
    entries = makeRoutine<MergeOp>(b, shapeAfter(entries.dim(1), span, keep, isLast), i64, entries,
                                   run, span, keep);
    run = keep;
  }
  return entries;
}

Tensor sortedPositions(Tensor x, bool descending, const Expr &count) {
  Builder &b = x.builder();
  Expr length = x.dim(-1);
  Tensor entries =
      sortedEntries(b.reshape(x, {sym::product(x.shape().drop_back()), length}), descending, count);
  Shape shape(x.shape());
  shape.back() = count;
  // The minimum changes nothing, but tells the checks of indices that they are in range.
  Tensor word = b.reshape(b.slice(entries, 2, entries.dim(2) - 1, 1), shape);
  return b.min(word & kLongest, max(length - 1, 0));
}

//===- Fourier transforms -===//

/// The last axes hold the parts, of which `x` may have only the real one.
static Tensor multiplyComplex(Tensor x, Tensor y) {
  Builder &b = x.builder();
  Tensor product = b.slice(x, x.rank() - 1, 0, 1) * y;
  if (x.dim(-1).is(1))
    return product;
  Tensor crossed = b.slice(x, x.rank() - 1, 1, 1) * reverse(y, y.rank() - 1);
  return b.select(b.iota(2) < 1, product - crossed, product + crossed);
}

/// `x` times exp(2 pi i * turns / period). `turns` is i64, and has an axis of size 1 for the parts.
static Tensor rotate(Tensor x, Tensor turns, const Expr &period, bool isPositive) {
  Builder &b = x.builder();
  // Whole turns go first, to keep the angle exact.
  Tensor angle = asFloat64(b.binary(ScalarFn::Mod, turns, period)) / period *
                 ((isPositive ? 2 : -2) * std::numbers::pi);
  Tensor root =
      b.select(b.iota(2) < 1, b.apply(ScalarFn::Cos, angle), b.apply(ScalarFn::Sin, angle));
  return multiplyComplex(x, b.cast(root, x.elementType()));
}

/// Cooley and Tukey's, for a length that is the product of `factors`, each of which fits a block.
static Tensor transformByFactors(Tensor x, ArrayRef<Expr> factors, const Expr &bins,
                                 bool isInverse) {
  Builder &b = x.builder();
  Expr rows = x.dim(0), first = factors.front(), rest = sym::product(factors.drop_front());
  if (factors.size() == 1)
    return makeRoutine<FftOp>(b, {rows, bins, 2}, x.elementType(), x, isInverse);
  auto alongAxis1 = [&](Tensor y, ArrayRef<Expr> own) {
    y = b.swapAxes(y, 1, 2);
    Tensor flat = b.reshape(y, {rows * y.dim(1), y.dim(2), y.dim(3)});
    return b.reshape(transformByFactors(flat, own, y.dim(2), isInverse),
                     {rows, y.dim(1), y.dim(2), 2});
  };
  x = alongAxis1(b.regroup(x, 1, 2, {first, rest}), first);
  x = rotate(x, b.positions(rest, 0, 3) * b.positions(first, 1, 3), first * rest, isInverse);
  x = b.swapAxes(alongAxis1(x, factors.drop_front()), 1, 2);
  return b.slice(b.regroup(x, 1, 3, first * rest), 1, 0, bins);
}

/// Of a smooth length: as few as can be, and about equal.
static Shape factorsOf(int64_t length, mlir::Type element) {
  if (fitsOneFft(length, element))
    return {length};
  int64_t most = maxFftLength(element);
  int64_t factor = length <= most * most / 16 ? static_cast<int64_t>(std::sqrt(length)) : most;
  while (length % factor != 0)
    --factor;
  Shape factors = factorsOf(length / factor, element);
  factors.push_back(factor);
  return factors;
}

/// Powers of two that each fit a block, whose product is at least `size`.
static Shape factorsFrom(Builder &b, const Expr &size, mlir::Type element) {
  if (std::optional<int64_t> known = size.constant())
    return factorsOf(static_cast<int64_t>(llvm::PowerOf2Ceil(*known)), element);
  int64_t most = maxFftLength(element);
  b.require(size <= most * most, [&] {
    return fmt::format("a length that is not fixed must be at most {}", most * most / 2);
  });
  auto leastPower = [&](llvm::function_ref<int64_t(int64_t)> reach) {
    Expr power = most;
    for (int64_t less = most / 2; less > 0; less /= 2)
      power = b.define(select(size <= reach(less), less, power));
    return power;
  };
  if (b.facts().canProve(size <= most))
    return {leastPower([](int64_t power) { return power; })};
  return {leastPower([](int64_t power) { return power * power; }),
          leastPower([](int64_t power) { return 2 * power * power; })};
}

/// Bluestein's: with j * k = (j^2 + k^2 - (k - j)^2) / 2, any length's transform is a convolution.
static Tensor transformByChirp(Tensor x, const Expr &bins, bool isInverse) {
  Builder &b = x.builder();
  Expr length = x.dim(1);
  Shape factors = factorsFrom(b, b.facts().simplify(length + bins - 1), x.elementType());
  Expr padded = sym::product(factors);
  auto chirp = [&](Tensor y, Tensor at, bool isPositive) {
    return rotate(y, at * at, 2 * length, isPositive);
  };
  Tensor place = b.positions(padded, 1, 3);
  Tensor signal = b.padWithZeros(chirp(x, b.positions(length, 1, 3), isInverse), {0, 0, 0},
                                 {0, padded - length, 0});
  Tensor filter = chirp(b.reshape(b.scalar(1, x.elementType()), {1, 1, 1}) / padded,
                        b.select(place < bins, place, place - padded), !isInverse);
  Tensor product = multiplyComplex(transformByFactors(signal, factors, padded, false),
                                   transformByFactors(filter, factors, padded, false));
  return chirp(transformByFactors(product, factors, bins, true), b.positions(bins, 1, 3),
               isInverse);
}

Tensor fourierTransform(Tensor x, const Expr &bins, bool isInverse) {
  std::optional<int64_t> length = x.dim(1).constant();
  return length && isSmooth(*length)
             ? transformByFactors(x, factorsOf(*length, x.elementType()), bins, isInverse)
             : transformByChirp(x, bins, isInverse);
}

} // namespace onnxc::importer
