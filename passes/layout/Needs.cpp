#include "passes/layout/Needs.h"

#include "ir/library/LibraryOps.h"
#include "ir/plugin/PluginOps.h"
#include "ir/routine/RoutineOps.h"
#include "ir/target/Target.h"
#include "passes/graph/Gathered.h"
#include "passes/layout/Marks.h"

using namespace mlir;

namespace onnxc::layout {
using graph::typeOf;
using Kind = Need::Kind;

/// Tensor cores load this many channels at a time, so fewer gain nothing from being contiguous.
static constexpr int64_t kFewChannels = 8;

static bool isAligned(const sym::Expr &elements, graph::TensorType type,
                      const sym::Analyzer &facts) {
  int64_t pack = Target::kMaxAccessBytes / graph::byteWidth(type.getElementType());
  return facts.canProve(sym::eq(elements % pack, 0));
}

static Need denseIn(Value value, const Order &order, Kind kind, const sym::Analyzer &facts) {
  return {kind, order, [type = typeOf(value), order, &facts](const Strided &view) {
            return isDense(view, type.getShape(), order, facts) &&
                   isAligned(view.offset, type, facts);
          }};
}

static Need wholeBuffer(Value value, const sym::Analyzer &facts) {
  Order order = rowMajor(typeOf(value).getRank());
  return {Kind::Strict, order, [type = typeOf(value), order, &facts](const Strided &view) {
            return view.offset.is(0) && isDense(view, type.getShape(), order, facts);
          }};
}

static Order withInnermost(int64_t rank, int64_t axis) {
  Order order = rowMajor(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

static Need contiguousAlong(Value value, const Order &order, Kind kind) {
  return {kind, order, [type = typeOf(value), axis = order.back()](const Strided &view) {
            return type.getDim(axis).is(1) || view.strides[axis].is(1);
          }};
}

/// Each row starts at an aligned address, as cuDNN's attention needs.
static Need alignedRows(Value value, const Order &order, const sym::Analyzer &facts) {
  return {Kind::Strict, order, [type = typeOf(value), &facts](const Strided &view) {
            auto isAlignedStep = [&](int64_t axis) {
              return type.getDim(axis).is(1) ||
                     (facts.canProve(view.strides[axis] >= 0) && !view.strides[axis].is(0) &&
                      isAligned(view.strides[axis], type, facts));
            };
            return view.strides.back().is(1) && isAligned(view.offset, type, facts) &&
                   llvm::all_of(llvm::seq(type.getRank() - 1), isAlignedStep);
          }};
}

/// One stride steps through the batch, and rows or columns are contiguous and do not overlap.
static Need matrices(Value value, int64_t innermost, bool mayBeTransposed,
                     const sym::Analyzer &facts) {
  graph::TensorType type = typeOf(value);
  auto accepts = [type, mayBeTransposed, &facts](const Strided &view) {
    graph::Shape shape = asBatchOfMatrices(type.getShape());
    std::optional<Strided> flat = reshape(view, type.getShape(), shape, facts);
    if (!flat || !facts.canProve(flat->strides[0] >= 0))
      return false;
    sym::Analyzer filled = facts.assuming(shape[0] >= 1 && shape[1] >= 1 && shape[2] >= 1);
    auto runsAlong = [&](int inner, int outer) {
      return (shape[inner].is(1) || flat->strides[inner].is(1)) &&
             (shape[outer].is(1) || filled.canProve(flat->strides[outer] >= shape[inner]));
    };
    return runsAlong(2, 1) || (mayBeTransposed && runsAlong(1, 2));
  };
  return {Kind::Strict, withInnermost(type.getRank(), innermost), accepts};
}

static Need needOfLibrary(OpOperand &operand, const sym::Analyzer &facts) {
  Operation *op = operand.getOwner();
  Value value = operand.get();
  int64_t rank = typeOf(value).getRank();
  unsigned position = operand.getOperandNumber();
  if (isa<library::Convolution>(op) || rank == 1)
    return denseIn(value, channelsLast(rank), Kind::Strict, facts);
  if (isa<library::Attention>(op))
    return position < 3 ? alignedRows(value, attentionOrder(), facts)
                        : denseIn(value, rowMajor(rank), Kind::Strict, facts);
  // Tensor cores are fastest when both factors are contiguous along the sum.
  return matrices(value, position == 1 ? rank - 2 : rank - 1, position < 2, facts);
}

static Need needOfFilter(graph::ConvOp conv, Kind kind, const sym::Analyzer &facts) {
  Value weight = conv.getWeight();
  int64_t rank = typeOf(weight).getRank();
  Order order = channelsLast(rank);
  bool isDepthwise = conv.getGroups() > 1 &&
                     typeOf(conv.getInput()).getDim(1).is(static_cast<int64_t>(conv.getGroups()));
  if (isDepthwise) {
    // Taps, then channels.
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  } else if (conv.getTransposed()) {
    std::swap(order.front(), order.back());
  }
  return denseIn(weight, order, kind, facts);
}

static bool feedsConvolution(Value value, int depth = 0) {
  constexpr int kMaxDepth = 6;
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<graph::ConvOp, library::Convolution>(user) ||
           (isa<graph::ElementwiseOp>(user) && depth < kMaxDepth &&
            feedsConvolution(user->getResult(0), depth + 1));
  });
}

static bool windowsOverlap(graph::PoolOp pool) {
  return !std::ranges::equal(pool.getWindow(), pool.getStrides(), std::less_equal());
}

std::optional<Need> needOf(OpOperand &operand, const sym::Analyzer &facts,
                           const Estimates &estimates) {
  Operation *op = operand.getOwner();
  if (isa<library::LibraryCall>(op))
    return needOfLibrary(operand, facts);

  Value value = operand.get();
  int64_t rank = typeOf(value).getRank();
  unsigned position = operand.getOperandNumber();
  if ((routine::isRoutine(op) && position > 0) || isa<plugin::CallOp>(op))
    return wholeBuffer(value, facts);
  // Neighbouring threads take its results, since they summed the nested product's terms.
  if (op->hasAttr(kFollowsNestedAttr) && position == 1)
    return contiguousAlong(value, withInnermost(rank, isa<graph::ConvOp>(op) ? 0 : rank - 1),
                           Kind::IfConstant);
  bool hasFewRows = estimates.hasFewRows(op);
  if (isa<graph::MatmulOp>(op)) {
    Order order = withInnermost(rank, position == 0 ? rank - 1 : rank - 2);
    return contiguousAlong(value, order, hasFewRows ? Kind::IfConstant : Kind::Stored);
  }
  if (auto conv = dyn_cast<graph::ConvOp>(op)) {
    // Every tile reads the filter, so a copy of one that is computed costs little.
    if (position == 1)
      return needOfFilter(conv, hasFewRows ? Kind::Stored : Kind::Strict, facts);
    int64_t channels = estimates.of(typeOf(value).getDim(1));
    // A depthwise convolution's threads take neighbouring channels, unless it writes planes too.
    bool isWide = channels >= kFewChannels * static_cast<int64_t>(conv.getGroups()) ||
                  (channels >= 2 * kFewChannels && feedsConvolution(conv));
    Kind kind = hasFewRows ? Kind::IfConstant : isWide ? Kind::Strict : Kind::Stored;
    return contiguousAlong(value, channelsLast(rank), kind);
  }
  // Each tap would else choose among the parts again.
  if (auto pool = dyn_cast<graph::PoolOp>(op);
      pool && value.getDefiningOp<graph::ConcatOp>() && windowsOverlap(pool))
    return contiguousAlong(value, orderOf(value), Kind::Stored);
  if (isa<graph::AttentionOp>(op) && position < 3 && (!hasFewRows || GatheredOperand::of(operand)))
    return contiguousAlong(value, attentionOrder(), hasFewRows ? Kind::IfConstant : Kind::Strict);
  if (auto attention = dyn_cast<graph::AttentionOp>(op);
      attention && value == attention.getLengths())
    return contiguousAlong(value, rowMajor(rank), Kind::Stored);
  return std::nullopt;
}

Need needOfResult(Operation *call, const sym::Analyzer &facts) {
  Value result = call->getResult(0);
  int64_t rank = typeOf(result).getRank();
  if (isa<library::Convolution>(call))
    return denseIn(result, channelsLast(rank), Kind::Strict, facts);
  if (isa<library::Attention>(call))
    return alignedRows(result, attentionOrder(), facts);
  return matrices(result, rank - 1, /*mayBeTransposed=*/false, facts);
}

Need needOfOutput(Value output, const sym::Analyzer &facts) {
  return denseIn(output, rowMajor(typeOf(output).getRank()), Kind::Strict, facts);
}

} // namespace onnxc::layout
