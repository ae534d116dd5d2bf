// The limits below come from timings on an H100. Other GPUs keep the libraries for all that they
// can run well, until the tuner finds otherwise.
#include "passes/library/Preference.h"

#include "passes/graph/Match.h"

using namespace mlir;

namespace onnxc {
using namespace graph;

namespace {

/// Up to here, a generated kernel wins by starting early and loading its weights meanwhile.
constexpr int64_t kSmallConvolutionProducts = 1'500'000'000, kSmallMatmulResults = 400'000;
constexpr int64_t kSmallMatmulProducts = 700'000'000, kShortTerms = 512;
/// cuDNN gives a block this many queries. With wider heads than these, it is faster all the same.
constexpr int64_t kQueriesPerBlock = 128, kNarrowHead = 64;
constexpr int64_t kFewChannels = 64, kFewTerms = 128, kFewKeys = 512;
/// With more rows, quantized weights are better widened once than in every tile.
constexpr int64_t kRowsWorthWidening = 128;
/// With no more terms than this, a pass of its own for the activation costs as much as the product.
constexpr int64_t kTermsWorthFusing = 512;

/// From here on in both terms and results, fusion and an early start gain less than cuBLASLt's
/// tuning.
constexpr int64_t kLongTerms = 4096, kManyResults = 4'000'000;

/// Whether elementwise work on this value alone follows, which no library call took.
bool isActivated(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<ElementwiseOp>(user) && !changesFloatType(user) &&
           user->getOperand(0).getType() == value.getType() &&
           llvm::count(user->getOperands(), value) == 1 &&
           llvm::all_of(user->getOperands(),
                        [&](Value other) { return other == value || splatOf(other); });
  });
}

struct Chooser {
  const LibraryOptions &options;
  const sym::Analyzer &facts;
  /// Only what the user declared: a guess is no reason to leave the library.
  sym::Valuation typical;
  Value result;
  Activation activation;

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

  bool hasFastKernels() const {
    Type element = typeOf(result).getElementType();
    return options.target.hasWarpgroupMma() &&
           (isNarrowFloat(element) || element.isF32());
  }

  /// Whether the copy engine can load its weights, in tiles that are chosen for its one size.
  bool isFixedLayer(Value weight) const {
    return options.target.hasWarpgroupMma() && isNarrowFloat(typeOf(result).getElementType()) &&
           isConstant(beforeBroadcast(weight)) && typeOf(result).getStaticShape();
  }

  Preference choose(MatmulOp op) const {
    if (isAtMost(typeOf(op).getDim(-2), kMaxGemvRows) || typeOf(op).getDim(-1).is(1))
      return {"a matrix-vector product only waits for memory, and fuses with its neighbours"};
    if (!unpackingOps(op.getRhs()).empty() &&
        !facts.canProve(typeOf(op).getDim(-2) > kRowsWorthWidening))
      return {"a generated kernel unpacks the weights as it reads them"};
    if (hasFastKernels() && (!unpackingOps(op.getRhs()).empty() || typeOf(op).getElementType().isF32()))
      return {"TEMP"};
    // Rounding TF32 factors costs a generated product more than starting early gains.
    if (!hasFastKernels() || !isNarrowFloat(typeOf(op).getElementType()))
      return {};
    const sym::Expr &terms = typeOf(op.getLhs()).getDim(-1);
    if (isFixedLayer(op.getRhs()) &&
        (isAtMost(terms, kLongTerms - 1) || isAtMost(typeOf(op).getNumElements(), kManyResults)))
      return {"a generated kernel is as fast, starts early, and fuses the work after it"};
    if (isActivated(result) && isAtMost(terms, kTermsWorthFusing))
      return {"a generated kernel also computes the activation after it"};
    // cuBLASLt's GELU is the cheaper one.
    if (activation != Activation::GeluTanh && isAtMost(terms, kShortTerms) &&
        isAtMost(typeOf(op).getNumElements() * terms, kSmallMatmulProducts))
      return {"it is so small that starting it is much of its time"};
    return {"it has too few results to keep cuBLASLt's tiles busy",
            typeOf(op).getNumElements() <= kSmallMatmulResults};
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
    if (!hasFastKernels())
      return {};
    if (auto groups = static_cast<int64_t>(op.getGroups()); groups > 1) {
      bool fillsPacks = facts.canProve(eq(weight[1] % kChannelMultiple, 0) &&
                                       eq(weight[0] / groups % kChannelMultiple, 0));
      return fillsPacks ? Preference{"cuDNN has fast engines for few sizes of a group"}
                        : Preference();
    }
    if (isFixedLayer(op.getWeight()) || typeOf(op).getElementType().isF32())
      return {"a generated kernel is as fast, starts early, and fuses the work after it"};
    sym::Expr terms = sym::product(weight) / shape[1];
    if (isActivated(result) || op.getTransposed())
      return {"a generated kernel also computes the work after it"};
    if (isAtMost(shape[1], kFewChannels) || isAtMost(terms, kFewTerms))
      return {"with so few channels, it mostly waits for memory"};
    return {"it is so small that starting it is much of its time",
            typeOf(op).getNumElements() * terms <= kSmallConvolutionProducts};
  }

  Preference choose(AttentionOp op) const {
    const sym::Expr &queries = typeOf(op).getDim(2), &keys = typeOf(op.getKey()).getDim(2);
    if (getenv("GEN_ATT")) return {"TEMP"};
    if (queries.is(1))
      return {"decoding one position only waits for the cache, and copies it on the way"};
    if (variesFreely(queries) || variesFreely(keys))
      return {"its length varies freely, and each new length would need a new plan"};
    if (hasFastKernels() && isAtMost(keys, kFewKeys))
      return {"with so few keys, starting it is much of its time"};
    sym::Expr blocks =
        typeOf(op).getDim(0) * typeOf(op).getDim(1) * ceilDiv(queries, kQueriesPerBlock);
    if (hasFastKernels() && isAtMost(typeOf(op).getDim(3), kNarrowHead) &&
        isAtMost(blocks, options.target.multiprocessors * 3 / 4))
      return {"it has too few queries to fill the GPU, so a generated kernel splits the keys"};
    return {};
  }
};

} // namespace

Preference preferGenerated(const Epilogue &epilogue, const LibraryOptions &options,
                           const sym::Analyzer &facts) {
  Operation *op = epilogue.ops.front();
  Chooser chooser{options, facts, Sizes::of(op->getParentOfType<func::FuncOp>()).typical,
                  epilogue.ops.back()->getResult(0), epilogue.activation};
  Preference preference;
  if (!options.preferLibraries)
    preference = llvm::TypeSwitch<Operation *, Preference>(op).Case<MatmulOp, ConvOp, AttentionOp>(
        [&](auto typed) { return chooser.choose(typed); });
  preference.where =
      preference.reason.empty() ? sym::Cond::constant(false) : facts.simplify(preference.where);
  return preference;
}

} // namespace onnxc
