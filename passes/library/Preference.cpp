// A generated kernel is preferred where a library has no good way to do the work, and otherwise
// where the cost model expects it to be faster.
#include "passes/library/Preference.h"

#include "ir/target/Cost.h"
#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

/// Whether only elementwise work follows, which no library call took.
bool hasEpilogue(Value value) {
  return !value.use_empty() && llvm::all_of(value.getUsers(), [](Operation *user) {
    return isa<ReshapeOp>(user) || changesFloatType(user) ? hasEpilogue(user->getResult(0))
                                                          : isa<ElementwiseOp>(user);
  });
}

struct Chooser {
  const LibraryOptions &options;
  const sym::Analyzer &facts;
  /// Only what the user declared: a guess is no reason to leave the library.
  sym::Valuation typical;
  Value result;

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

  /// The sizes at which `runner` should beat the library.
  sym::Cond winsAt(cost::Layer layer, cost::Runner runner, const sym::Expr &terms) const {
    Type element = typeOf(result).getElementType();
    cost::Arithmetic arithmetic = isNarrowFloat(element) ? cost::Arithmetic::Narrow
                                  : options.allowTf32    ? cost::Arithmetic::TF32
                                                         : cost::Arithmetic::F32;
    cost::Pace ours = cost::paceOf(layer, arithmetic, runner, options.target);
    cost::Pace theirs = cost::paceOf(layer, arithmetic, cost::Runner::Library, options.target);
    double loss = ours.perProduct - theirs.perProduct;
    if (loss <= 0)
      return {};
    // After a library, the epilogue is a kernel of its own that reads and writes each result.
    bool fuses = hasEpilogue(result);
    double start = theirs.start - ours.start + (fuses ? ours.start : 0);
    if (start <= 0)
      return sym::Cond::constant(false);
    double perResult = fuses ? 2 * ours.perByte * static_cast<double>(byteWidth(element)) : 0;
    constexpr double kMostProducts = 1e15, kMostTerms = 1e6;
    sym::Expr unpaid = terms - std::llround(std::min(perResult / loss, kMostTerms));
    return typeOf(result).getNumElements() * unpaid <=
           std::llround(std::min(start / loss, kMostProducts));
  }

  /// `terms` are the products for each result. Only a weight is sure to lie well in memory.
  Preference byCost(cost::Layer layer, const sym::Expr &terms, bool liesWell) const {
    if (typeOf(result).getElementType().isF64())
      return {};
    return {"the cost model expects a generated kernel to be faster",
            winsAt(layer, liesWell ? cost::Runner::Generated : cost::Runner::Gathering, terms)};
  }

  Preference choose(MatmulOp op) const {
    if (isAtMost(typeOf(op).getDim(-2), kMaxGemvRows) || typeOf(op).getDim(-1).is(1))
      return {"a matrix-vector product only waits for memory, and fuses with its neighbours"};
    if (!unpackingOps(op.getRhs()).empty())
      return {"a generated kernel unpacks the weights as it reads them"};
    if (isNarrowFloat(typeOf(op).getElementType()) &&
        facts.canProve(eq(typeOf(op.getLhs()).getDim(-1) % kChannelMultiple, 0) &&
                       ne(typeOf(op).getDim(-1) % 2, 0)))
      return {
          "for rows of an odd length, cuBLASLt has only kernels that load one element at a time"};
    return byCost(cost::Layer::Matmul, typeOf(op.getLhs()).getDim(-1),
                  isConstant(beforeBroadcast(op.getRhs())));
  }

  Preference choose(ConvOp op) const {
    ArrayRef<sym::Expr> weight = typeOf(op.getWeight()).getShape(), shape = typeOf(op).getShape();
    if (weight[1].is(1) && op.getGroups() > 1)
      return {"a depthwise convolution only waits for memory, and fuses with its neighbours"};
    if (weight[0].is(1) || weight[1].is(1))
      return {"a single channel cannot use tensor cores"};
    if (isAtMost(shape[0] * sym::product(shape.drop_front(2)), kMaxGemvRows))
      return {"so few positions make a matrix-vector product"};
    if (llvm::any_of(typeOf(op.getInput()).getShape().drop_front(2),
                     [&](const sym::Expr &size) { return variesFreely(size); }))
      return {"its size varies freely, and each new size would need a new plan"};
    if (auto groups = static_cast<int64_t>(op.getGroups()); groups > 1) {
      bool fillsPacks = facts.canProve(eq(weight[1] % kChannelMultiple, 0) &&
                                       eq(weight[0] / groups % kChannelMultiple, 0));
      if (facts.canProve(weight[1] < kChannelMultiple &&
                         ne(weight[1] * groups % kChannelMultiple, 0)))
        return {"cuDNN takes small groups one by one, unless their channels fill its packs"};
      return fillsPacks && options.target.hasAsyncCopy() && !typeOf(op).getElementType().isF64()
                 ? Preference{"cuDNN has fast engines for few sizes of a group"}
                 : Preference();
    }
    sym::Expr terms = sym::product(weight) / shape[1];
    // Each result of a transposed one meets only the taps of its own phase.
    if (op.getTransposed())
      for (int64_t stride : op.getStrides())
        terms = ceilDiv(terms, stride);
    return byCost(cost::Layer::Convolution, terms, isConstant(op.getWeight()));
  }

  Preference choose(AttentionOp op) const {
    const sym::Expr &queries = typeOf(op).getDim(2), &keys = typeOf(op.getKey()).getDim(2);
    if (queries.is(1))
      return {"decoding one position only waits for the cache, and copies it on the way"};
    if (variesFreely(queries) || variesFreely(keys))
      return {"its length varies freely, and each new length would need a new plan"};
    return byCost(cost::Layer::Attention, 2 * keys, /*liesWell=*/true);
  }
};

} // namespace

Preference preferGenerated(const Epilogue &epilogue, const LibraryOptions &options,
                           const sym::Analyzer &facts) {
  Operation *op = epilogue.ops.front();
  Chooser chooser{options, facts, Sizes::of(op->getParentOfType<func::FuncOp>()).typical,
                  epilogue.ops.back()->getResult(0)};
  Preference preference;
  if (!options.preferLibraries)
    preference = llvm::TypeSwitch<Operation *, Preference>(op).Case<MatmulOp, ConvOp, AttentionOp>(
        [&](auto typed) { return chooser.choose(typed); });
  preference.where =
      preference.reason.empty() ? sym::Cond::constant(false) : facts.simplify(preference.where);
  return preference;
}

} // namespace onnxc
