// attention(q, k, v, bias) whose bias hides the keys beyond some diagonals  ->  attention with a
// band
//
// Causal and sliding-window masks then cost nothing, and kernels skip the hidden keys. A bias that
// says more, such as padding, stays beside the band. A finite fill hides a key only while its row
// has another, so it needs a proof of that.
#include "passes/graph/MaskValues.h"
#include "passes/graph/Match.h"
#include "passes/graph/Passes.h"

#include <fmt/format.h>

#include <cmath>

using namespace mlir;

namespace onnxc {
namespace {
using namespace graph;

/// A block takes this many keys in one step, so it has none to skip.
constexpr int64_t kFewKeys = 128;

class BandFinder {
public:
  BandFinder(AttentionOp op, MaskValues &values, Rewriter &r)
      : op(op), values(values), r(r), facts(r.facts()) {
    for (auto [axis, size] : llvm::enumerate(typeOf(op.getBias()).getShape())) {
      index.push_back(size.is(1) ? 0 : sym::Expr::symbol(fmt::format("$score{}", axis)));
      facts.assumeIndex(index.back(), size);
    }
    distance = index[3] - index[2];
  }

  void run() {
    Scoring band;
    bool isFinite = false;
    for (const sym::Expr &cut : findCuts()) {
      for (bool isLate : {true, false}) {
        ExprAttr &bound = isLate ? band.latest : band.earliest;
        std::optional<double> fill =
            valueWhere(op.getBias(), isLate ? distance > cut : distance <= cut);
        sym::Expr last = isLate ? cut : cut + 1;
        if (!fill || !(*fill <= kHidingFill) ||
            (bound && !facts.canProve(isLate ? last < bound.getValue() : last > bound.getValue())))
          continue;
        bound = ExprAttr::get(op.getContext(), last);
        isFinite |= std::isfinite(*fill);
      }
    }
    if (!band.earliest && !band.latest)
      return;
    sym::Cond inside = band.sees(distance);
    bool saysNoMore = valueWhere(op.getBias(), inside) == 0 &&
                      (!op.getMask() || valueWhere(op.getMask(), inside) == 1);
    if (isFinite && !(saysNoMore && leavesEachRowAKey(band)))
      return;
    op.setEarliestAttr(band.earliest);
    op.setLatestAttr(band.latest);
    if (saysNoMore) {
      op.getMaskMutable().clear();
      op.getBiasMutable().clear();
      return;
    }
    for (OpOperand &operand : op->getOpOperands().drop_front(3))
      if (operand.get() == op.getBias() || operand.get() == op.getMask())
        operand.set(within(operand.get(), inside));
  }

private:
  /// The value without the tests that the band decides. What is left of a padded causal mask is
  /// then the same for all queries.
  Value within(Value value, const sym::Cond &inside, int depth = 0) {
    constexpr int kMaxDepth = 8;
    TensorType type = typeOf(value);
    Operation *old = value.getDefiningOp();
    if (!old || depth > kMaxDepth || type.getDim(2).is(1) || type.getDim(3).is(1))
      return value;
    if (std::optional<double> only = splatValue(value) ? std::nullopt : valueWhere(value, inside)) {
      graph::Builder &b = r.at(op);
      return b.broadcast(b.scalar(*only, type.getElementType()), type.getShape());
    }
    if (!isa<ElementwiseOp, BroadcastOp>(old))
      return value;
    auto inputs = llvm::map_to_vector(
        old->getOperands(), [&](Value input) { return within(input, inside, depth + 1); });
    if (llvm::equal(inputs, old->getOperands()))
      return value;
    Operation *made = r.at(op).ops().clone(*old);
    made->setOperands(inputs);
    return made->getResult(0);
  }

  /// The bias may change between each of these distances and the next.
  Shape findCuts() {
    values.evaluate(op.getBias(), index, facts);
    Shape cuts;
    auto isSize = [](const sym::Expr &expr) {
      return llvm::none_of(expr.symbols(), [](const std::string &s) { return s.starts_with('$'); });
    };
    for (const sym::Cond &test : values.undecided())
      if (test.kind() == sym::Cond::Kind::NonNegative)
        for (const sym::Expr &cut : {test.expr() + distance, distance - test.expr() - 1})
          if (isSize(cut) && !llvm::is_contained(cuts, cut))
            cuts.push_back(cut);
    return cuts;
  }

  std::optional<double> valueWhere(Value value, const sym::Cond &where) {
    Shape own = index;
    for (auto [position, size] : llvm::zip_equal(own, typeOf(value).getShape()))
      position = size.is(1) ? 0 : position;
    MaskValues::Scalar scalar = values.evaluate(value, own, facts.assuming(where));
    const auto *number = std::get_if<double>(&scalar);
    return number ? std::optional(*number) : std::nullopt;
  }

  bool leavesEachRowAKey(const Scoring &band) {
    sym::Expr first = 0, last = typeOf(op.getBias()).getDim(3) - 1;
    Shape starts = {first, band.earliest ? index[2] + band.earliest.getValue() : first};
    Shape ends = {last, band.latest ? index[2] + band.latest.getValue() : last};
    return llvm::all_of(starts, [&](const sym::Expr &start) {
      return facts.canProve(start <= ends[0] && start <= ends[1]);
    });
  }

  AttentionOp op;
  MaskValues &values;
  Rewriter &r;
  sym::Analyzer facts;
  Shape index;
  sym::Expr distance;
};

} // namespace

std::unique_ptr<Pass> createFindKeyBandsPass() {
  return createRewritePass("find-key-bands", "Turn causal and windowed masks into bands of keys",
                           [](Rewriter &r) {
                             MaskValues values;
                             for (AttentionOp op : r.function().getOps<AttentionOp>())
                               if (op.getBias() && !op.getEarliest() && !op.getLatest() &&
                                   !r.facts().canProve(typeOf(op.getKey()).getDim(2) <= kFewKeys) &&
                                   !r.facts().canProve(op.getType().getDim(2) <= kMaxGemvRows))
                                 BandFinder(op, values, r).run();
                           });
}

} // namespace onnxc
