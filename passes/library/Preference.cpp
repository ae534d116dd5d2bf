#include "passes/library/Preference.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

using Reason = std::optional<std::string>;

struct Chooser {
  const LibraryOptions &options;
  const sym::Analyzer &facts;
  /// Only what the user declared: a guess is no reason to leave the library.
  sym::Valuation typical;

  bool isAtMost(const sym::Expr &size, int64_t limit) const {
    std::optional<int64_t> usual = size.evaluate(typical);
    return usual ? *usual <= limit : facts.canProve(size <= limit);
  }

  /// Each new size costs cuDNN milliseconds of planning.
  bool variesFreely(const sym::Expr &size) const {
    constexpr int64_t kMaxPlans = 16;
    sym::Range range = facts.range(size);
    return !range.min || !range.max || *range.max - *range.min >= kMaxPlans;
  }

  Reason choose(MatmulOp op) const {
    if (isAtMost(typeOf(op).getDim(-2), kMaxGemvRows) || typeOf(op).getDim(-1).is(1))
      return "a matrix-vector product only waits for memory, and fuses with its neighbours";
    return std::nullopt;
  }

  Reason choose(ConvOp op) const {
    ArrayRef<sym::Expr> weight = typeOf(op.getWeight()).getShape();
    ArrayRef<sym::Expr> result = typeOf(op).getShape();
    if (weight[1].is(1) && op.getGroups() > 1)
      return "a depthwise convolution only waits for memory, and fuses with its neighbours";
    if (weight[0].is(1) || weight[1].is(1))
      return "a single channel cannot use tensor cores";
    if (isAtMost(result[0] * sym::product(result.drop_front(2)), kMaxGemvRows))
      return "so few positions make a matrix-vector product";
    if (llvm::any_of(typeOf(op.getInput()).getShape().drop_front(2),
                     [&](const sym::Expr &size) { return variesFreely(size); }))
      return "its size varies freely, and each new size would need a new plan";
    return std::nullopt;
  }

  Reason choose(AttentionOp op) const {
    if (typeOf(op).getDim(2).is(1))
      return "decoding one position only waits for the cache, and copies it on the way";
    if (variesFreely(typeOf(op).getDim(2)) || variesFreely(typeOf(op.getKey()).getDim(2)))
      return "its length varies freely, and each new length would need a new plan";
    return std::nullopt;
  }
};

} // namespace

std::optional<std::string> preferGenerated(Operation *op, const LibraryOptions &options,
                                           const sym::Analyzer &facts) {
  if (options.preferLibraries)
    return std::nullopt;
  Chooser chooser{options, facts, Sizes::of(op->getParentOfType<func::FuncOp>()).typical};
  return llvm::TypeSwitch<Operation *, Reason>(op).Case<MatmulOp, ConvOp, AttentionOp>(
      [&](auto typed) { return chooser.choose(typed); });
}

} // namespace onnxc
