// The mean and variance of few, long rows  ->  those of chunks of each row, and then their merge.
//
// GroupNorm and InstanceNorm have a few dozen rows of up to millions of elements. A variance needs
// its mean first, so one block would have to take a whole row. Chunks of one channel fill the GPU,
// can be read in a convolution's layout, and leave memory once. They merge exactly (Chan et al.):
//
//   sum((x - mean)^2) = sum over chunks of (sum((x - own)^2) + count * (own - mean)^2)
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// A block keeps a row of this length in registers, and reads this many elements in any order.
constexpr int64_t kLongRow = 1 << 15;
/// A block keeps this many positions of its channels in registers.
constexpr int64_t kChunk = 256;
/// One block merges a row's chunks.
constexpr int64_t kMaxChunksOfRow = 1 << 13;

/// sum((x - mean)^2) over the last axes.
struct Variance {
  ReduceOp sum;
  Value x, mean;
};

std::optional<Variance> matchVariance(ReduceOp sum, const Rewriter &r) {
  ElementwiseOp square = definedBy(sum.getInput(), ScalarFn::Mul);
  ElementwiseOp centred = square ? definedBy(square.getOperand(0), ScalarFn::Sub) : nullptr;
  if (sum.getCombiner() != Combiner::Add || !centred || square.getOperand(1) != centred ||
      !isa<FloatType>(sum.getType().getElementType()) || sum.getAxes().empty() ||
      sum.getAxes().front() + std::ssize(sum.getAxes()) != sum.getType().getRank())
    return std::nullopt;
  Value mean = beforeBroadcast(centred.getOperand(1));
  if (!r.equal(typeOf(mean).getShape(), sum.getType().getShape()))
    return std::nullopt;
  return Variance{sum, centred.getOperand(0), mean};
}

/// Whether it will be stored with its channels last.
bool followsConvolution(Value value) {
  constexpr size_t kMaxOps = 64;
  auto ops = opsBehind<ElementwiseOp, PadOp, ConcatOp, SliceOp, PoolOp, GatherOp>(value, kMaxOps);
  return llvm::any_of(ops, [](Operation *op) { return isa_and_present<ConvOp>(op); });
}

/// A divisor needs no padding.
int64_t chunkNear(int64_t wanted, const sym::Expr &positions) {
  std::optional<int64_t> all = positions.constant();
  if (!all || *all <= wanted)
    return all.value_or(wanted);
  for (int64_t chunk = wanted; 4 * chunk >= 3 * wanted; --chunk)
    if (*all % chunk == 0)
      return chunk;
  return wanted;
}

void split(const Variance &variance, Rewriter &r, const sym::Valuation &typical) {
  auto [sum, x, mean] = variance;
  auto estimate = [&](const sym::Expr &size) { return size.evaluate(typical).value_or(0); };
  ArrayRef<sym::Expr> shape = typeOf(x).getShape();
  ArrayRef<sym::Expr> rows = shape.take_front(sum.getAxes().front());
  sym::Expr length = sym::product(shape.drop_front(rows.size()));

  // Exporters flatten each group, which hides its channels.
  Value image = x;
  while (isa_and_present<ReshapeOp>(image.getDefiningOp()) ||
         changesFloatType(image.getDefiningOp()))
    image = image.getDefiningOp()->getOperand(0);
  ArrayRef<sym::Expr> whole = typeOf(image).getShape();
  sym::Expr positions = length, channels = 1;
  bool isImage = false;
  if (whole.size() > 2) {
    sym::Expr spatial = sym::product(whole.drop_front(2));
    sym::Expr each = r.facts().assuming(spatial >= 1).simplify(length / spatial);
    isImage = each.constant() > 0 && r.equal(each * spatial, length);
    if (isImage)
      positions = spatial, channels = each;
  }
  bool isAcrossMemory = isImage && estimate(typeOf(x).getNumElements()) > kLongRow &&
                        estimate(positions) > 1 && followsConvolution(image);
  if (estimate(length) <= kLongRow && !isAcrossMemory)
    return;
  int64_t wanted =
      std::max<int64_t>(kChunk, llvm::PowerOf2Ceil(estimate(length) / kMaxChunksOfRow));
  int64_t chunk = chunkNear(wanted, positions);
  if (length.is(chunk))
    return;

  // The axes are [rows..., channel, chunk, position].
  auto axis = std::ssize(rows) + 2;
  sym::Expr chunks = ceilDiv(positions, chunk);
  Shape flat(rows), none(axis, 0), high = none;
  flat.append({channels, positions});
  high.back() = chunks * chunk - positions;
  graph::Builder &b =
      r.at(x.getDefiningOp() ? x.getDefiningOp()->getNextNode() : &r.function().front().front());
  b.setLocation(sum.getLoc());
  Tensor parts = b.regroup(b.padWithZeros(b.reshape(b.atLeastF32(b.tensor(x)), flat), none, high),
                           axis - 1, axis, {chunks, chunk});
  Tensor sums = b.sum(parts, axis), starts = b.positions(chunks, axis - 1, axis + 1) * chunk;
  bool isPadded = !r.equal(high.back(), 0);
  Tensor count = isPadded ? b.cast(b.min(b.binary(ScalarFn::Sub, positions, starts), chunk),
                                   sums.elementType())
                          : b.scalar(static_cast<double>(chunk), sums.elementType());
  Tensor own = sums / count, centred = parts - own;
  if (isPadded)
    centred = b.select(starts + b.positions(chunk, axis, axis + 1) < positions, centred, 0);
  Tensor squares = b.sum(centred * centred, axis);
  auto replaceWithMerged = [&](ReduceOp op, Tensor terms) {
    Tensor merged = b.reshape(b.sum(terms, {axis - 2, axis - 1}), op.getType().getShape());
    r.replace(op, b.convert(merged, op.getType().getElementType()));
  };

  r.at(sum);
  Shape perRow(rows);
  perRow.append(3, 1);
  Tensor apart = own - b.reshape(b.atLeastF32(b.tensor(mean)), perRow);
  SmallVector<int64_t> axes(sum.getAxes());
  replaceWithMerged(sum, squares + apart * apart * count);
  for (Operation *user : llvm::to_vector(x.getUsers())) {
    auto total = dyn_cast<ReduceOp>(user);
    if (!total || total.getCombiner() != Combiner::Add || total.getAxes() != ArrayRef(axes))
      continue;
    r.at(total);
    replaceWithMerged(total, sums);
  }
}

} // namespace

std::unique_ptr<Pass> createSplitStatisticsPass() {
  return createRewritePass("split-statistics", "Take the variance of long rows in chunks",
                           [](Rewriter &r) {
                             sym::Valuation typical = typicalSizes(r.function());
                             for (ReduceOp sum : llvm::to_vector(r.function().getOps<ReduceOp>()))
                               if (std::optional<Variance> variance =
                                       sum->use_empty() ? std::nullopt : matchVariance(sum, r))
                                 split(*variance, r, typical);
                           });
}

} // namespace onnxc
